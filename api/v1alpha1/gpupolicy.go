package v1alpha1

import (
	"cmp"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// PolicyName is the name of the one GPUPolicy.
const PolicyName = "default"

// GPUPolicy holds the cluster's settings. It is optional, and so is each field.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster
// +kubebuilder:validation:XValidation:rule="self.metadata.name == 'default'",message="the policy must be named default"
type GPUPolicy struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// +optional
	Spec GPUPolicySpec `json:"spec,omitzero"`
}

// Duration is a length of time such as "90s" or "1h30m".
// +kubebuilder:validation:Pattern=`^([0-9]{1,5}h)?([0-9]{1,5}m)?([0-9]{1,6}s)?$`
// +kubebuilder:validation:MinLength=2
type Duration string

// D returns d as a time.Duration. The schema has already checked its form.
func (d Duration) D() time.Duration {
	parsed, _ := time.ParseDuration(string(d))
	return parsed
}

// Protection says how other schedulers' pods are kept off nodes that a promise needs.
// +kubebuilder:validation:Enum=None;Taint;Extender
type Protection string

// The kinds of protection.
const (
	ProtectionNone Protection = "None"
	// ProtectionTaint has the controller taint those nodes.
	ProtectionTaint Protection = "Taint"
	// ProtectionExtender declares that the cluster's scheduler calls our extender.
	ProtectionExtender Protection = "Extender"
)

// GPUPolicySpec holds the settings.
// +kubebuilder:validation:Optional
type GPUPolicySpec struct {
	// NodeSelector limits boxes to these nodes. Unset, all nodes are used.
	NodeSelector map[string]string `json:"nodeSelector,omitempty"`
	// ProfilingGroups are the Kubernetes groups whose members may use --profiling.
	// Unset, nobody may.
	// +kubebuilder:validation:MaxItems=100
	ProfilingGroups []string `json:"profilingGroups,omitempty"`
	// ProfilingNodeSelector picks the nodes on which DCGM does not hold the GPU
	// counters. Unset, a --profiling box can go to any node.
	ProfilingNodeSelector map[string]string `json:"profilingNodeSelector,omitempty"`
	// DefaultImage is used when a request names none. Unset, it is a PyTorch
	// devel image, or on Arm nodes a Python one.
	DefaultImage string `json:"defaultImage,omitempty"`
	// ShellUID is the user that shells run as. The default is root.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=2147483647
	ShellUID int `json:"shellUID,omitempty"`
	// ClusterDomain is the cluster's DNS domain. The default is cluster.local.
	ClusterDomain string `json:"clusterDomain,omitempty"`
	// Scratch is how much of its node's disk one box can fill. Unset, it is the
	// box's share of that disk.
	// +kubebuilder:validation:XIntOrString
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="type(self) == int ? self >= 0 : self.matches('^[0-9.]+([KMGTP]i|[mkMGTP])?$')",message="write a size like 100Gi"
	Scratch *resource.Quantity `json:"scratch,omitempty"`

	// DefaultDuration is used when a request names none. The default is 8h.
	DefaultDuration Duration `json:"defaultDuration,omitempty"`
	// MinDuration is the shortest request. The default is 1m.
	MinDuration Duration `json:"minDuration,omitempty"`
	// MaxDuration is the longest first request for GPUs. The default is 24h.
	MaxDuration Duration `json:"maxDuration,omitempty"`
	// MaxTotalDuration is the longest that a GPU box runs, extensions included.
	// The default is 48h.
	MaxTotalDuration Duration `json:"maxTotalDuration,omitempty"`
	// MaxCPUDuration is the longest that a CPU box runs. The default is 168h.
	MaxCPUDuration Duration `json:"maxCPUDuration,omitempty"`
	// BookingHorizon is how far ahead --at can book. The default is 720h.
	BookingHorizon Duration `json:"bookingHorizon,omitempty"`
	// MaxAhead is how much time one user's reservations of one kind of GPU can take
	// up without a break, and how much can be promised to those that wait. It
	// cannot be set below maxTotalDuration. The default is 55h.
	MaxAhead Duration `json:"maxAhead,omitempty"`
	// Warnings are the times before the end at which terminals are warned. The
	// default is 30m, 15m and 5m.
	// +kubebuilder:validation:MaxItems=16
	Warnings []Duration `json:"warnings,omitempty"`
	// Grace is the time from SIGTERM to SIGKILL. The default is 2m.
	Grace Duration `json:"grace,omitempty"`
	// Startup is booked ahead of every box for attaching and pulling. Start-up
	// time within it is not taken from the user's hours. The default is 10m.
	Startup Duration `json:"startup,omitempty"`
	// Teardown is booked after the grace, for the kubelet to free the GPUs. A job
	// gets as long again before it, to gather and hand over its files. The
	// default is 30s.
	Teardown Duration `json:"teardown,omitempty"`
	// RecordRetention is how long a record is kept after its reservation ends.
	// The default is 2160h, which is 90 days.
	RecordRetention Duration `json:"recordRetention,omitempty"`

	// PromiseSlack is added to an expected start to make the promise. The
	// default is 1h.
	PromiseSlack Duration `json:"promiseSlack,omitempty"`
	// PromiseSlackPercent is the part of the expected wait that is added too. The default is 25.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=1000
	PromiseSlackPercent *int `json:"promiseSlackPercent,omitempty"`
	// Protection says how nodes that a promise needs are kept from other pods.
	// The default is None.
	Protection Protection `json:"protection,omitempty"`

	// BookedPerUser is how many of a user's waiting requests for one type have a
	// promise at a time. The default is 5.
	// +kubebuilder:validation:Minimum=1
	BookedPerUser *int `json:"bookedPerUser,omitempty"`
	// Quotas are in order of precedence.
	// +kubebuilder:validation:MaxItems=1000
	// +listType=map
	// +listMapKey=name
	Quotas    []Quota   `json:"quotas,omitempty"`
	UserNames UserNames `json:"userNames,omitzero"`

	Disks  DiskPolicy    `json:"disks,omitzero"`
	Shared SharedStorage `json:"shared,omitzero"`

	// Maintenance holds the times in which no box is planned on some nodes.
	// +kubebuilder:validation:MaxItems=200
	Maintenance []Maintenance `json:"maintenance,omitempty"`
	// Grow names the types for which an autoscaler adds nodes, each with the most nodes that it can have.
	Grow   map[string]int `json:"grow,omitempty"`
	AWS    *AWSPolicy     `json:"aws,omitempty"`
	MIG    MIGPolicy      `json:"mig,omitzero"`
	Images ImagePolicy    `json:"images,omitzero"`
	Idle   *IdlePolicy    `json:"idle,omitempty"`
}

// WithDefaults returns the spec with every unset field at its default.
func (s GPUPolicySpec) WithDefaults() GPUPolicySpec {
	s.ClusterDomain = cmp.Or(s.ClusterDomain, "cluster.local")
	s.DefaultDuration = cmp.Or(s.DefaultDuration, "8h")
	s.MinDuration = cmp.Or(s.MinDuration, "1m")
	s.MaxDuration = cmp.Or(s.MaxDuration, "24h")
	s.MaxTotalDuration = cmp.Or(s.MaxTotalDuration, "48h")
	s.MaxCPUDuration = cmp.Or(s.MaxCPUDuration, "168h")
	s.BookingHorizon = cmp.Or(s.BookingHorizon, "720h")
	s.MaxAhead = cmp.Or(s.MaxAhead, "55h")
	s.Grace = cmp.Or(s.Grace, "2m")
	s.Startup = cmp.Or(s.Startup, "10m")
	s.Teardown = cmp.Or(s.Teardown, "30s")
	s.RecordRetention = cmp.Or(s.RecordRetention, "2160h")
	s.PromiseSlack = cmp.Or(s.PromiseSlack, "1h")
	s.PromiseSlackPercent = cmp.Or(s.PromiseSlackPercent, new(25))
	s.BookedPerUser = cmp.Or(s.BookedPerUser, new(5))
	s.Protection = cmp.Or(s.Protection, ProtectionNone)
	s.Disks, s.Shared, s.MIG = s.Disks.withDefaults(), s.Shared.withDefaults(), s.MIG.withDefaults()
	s.Quotas = withPlainKeys(s.Quotas)
	if s.Warnings == nil {
		s.Warnings = []Duration{"30m", "15m", "5m"}
	}
	return s
}

// Limits returns the longest first request for a class, and the longest in all.
func (s GPUPolicySpec) Limits(class Class) (first, total time.Duration) {
	if class == ClassCPU {
		return s.MaxCPUDuration.D(), s.MaxCPUDuration.D()
	}
	return min(s.MaxDuration.D(), s.MaxTotalDuration.D()), s.MaxTotalDuration.D()
}

// DurationFor returns the time that a request gets when it names none.
func (s GPUPolicySpec) DurationFor(class Class) time.Duration {
	longest, _ := s.Limits(class)
	return min(max(s.DefaultDuration.D(), s.MinDuration.D()), longest)
}

// GPUPolicyList is a list of GPUPolicies.
// +kubebuilder:object:root=true
type GPUPolicyList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []GPUPolicy `json:"items"`
}

// Settings returns the policy in force, with its defaults.
func (l *GPUPolicyList) Settings() GPUPolicySpec {
	if len(l.Items) == 0 {
		return GPUPolicySpec{}.WithDefaults()
	}
	return l.Items[0].Spec.WithDefaults()
}
