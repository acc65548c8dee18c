package fleet

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/resource"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
)

// WouldBuy reports whether Karpenter or Cluster Autoscaler would add a node like
// template for a pod. Neither runs a scheduler's own plugins.
func WouldBuy(pod *corev1.Pod, template *corev1.Node) bool {
	unschedulable := slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodScheduled && c.Status == corev1.ConditionFalse && c.Reason == corev1.PodReasonUnschedulable
	})
	for name, needed := range resource.PodRequests(pod, resource.PodResourcesOptions{}) {
		if needed.Cmp(template.Status.Allocatable[name]) > 0 {
			return false
		}
	}
	matches, _ := nodeaffinity.GetRequiredNodeAffinity(pod).Match(template)
	return unschedulable && matches && pod.Spec.NodeName == "" && pod.Status.NominatedNodeName == ""
}
