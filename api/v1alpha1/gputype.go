package v1alpha1

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// GPUType is one kind of thing that can be reserved, on machines of one shape.
// The controller keeps those labelled kubectl-gpu.dev/discovered current;
// remove that label to take one over.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name=Class,type=string,JSONPath=`.spec.class`
// +kubebuilder:printcolumn:name=Per-Node,type=integer,JSONPath=`.spec.perNode`
// +kubebuilder:printcolumn:name=Total,type=integer,JSONPath=`.status.total`
// +kubebuilder:printcolumn:name=Free,type=integer,JSONPath=`.status.free`
// +kubebuilder:printcolumn:name=Queued,type=integer,JSONPath=`.status.queued`
type GPUType struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec GPUTypeSpec `json:"spec"`
	// +optional
	Status GPUTypeStatus `json:"status,omitzero"`
}

// ReaderType is the type of the small boxes that read an idle disk. It is not
// offered to people.
const ReaderType = "disk-reader"

// Class says what one unit of a type is.
// +kubebuilder:validation:Enum=GPU;Slice;CPU
type Class string

// The classes.
const (
	ClassGPU   Class = "GPU"
	ClassSlice Class = "Slice"
	ClassCPU   Class = "CPU"
)

// Noun is the word for one unit of the class.
func (c Class) Noun() string {
	if c == ClassSlice {
		return "slice"
	}
	return string(c)
}

// GPUTypeSpec is the shape of a type.
// +kubebuilder:validation:XValidation:rule="(self.class == 'CPU') != has(self.resource)",message="a GPU or Slice type names a resource, and a CPU type does not"
type GPUTypeSpec struct {
	// Class says whether a unit is a whole GPU, a MIG slice or a CPU.
	Class Class `json:"class"`
	// Resource is the extended resource that a box requests.
	// +optional
	Resource corev1.ResourceName `json:"resource,omitempty"`
	// NodeSelector picks the type's nodes.
	// +optional
	NodeSelector map[string]string `json:"nodeSelector,omitempty"`
	// OnGPUNodes lets a CPU type use nodes that have GPUs. Its boxes then take
	// CPU and memory that GPU boxes must wait for.
	// +optional
	OnGPUNodes bool `json:"onGPUNodes,omitempty"`
	// Tolerations are added to every box, beside that of the usual GPU taint.
	// +optional
	Tolerations []corev1.Toleration `json:"tolerations,omitempty"`
	// PerNode is the number of units on a node. GPUs that are sliced count too.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=4096
	PerNode int `json:"perNode"`
	// CPU is what a box requests for each unit, its sidecar included.
	CPU resource.Quantity `json:"cpu"`
	// Memory is what a box gets for each unit, its sidecar included.
	Memory resource.Quantity `json:"memory"`
	// NodeDisk is the ephemeral storage of one node, when it is known. A box's
	// scratch space is its share of this.
	// +optional
	NodeDisk resource.Quantity `json:"nodeDisk,omitzero"`
	// GPUMemory is the memory of one GPU or slice, when it is known.
	// +optional
	GPUMemory resource.Quantity `json:"gpuMemory,omitzero"`
	// Architecture is the GPU's family, such as hopper.
	// +optional
	Architecture string `json:"architecture,omitempty"`
	// CPUArchitecture is the nodes' kubernetes.io/arch.
	// +optional
	CPUArchitecture string `json:"cpuArchitecture,omitempty"`
	// Network holds the EFA devices and huge pages of one node.
	// +optional
	Network corev1.ResourceList `json:"network,omitempty"`
	// EFA gives Network to whole-node boxes. Discovery sets it once, and leaves
	// it off for machines whose EFA has no RDMA, where it can hang NCCL.
	// +optional
	EFA bool `json:"efa,omitempty"`
}

// WholeNodeExtras returns what a box gets beyond its share when it has units
// of a node.
func (s *GPUTypeSpec) WholeNodeExtras(units int) corev1.ResourceList {
	if s.EFA && s.Class == ClassGPU && units == s.PerNode {
		return s.Network
	}
	return nil
}

// GPUTypeStatus is the scheduler's account of a type.
type GPUTypeStatus struct {
	// Total counts the units on all of the type's nodes.
	Total int `json:"total"`
	// Free counts the units that nobody holds, on usable nodes.
	Free int `json:"free"`
	// Unavailable counts unhealthy units, and those on nodes that are not
	// ready, cordoned, tainted or departing.
	Unavailable int `json:"unavailable"`
	// Spot counts the units that only --spot can have. They are not in Free.
	// +optional
	Spot int `json:"spot,omitempty"`
	// OnDemand says how more can come to be, if they can.
	// +optional
	OnDemand string `json:"onDemand,omitempty"`
	// Outages are soonest first.
	// +optional
	Outages []Outage `json:"outages,omitempty"`
	// Queued counts waiting reservations.
	Queued int `json:"queued"`
	// MaxSize is the largest request that an empty, healthy cluster could hold.
	MaxSize int `json:"maxSize"`
	// Sizes says when requests could start, counting the queue.
	// +optional
	Sizes []SizeWindows `json:"sizes,omitempty"`
	// UpdatedAt is when these figures last changed.
	UpdatedAt metav1.Time `json:"updatedAt"`
}

// Outage is a time in which some of a type's nodes take no boxes.
type Outage struct {
	Nodes  int    `json:"nodes"`
	Reason string `json:"reason"`
	// Start is unset for one that was not planned.
	// +optional
	Start *metav1.Time `json:"start,omitempty"`
	// End is unset when none is known.
	// +optional
	End *metav1.Time `json:"end,omitempty"`
}

// SizeWindows lists when a request of one size could run.
type SizeWindows struct {
	Size int `json:"size"`
	// Listed marks the sizes that `availability` shows.
	// +optional
	Listed bool `json:"listed,omitempty"`
	// Windows are in order of start, and each is longer than the one before.
	// There are none when no start can be foreseen.
	// +optional
	Windows []Window `json:"windows,omitempty"`
}

// Window is a time in which a box could run, after allowing for start-up,
// grace and teardown.
type Window struct {
	// Start is unset for now.
	// +optional
	Start *metav1.Time `json:"start,omitempty"`
	// End is unset when nothing follows.
	// +optional
	End *metav1.Time `json:"end,omitempty"`
}

// GPUTypeList is a list of GPUTypes.
// +kubebuilder:object:root=true
type GPUTypeList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []GPUType `json:"items"`
}
