package engine

import (
	"context"
	"encoding/json"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
)

// notWanting is the reason on a pod that no autoscaler should buy a node for.
const notWanting = "WaitingForPlan"

// publishDemand notes which requests wait for nothing but room, and shows those
// of a type that can grow to the autoscalers.
func (e *Engine) publishDemand(ctx context.Context) {
	wanting := sets.New[string]()
	if len(e.policy.Grow) > 0 || e.policy.Idle != nil {
		for _, want := range e.plan.Wanting(e.instant()) {
			wanting.Insert(want.ID)
		}
	}
	for entry := range e.waiting {
		if wants := wanting.Has(entry.request.ID); wants != entry.wantsRoom {
			entry.wantsRoom, e.checkpoint.stale = wants, true
		}
		if entry.launch == nil {
			for _, pod := range entry.live.Members() {
				e.setUnschedulable(ctx, entry, pod, entry.wantsRoom && e.canGrow(entry.live.Type))
			}
		}
	}
}

func (e *Engine) canGrow(typeName string) bool {
	return e.status.counts[typeName].nodeCount < e.policy.Grow[typeName]
}

// setUnschedulable sets or clears the condition that autoscalers act on. The
// framework also sets it, when a stock filter refuses a planned node.
func (e *Engine) setUnschedulable(ctx context.Context, entry *entry, pod *corev1.Pod, wanted bool) {
	is := slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodScheduled && c.Reason == corev1.PodReasonUnschedulable
	})
	if is == wanted {
		return
	}
	condition := corev1.PodCondition{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: notWanting, Message: "another node would not start it"}
	if wanted {
		condition.Reason, condition.Message = corev1.PodReasonUnschedulable, "no node of its type has room for it now"
	}
	condition.LastTransitionTime = pod.CreationTimestamp
	// The version keeps this from landing on a pod that has just been bound.
	body, _ := json.Marshal(struct { // API types always encode.
		Metadata metav1.ObjectMeta `json:"metadata"`
		Status   corev1.PodStatus  `json:"status"`
	}{metav1.ObjectMeta{ResourceVersion: pod.ResourceVersion}, corev1.PodStatus{Conditions: []corev1.PodCondition{condition}}})
	e.send(ctx, entry, pod, body, "status")
}
