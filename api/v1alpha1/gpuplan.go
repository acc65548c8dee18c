package v1alpha1

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// MaxQueued is the most reservations that can wait for one type. It keeps a
// GPUPlan within the size that the API server stores.
const MaxQueued = 6000

// MaxLimits is the most ExtensionLimits in a GPUPlan, for the same reason.
const MaxLimits = 2000

// OutlookSuffix after a type's name names the GPUPlan that holds its Limits and
// Timelines. They are only for showing, so no start waits while they are written.
const OutlookSuffix = ".outlook"

// GPUPlan is the scheduler's checkpoint for the GPUType of the same name. A new
// leader resumes from it. Only the scheduler writes it.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster
type GPUPlan struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Bookings holds every reservation that waits.
	// +optional
	// +kubebuilder:validation:Schemaless
	// +kubebuilder:validation:Type=string
	Bookings Bookings `json:"bookings,omitempty"`
	// Limits holds the live boxes whose extension a booking limits, soonest end first.
	// +optional
	// +kubebuilder:validation:Schemaless
	// +kubebuilder:validation:Type=string
	Limits ExtensionLimits `json:"limits,omitempty"`
	// Timelines hold the first MaxTimelines nodes, by name.
	// +optional
	// +kubebuilder:validation:Schemaless
	// +kubebuilder:validation:Type=string
	Timelines Timelines `json:"timelines,omitempty"`
	// Layouts are for the controller to apply. Their nodes are empty, and kept so.
	// +optional
	// +listType=atomic
	Layouts []NodeLayout `json:"layouts,omitempty"`
}

// LayoutPatience is how long the controller has to begin on a NodeLayout. The
// scheduler holds the node for twice as long.
const LayoutPatience = 2 * time.Minute

// NodeLayout asks for a node to be re-sliced.
type NodeLayout struct {
	Node string `json:"node"`
	// Sliced has an entry for each GPU that is cut.
	// +optional
	Sliced []map[string]int `json:"sliced,omitempty"`
	Asked  metav1.Time      `json:"asked"`
}

// MaxTimelines is the most nodes that a GPUPlan draws.
const MaxTimelines = 64

// Timeline is how one node's units of a type are planned to be used.
type Timeline struct {
	Node string `json:"node"`
	// Total is the units that boxes can have, and is 0 on a node that is unavailable.
	Total int `json:"total"`
	// +optional
	Steps []Step `json:"steps,omitempty"`
}

// Step is a node's use until a time. The first begins now.
type Step struct {
	// Until is in Unix milliseconds.
	Until   int64 `json:"until"`
	Running int   `json:"running"`
	Booked  int   `json:"booked"`
	// Closed is set during maintenance, and after the node's end.
	// +optional
	Closed bool `json:"closed,omitempty"`
}

// Delayed begins the Reason of a booking whose promise cannot be kept.
const Delayed = "delayed because "

// Awaiting begins the Reason of a booking that has no start until nodes are added or re-sliced.
const Awaiting = "it waits for "

// HeldBack begins the Reason of a booking that has no start because of its owner's other reservations.
const HeldBack = "it is behind its owner's other "

// Booking is a waiting reservation's place in the plan.
type Booking struct {
	// UID is that of the reservation's rank 0 pod.
	UID types.UID `json:"uid"`
	// Start is the expected start in Unix milliseconds, or unset when none can
	// be foreseen.
	// +optional
	Start int64 `json:"start,omitempty"`
	// Nodes are in order of rank.
	// +optional
	Nodes []string `json:"nodes,omitempty"`
	// Reason says why there is no start, or why the start is after the promise.
	// +optional
	Reason string `json:"reason,omitempty"`
	// SoonerZone is where it could have started much sooner, if its disk were there.
	// +optional
	SoonerZone string `json:"soonerZone,omitempty"`
	// Needs is how many units it is short of, when it waits for nothing but room.
	// +optional
	Needs int `json:"needs,omitempty"`
}

// ExtensionLimit is how far a box can be extended without breaking a promise.
type ExtensionLimit struct {
	UID   types.UID   `json:"uid"`
	Until metav1.Time `json:"until"`
}

// GPUPlanList is a list of GPUPlans.
// +kubebuilder:object:root=true
type GPUPlanList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []GPUPlan `json:"items"`
}

// HeldNodes returns the nodes that some booking needs.
func (l *GPUPlanList) HeldNodes() map[string]bool {
	held := map[string]bool{}
	for _, plan := range l.Items {
		for _, booking := range plan.Bookings {
			for _, node := range booking.Nodes {
				held[node] = true
			}
		}
	}
	return held
}
