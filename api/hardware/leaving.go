package hardware

import (
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
)

// spotLabels mark a node that the cloud can take back at any time.
var spotLabels = [][2]string{
	{"karpenter.sh/capacity-type", "spot"}, {"eks.amazonaws.com/capacityType", "SPOT"},
	{"cloud.google.com/gke-spot", "true"}, {"cloud.google.com/gke-preemptible", "true"},
	{"kubernetes.azure.com/scalesetpriority", "spot"},
}

// IsSpot reports whether a node is one that only --spot may use.
func IsSpot(node *corev1.Node) bool {
	return slices.ContainsFunc(spotLabels, func(label [2]string) bool { return node.Labels[label[0]] == label[1] })
}

// NotSpot says the opposite in a form that autoscalers read.
func NotSpot() (requirements []corev1.NodeSelectorRequirement) {
	for _, label := range spotLabels {
		requirements = append(requirements, corev1.NodeSelectorRequirement{Key: label[0], Operator: corev1.NodeSelectorOpNotIn, Values: []string{label[1]}})
	}
	return requirements
}

// SpotTolerations are for the taints of spot nodes, which are named as their labels are.
func SpotTolerations() (tolerations []corev1.Toleration) {
	for _, label := range spotLabels {
		tolerations = append(tolerations, corev1.Toleration{Key: label[0], Value: label[1], Effect: corev1.TaintEffectNoSchedule})
	}
	return tolerations
}

// WithoutNotSpot returns a selector less what NotSpot added to it.
func WithoutNotSpot(selector *corev1.NodeSelector) *corev1.NodeSelector {
	if selector == nil {
		return nil
	}
	selector, added := selector.DeepCopy(), NotSpot()
	for i := range selector.NodeSelectorTerms {
		term := &selector.NodeSelectorTerms[i]
		if own := len(term.MatchExpressions) - len(added); own >= 0 && equality.Semantic.DeepEqual(term.MatchExpressions[own:], added) {
			if term.MatchExpressions = term.MatchExpressions[:own]; own+len(term.MatchFields) == 0 {
				return nil
			}
		}
	}
	return selector
}

// IsDeparting reports whether a node is about to be shut down.
func IsDeparting(node *corev1.Node) bool {
	return node.DeletionTimestamp != nil || slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool {
		return taint.Key == "karpenter.sh/disrupted" || taint.Key == "ToBeDeletedByClusterAutoscaler" ||
			taint.Key == "cloud.google.com/impending-node-termination" || strings.HasPrefix(taint.Key, "aws-node-termination-handler/")
	})
}

// EndOf returns when a node goes away, or the zero time.
func EndOf(node *corev1.Node) time.Time { return keys.ParseTime(node.Annotations[keys.NodeEnd]) }

// AwaitsEnd reports whether a node is in a Capacity Block whose end has yet to be read from EC2.
func AwaitsEnd(node *corev1.Node, policy *v1alpha1.GPUPolicySpec) bool {
	return policy.AWS != nil && InCapacityBlock(node) && EndOf(node).IsZero()
}

// InCapacityBlock reports whether a node's labels say that it is in an EC2 Capacity Block.
func InCapacityBlock(node *corev1.Node) bool {
	return node.Labels["karpenter.k8s.aws/capacity-reservation-type"] == "capacity-block" || node.Labels["eks.amazonaws.com/capacityType"] == "CAPACITY_BLOCK"
}

// Maintenance returns the windows that concern a node.
func Maintenance(node *corev1.Node, policy *v1alpha1.GPUPolicySpec, typeNamed func(string) *v1alpha1.GPUType) (windows []v1alpha1.Maintenance) {
	for _, window := range policy.Maintenance {
		if t := typeNamed(strings.ToLower(window.Type)); window.Node == node.Name || t != nil && Serves(&t.Spec, node) {
			windows = append(windows, window)
		}
	}
	return windows
}
