// Package holds taints the nodes that a promise needs, where policy asks for that.
package holds

import (
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
	"github.com/kubectl-gpu/kubectl-gpu/controller/boxes"
)

// Controller reconciles every node's taint at once.
type Controller struct {
	Client client.Client
}

// Setup registers the controller.
func (c *Controller) Setup(manager ctrl.Manager) error {
	return ctrl.NewControllerManagedBy(manager).Named("holds").
		Watches(&v1alpha1.GPUPlan{}, boxes.EnqueueAll).Watches(&v1alpha1.GPUPolicy{}, boxes.EnqueueAll).
		Watches(&corev1.Node{}, boxes.EnqueueAll, boxes.OnChange(func(a, b *corev1.Node) bool { return isHeld(a) == isHeld(b) })).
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
	var held map[string]bool
	if policies.Settings().Protection == v1alpha1.ProtectionTaint {
		held = plans.HeldNodes()
	}
	var err error
	for i := range nodes.Items {
		node := &nodes.Items[i]
		if isHeld(node) == held[node.Name] {
			continue
		}
		changed := node.DeepCopy()
		if changed.Spec.Taints = slices.DeleteFunc(changed.Spec.Taints, isOurs); held[node.Name] {
			changed.Spec.Taints = append(changed.Spec.Taints, corev1.Taint{Key: keys.HeldTaint, Effect: corev1.TaintEffectNoSchedule})
		}
		err = errors.Join(err, client.IgnoreNotFound(c.Client.Patch(ctx, changed, client.MergeFromWithOptions(node, client.MergeFromWithOptimisticLock{}))))
	}
	return reconcile.Result{}, err
}
