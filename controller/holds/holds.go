// Package holds keeps the nodes that a promise needs: from autoscalers, and where
// policy asks, from other pods.
package holds

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
	"github.com/kubectl-gpu/kubectl-gpu/controller/boxes"
)

// Controller reconciles every node's hold at once.
type Controller struct {
	Client client.Client
}

// Setup registers the controller.
func (c *Controller) Setup(manager ctrl.Manager) error {
	return ctrl.NewControllerManagedBy(manager).Named("holds").
		Watches(&v1alpha1.GPUPlan{}, boxes.EnqueueAll).Watches(&v1alpha1.GPUPolicy{}, boxes.EnqueueAll).
		Watches(&corev1.Node{}, boxes.EnqueueAll, boxes.OnChange(func(a, b *corev1.Node) bool {
			return isHeld(a) == isHeld(b) && maps.Equal(a.Annotations, b.Annotations)
		})).
		Complete(c)
}

func isOurs(taint corev1.Taint) bool { return taint.Key == keys.HeldTaint }
func isHeld(node *corev1.Node) bool  { return slices.ContainsFunc(node.Spec.Taints, isOurs) }

// Reconcile implements reconcile.Reconciler.
func (c *Controller) Reconcile(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
	var plans v1alpha1.GPUPlanList
	var policies v1alpha1.GPUPolicyList
	var nodes corev1.NodeList
	if err := errors.Join(c.Client.List(ctx, &plans, client.UnsafeDisableDeepCopy), c.Client.List(ctx, &policies),
		c.Client.List(ctx, &nodes, client.UnsafeDisableDeepCopy)); err != nil {
		return reconcile.Result{}, err
	}
	held, taints := plans.HeldNodes(), policies.Settings().Protection == v1alpha1.ProtectionTaint
	var err error
	for i := range nodes.Items {
		node := &nodes.Items[i]
		// An autoscaler removes only machines that a cloud provides.
		tainted, pinned := held[node.Name] && taints, held[node.Name] && node.Spec.ProviderID != ""
		_, wasPinned := node.Annotations[keys.Pinned]
		if isHeld(node) == tainted && wasPinned == pinned {
			continue
		}
		changed := node.DeepCopy()
		if changed.Spec.Taints = slices.DeleteFunc(changed.Spec.Taints, isOurs); tainted {
			changed.Spec.Taints = append(changed.Spec.Taints, corev1.Taint{Key: keys.HeldTaint, Effect: corev1.TaintEffectNoSchedule})
		}
		pin(changed, pinned)
		err = errors.Join(err, boxes.PatchNode(ctx, c.Client, node, changed))
	}
	return reconcile.Result{}, err
}

// pin adds the autoscalers' annotations, or takes away those that it added. An admin's own stay.
func pin(node *corev1.Node, pinned bool) {
	for _, key := range append(keys.Lines(node.Annotations[keys.Pinned]), keys.Pinned) {
		delete(node.Annotations, key)
	}
	if !pinned {
		return
	}
	var added []string
	for _, key := range []string{"cluster-autoscaler.kubernetes.io/scale-down-disabled", "karpenter.sh/do-not-disrupt"} {
		if node.Annotations[key] == "" {
			metav1.SetMetaDataAnnotation(&node.ObjectMeta, key, "true")
			added = append(added, key)
		}
	}
	metav1.SetMetaDataAnnotation(&node.ObjectMeta, keys.Pinned, strings.Join(added, "\n"))
}
