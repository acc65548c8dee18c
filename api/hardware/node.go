// Package hardware reads what a node offers from its labels and resources, and
// matches nodes and typed names to GPUTypes.
package hardware

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/mig"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
)

// Extended resources.
const (
	NVIDIAGPU corev1.ResourceName = mig.WholeResource
	AMDGPU    corev1.ResourceName = "amd.com/gpu"
	EFA       corev1.ResourceName = "vpc.amazonaws.com/efa"
)

// Labels that describe a node's GPUs.
const (
	ProductLabel      = "nvidia.com/gpu.product"
	CountLabel        = "nvidia.com/gpu.count"
	KarpenterPrefix   = "karpenter.k8s.aws/instance-gpu-"
	EKSAutoPrefix     = "eks.amazonaws.com/instance-gpu-"
	GKELabel          = "cloud.google.com/gke-accelerator"
	GKEPartitionLabel = "cloud.google.com/gke-gpu-partition-size"
)

// ModelLabels name a node's GPU. The cloud's come first, because an autoscaler
// knows them before a node exists.
var ModelLabels = []string{
	KarpenterPrefix + "name", EKSAutoPrefix + "name", GKELabel, "k8s.amazonaws.com/accelerator",
	ProductLabel, "amd.com/gpu.product-name",
}

var profilePattern = regexp.MustCompile(`^([1-7])g\.(\d+)gb`)

// IsDevice reports whether a resource counts GPUs or parts of them.
func IsDevice(name corev1.ResourceName) bool {
	return name == AMDGPU || strings.HasPrefix(string(name), string(NVIDIAGPU)) || strings.HasPrefix(string(name), mig.ResourcePrefix)
}

// MayBeGPU reports whether asking for a resource could give a pod a GPU or part of
// one. Beyond IsDevice, it covers vendors' other names and every DRA class.
func MayBeGPU(name corev1.ResourceName) bool {
	domain, _, _ := strings.Cut(string(name), "/")
	return slices.Contains([]string{"nvidia.com", "amd.com", "deviceclass.resource.kubernetes.io"}, domain)
}

// HasGPUs reports whether a node has GPUs, even if its device plugin is down.
func HasGPUs(node *corev1.Node) bool {
	for name := range node.Status.Capacity {
		if IsDevice(name) {
			return true
		}
	}
	return slices.ContainsFunc(ModelLabels, func(label string) bool { return node.Labels[label] != "" })
}

// Classify says what one unit of a node's resource is. For a slice it also
// returns the MIG profile. The class is empty for time-sliced replicas and
// broken MIG layouts, which must never be sold.
func Classify(node *corev1.Node, name corev1.ResourceName) (class v1alpha1.Class, profile string) {
	if replicas, _ := strconv.Atoi(node.Labels[string(name)+".replicas"]); replicas > 1 ||
		node.Labels["cloud.google.com/gke-gpu-sharing-strategy"] != "" || strings.HasSuffix(string(name), ".shared") {
		return "", ""
	}
	profile, sliced := strings.CutPrefix(string(name), mig.ResourcePrefix)
	if name == NVIDIAGPU {
		product := node.Labels[ProductLabel]
		if strings.HasSuffix(product, "-SHARED") {
			return "", ""
		}
		// Under the single strategy, and on GKE, nvidia.com/gpu counts slices.
		_, profile, _ = strings.Cut(product, "-MIG-")
		profile = cmp.Or(profile, node.Labels[GKEPartitionLabel])
		sliced = profile != ""
	}
	switch {
	case !sliced:
		return v1alpha1.ClassGPU, ""
	case profilePattern.MatchString(profile):
		return v1alpha1.ClassSlice, profile
	}
	return "", ""
}

// ParseProfile returns a MIG profile's compute slices, of 7, and its gigabytes.
func ParseProfile(profile string) (compute, gigabytes int) {
	if m := profilePattern.FindStringSubmatch(profile); m != nil {
		compute, _ = strconv.Atoi(m[1])
		gigabytes, _ = strconv.Atoi(m[2])
	}
	return compute, gigabytes
}

// Family returns the whole GPU's type for a slice's, and any other unchanged.
func Family(typeName string) string {
	family, _, _ := strings.Cut(typeName, "-mig-")
	return family
}

// Sevenths returns how much of a GPU one unit of a type is.
func Sevenths(typeName string) int {
	_, profile, _ := strings.Cut(typeName, "-mig-")
	compute, _ := ParseProfile(profile)
	return cmp.Or(compute, 7)
}

// Serves reports whether node is one of the type's nodes.
func Serves(spec *v1alpha1.GPUTypeSpec, node *corev1.Node) bool {
	if !labels.ValidatedSetSelector(spec.NodeSelector).Matches(labels.Set(node.Labels)) {
		return false
	}
	if spec.Class == v1alpha1.ClassCPU {
		return spec.OnGPUNodes || !HasGPUs(node)
	}
	class, _ := Classify(node, spec.Resource)
	return class == spec.Class && (class != v1alpha1.ClassGPU || GPUCount(node, spec.Resource) == spec.PerNode)
}

// GPUCount returns how many GPUs a node has, sliced ones included.
func GPUCount(node *corev1.Node, resource corev1.ResourceName) int {
	for _, label := range []string{CountLabel, KarpenterPrefix + "count", EKSAutoPrefix + "count"} {
		if count, _ := strconv.Atoi(node.Labels[label]); count > 0 {
			return count
		}
	}
	return int(node.Status.Capacity.Name(resource, "").Value())
}

// Tolerations returns those that every box of the type carries.
func Tolerations(spec *v1alpha1.GPUTypeSpec) []corev1.Toleration {
	tolerated := []string{keys.HeldTaint}
	switch {
	case spec.Resource == AMDGPU:
		tolerated = append(tolerated, string(AMDGPU))
	case spec.Class != v1alpha1.ClassCPU || spec.OnGPUNodes:
		tolerated = append(tolerated, string(NVIDIAGPU))
	}
	tolerations := slices.Clone(spec.Tolerations)
	for _, key := range tolerated {
		tolerations = append(tolerations, corev1.Toleration{Key: key, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoSchedule})
	}
	return tolerations
}

// Unusable says why no box should start on node, or returns "".
func Unusable(node *corev1.Node) string {
	switch {
	case IsDeparting(node):
		return "departing"
	case node.Spec.Unschedulable:
		return "cordoned"
	case !slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	}):
		return "not ready"
	}
	return ""
}

// LayerLabel with a number from 1 names a node's place in EC2's network.
const LayerLabel = "topology.k8s.aws/network-node-layer-"

// Topology returns the network domains that node is in, widest first. An entry
// is empty where the node has no such label.
func Topology(node *corev1.Node) []string {
	const layer = LayerLabel
	l := node.Labels
	return []string{l[layer+"1"], l[layer+"2"], l[layer+"3"], l[layer+"4"], l["nvidia.com/gpu.clique"]}
}
