package v1alpha1

import (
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
	// Nodes are in order of rank.
	Nodes     []string    `json:"nodes"`
	Disk      string      `json:"disk"`
	Image     string      `json:"image"`
	CreatedAt metav1.Time `json:"createdAt"`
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
}

// Options are the parts of a request that `reserve --like` repeats, beyond
// those in Reservation.
// +kubebuilder:validation:Optional
type Options struct {
	// Seconds is the duration that was asked for.
	Seconds      int64                `json:"seconds,omitempty"`
	Jupyter      bool                 `json:"jupyter,omitempty"`
	Profiling    bool                 `json:"profiling,omitempty"`
	SSHKeys      []string             `json:"sshKeys,omitempty"`
	NodeAffinity *corev1.NodeSelector `json:"nodeAffinity,omitempty"`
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
}

// ReservationRecordList is a list of ReservationRecords.
// +kubebuilder:object:root=true
type ReservationRecordList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []ReservationRecord `json:"items"`
}
