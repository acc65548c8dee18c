package v1alpha1

import (
	"cmp"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// State is where a reservation is in its life.
// +kubebuilder:validation:Enum=Queued;Starting;Active;Degraded;Completed;Expired;Cancelled;Failed
type State string

// The states. The last four are final.
const (
	// Queued reservations hold nothing yet.
	Queued State = "Queued"
	// Starting reservations have their nodes, and are pulling or mounting.
	Starting State = "Starting"
	// Active reservations can be connected to.
	Active State = "Active"
	// Degraded gangs have lost a member. The rest stay up.
	Degraded State = "Degraded"
	// Completed reservations were released from inside, or their command succeeded.
	Completed State = "Completed"
	// Expired reservations ran out of time.
	Expired State = "Expired"
	// Cancelled reservations were ended by a person.
	Cancelled State = "Cancelled"
	// Failed reservations could not start or were lost.
	Failed State = "Failed"
)

// Final reports whether the state can no longer change.
func (s State) Final() bool {
	return s == Completed || s == Expired || s == Cancelled || s == Failed
}

// Up reports whether there is a box to connect to.
func (s State) Up() bool { return s == Active || s == Degraded }

// Reservation is a reservation as the plugin prints it and a record keeps it.
type Reservation struct {
	Name string `json:"name"`
	// ID tells reservations of the same name apart.
	ID string `json:"id"`
	// UID is that of the rank 0 pod.
	UID   types.UID `json:"uid"`
	Owner string    `json:"owner"`
	// +optional
	Guests []string `json:"guests,omitempty"`
	Type   string   `json:"type"`
	// GPUs counts GPUs or slices over all nodes.
	GPUs int `json:"gpus"`
	// CPUs is set for a CPU box.
	// +optional
	CPUs  int   `json:"cpus,omitempty"`
	State State `json:"state"`
	// Reason says why it waits, or why it ended.
	Reason string `json:"reason"`
	// ExitStatus is set once a job has ended and its programs have gone. It is 0 only
	// if the job ran to its end and succeeded, or released its box.
	// +optional
	ExitStatus *int `json:"exitStatus,omitempty"`
	// Nodes are in order of rank.
	Nodes []string `json:"nodes"`
	Disk  string   `json:"disk"`
	// +optional
	DiskID    string      `json:"diskID,omitempty"`
	Image     string      `json:"image"`
	CreatedAt metav1.Time `json:"createdAt"`
	// BookedFor is the start that --at asked for.
	// +optional
	BookedFor *metav1.Time `json:"bookedFor,omitempty"`
	// +optional
	ExpectedStart *metav1.Time `json:"expectedStart,omitempty"`
	// StartBy is the promise.
	// +optional
	StartBy *metav1.Time `json:"startBy,omitempty"`
	// +optional
	StartedAt *metav1.Time `json:"startedAt,omitempty"`
	// +optional
	ExpiresAt *metav1.Time `json:"expiresAt,omitempty"`
	// ExtendableUntil is the latest end that `extend` would grant now.
	// +optional
	ExtendableUntil *metav1.Time `json:"extendableUntil,omitempty"`
	// +optional
	EndedAt *metav1.Time `json:"endedAt,omitempty"`
	// IdleSince is set while nobody uses it, and EarlierIdleSeconds adds up the spells before.
	// +optional
	IdleSince *metav1.Time `json:"idleSince,omitempty"`
	// +optional
	EarlierIdleSeconds int `json:"earlierIdleSeconds,omitempty"`
	// Notices warn of what could end it early.
	// +optional
	Notices []string `json:"notices,omitempty"`
}

// Idle returns how long a reservation has been idle in all, up to a time.
func (r *Reservation) Idle(until time.Time) time.Duration {
	idle := time.Duration(r.EarlierIdleSeconds) * time.Second
	if r.IdleSince != nil {
		idle += max(until.Sub(r.IdleSince.Time), 0)
	}
	return idle
}

// Wait returns how long a reservation that has started was kept waiting.
func (r *Reservation) Wait() time.Duration {
	return max(r.StartedAt.Truncate(time.Second).Sub(cmp.Or(r.BookedFor, &r.CreatedAt).Time), 0)
}

// bindTime is what a start may take after its promised second.
const bindTime = 5 * time.Second

// PromiseMissed reports whether a reservation that has started did so late.
func (r *Reservation) PromiseMissed() bool {
	return r.StartBy != nil && r.StartedAt.Sub(r.StartBy.Time) > bindTime
}

// Options are the parts of a request that `reserve --like` repeats, beyond
// those in Reservation.
// +kubebuilder:validation:Optional
type Options struct {
	// Seconds is the duration that was asked for.
	Seconds      int64                `json:"seconds,omitempty"`
	Jupyter      bool                 `json:"jupyter,omitempty"`
	Profiling    bool                 `json:"profiling,omitempty"`
	Spot         bool                 `json:"spot,omitempty"`
	SSHKeys      []string             `json:"sshKeys,omitempty"`
	NodeAffinity *corev1.NodeSelector `json:"nodeAffinity,omitempty"`
	// Job is set for a reservation that `submit` made.
	Job bool `json:"job,omitempty"`
	// SharedFolder is set for a job whose folder is on shared storage.
	SharedFolder bool   `json:"sharedFolder,omitempty"`
	Repo         string `json:"repo,omitempty"`
	Ref          string `json:"ref,omitempty"`
	// EnvNames lists the --env variables. Their values are not kept.
	EnvNames []string `json:"envNames,omitempty"`
}

// ReservationRecord outlives a reservation's pods. The controller opens it on
// first sight and closes it at the end. Its name is the reservation's UID.
//
// +kubebuilder:object:root=true
// +kubebuilder:printcolumn:name=Reservation,type=string,JSONPath=`.reservation.name`
// +kubebuilder:printcolumn:name=Owner,type=string,JSONPath=`.reservation.owner`
// +kubebuilder:printcolumn:name=Type,type=string,JSONPath=`.reservation.type`
// +kubebuilder:printcolumn:name=GPUs,type=integer,JSONPath=`.reservation.gpus`
// +kubebuilder:printcolumn:name=State,type=string,JSONPath=`.reservation.state`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.reservation.createdAt`
type ReservationRecord struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Reservation Reservation `json:"reservation"`
	// +optional
	Options Options `json:"options,omitzero"`
	// +optional
	History History `json:"history,omitzero"`
}

// History is what happened to a reservation's pods.
// +kubebuilder:validation:Optional
type History struct {
	// Milestones are in order.
	Milestones []Milestone `json:"milestones,omitempty"`
	OOMKills   []OOMKills  `json:"oomKills,omitempty"`
	// Events are Kubernetes' warnings. A record has them only for a box that never ran or failed.
	Events []Milestone `json:"events,omitempty"`
}

// Milestone is something that happened. Kubernetes' own times are whole seconds.
type Milestone struct {
	At   metav1.MicroTime `json:"at"`
	What string           `json:"what"`
}

// OOMKills counts the times that one container ran out of memory.
type OOMKills struct {
	Rank      int         `json:"rank"`
	Container string      `json:"container"`
	Count     int         `json:"count"`
	Last      metav1.Time `json:"last"`
}

// ReservationRecordList is a list of ReservationRecords.
// +kubebuilder:object:root=true
type ReservationRecordList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []ReservationRecord `json:"items"`
}
