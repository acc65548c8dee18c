package v1alpha1

import (
	"cmp"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// AWSPolicy has the controller ask EC2 about the nodes.
type AWSPolicy struct {
	// Region is the cluster's, such as us-east-2.
	// +kubebuilder:validation:Pattern=`^[a-z0-9-]{3,30}$`
	Region string `json:"region"`
	// InstanceTypes are EC2 types that each get a GPUType while they have no node, so that they can be asked for.
	// +optional
	// +kubebuilder:validation:MaxItems=100
	InstanceTypes []string `json:"instanceTypes,omitempty"`
}

// Maintenance is a time in which no box is planned on some nodes.
// +kubebuilder:validation:XValidation:rule="has(self.node) != has(self.type)",message="name a node or a type, and not both"
// +kubebuilder:validation:XValidation:rule="self.end > self.start",message="the end must be after the start"
type Maintenance struct {
	// Node is one node's name.
	// +optional
	Node string `json:"node,omitempty"`
	// Type means every node of a GPUType.
	// +optional
	Type string `json:"type,omitempty"`
	// Start is an RFC 3339 time.
	Start metav1.Time `json:"start"`
	// End is an RFC 3339 time after the start.
	End metav1.Time `json:"end"`
	// Reason is shown to users.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=200
	Reason string `json:"reason"`
}

// MIGPolicy has NVIDIA's mig-manager change how nodes are sliced.
// +kubebuilder:validation:Optional
type MIGPolicy struct {
	// Namespace holds mig-manager and its ConfigMap, kubectl-gpu-mig. The default is gpu-operator.
	Namespace string `json:"namespace,omitempty"`
	// Fixed layouts are kept on their nodes. A node has the first that selects it.
	// +kubebuilder:validation:MaxItems=100
	Fixed []FixedLayout `json:"fixed,omitempty"`
	// OnDemand selects the nodes that are sliced to suit the queue, unless they have a fixed layout.
	OnDemand map[string]string `json:"onDemand,omitempty"`
	// Settle is the least time between two changes of one node on demand. The default is 30m.
	Settle Duration `json:"settle,omitempty"`
	// ConfigDelay is how long a new entry in the ConfigMap takes to reach mig-manager. The default is 2m.
	ConfigDelay Duration `json:"configDelay,omitempty"`
	// Timeout is how long a change may take before it counts as failed. The default is 20m.
	Timeout Duration `json:"timeout,omitempty"`
}

// FixedLayout is how some nodes are always sliced.
type FixedLayout struct {
	// NodeSelector picks the nodes.
	// +kubebuilder:validation:MinProperties=1
	NodeSelector map[string]string `json:"nodeSelector"`
	// Sliced has an entry for each GPU that is cut, such as {1g: 2, 2g: 1, 3g: 1}. The rest stay whole.
	// +optional
	// +kubebuilder:validation:MaxItems=16
	Sliced []map[string]int `json:"sliced,omitempty"`
}

// InUse reports whether any node could be re-sliced.
func (p MIGPolicy) InUse() bool { return len(p.Fixed)+len(p.OnDemand) > 0 }

func (p MIGPolicy) withDefaults() MIGPolicy {
	p.Namespace = cmp.Or(p.Namespace, "gpu-operator")
	p.Settle = cmp.Or(p.Settle, "30m")
	p.ConfigDelay = cmp.Or(p.ConfigDelay, "2m")
	p.Timeout = cmp.Or(p.Timeout, "20m")
	return p
}

// ImagePolicy holds the settings for pulling and building.
// +kubebuilder:validation:Optional
type ImagePolicy struct {
	// PrePull pulls the default image on every GPU node, and a queued request's on its planned nodes.
	PrePull bool `json:"prePull,omitempty"`
	// Repository is where --dockerfile builds are pushed, such as registry.example.com/boxes.
	// Begin it with http:// for a registry without TLS.
	// +kubebuilder:validation:Pattern=`^(http://)?[A-Za-z0-9.:-]+(/[a-z0-9._-]+)+$`
	Repository string `json:"repository,omitempty"`
}

// IdlePolicy has the controller look for boxes that nobody uses.
// +kubebuilder:validation:Optional
// +kubebuilder:validation:XValidation:rule="!has(self.endAfter) || has(self.prometheus)",message="endAfter needs prometheus, because no box is ended while its GPUs' use is unknown"
type IdlePolicy struct {
	// After is how long a box goes unused before it shows as idle. The default is 15m.
	After Duration `json:"after,omitempty"`
	// Prometheus is the URL of a server that has the DCGM exporter's metrics. Unset, only SSH counts.
	// +kubebuilder:validation:Pattern=`^https?://.+`
	Prometheus string `json:"prometheus,omitempty"`
	// EndAfter is how long a box may be idle while others wait for its GPUs. Unset, none is ended.
	EndAfter Duration `json:"endAfter,omitempty"`
	// Warning is the time from telling its terminals until it is ended. The default is 15m.
	Warning Duration `json:"warning,omitempty"`
}

// WithDefaults returns the policy with every unset field at its default.
func (p IdlePolicy) WithDefaults() IdlePolicy {
	p.After, p.Warning = cmp.Or(p.After, "15m"), cmp.Or(p.Warning, "15m")
	return p
}

// ImageFor returns the image of a request that names none.
func (s GPUPolicySpec) ImageFor(cpuArchitecture string) string {
	if cpuArchitecture == "arm64" {
		return cmp.Or(s.DefaultImage, "docker.io/library/python:3.13.7-bookworm")
	}
	return cmp.Or(s.DefaultImage, "docker.io/pytorch/pytorch:2.8.0-cuda12.8-cudnn9-devel")
}
