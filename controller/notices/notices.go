// Package notices warns a reservation when one of its nodes is going away, or has
// maintenance before the reservation ends. The runner tells every terminal.
package notices

import (
	"cmp"
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/clock"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/kubectl-gpu/kubectl-gpu/api/hardware"
	"github.com/kubectl-gpu/kubectl-gpu/api/human"
	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
	"github.com/kubectl-gpu/kubectl-gpu/controller/boxes"
)

// Controller reconciles one reservation's notices.
type Controller struct {
	Client client.Client
	Clock  clock.PassiveClock
}

// Setup registers the controller.
func (c *Controller) Setup(manager ctrl.Manager) error {
	return ctrl.NewControllerManagedBy(manager).Named("notices").
		WithOptions(controller.Options{MaxConcurrentReconciles: boxes.Workers}).
		Watches(&corev1.Pod{}, boxes.Enqueue, builder.WithPredicates(predicate.NewPredicateFuncs(c.isOnGoingNode))).
		Watches(&corev1.Node{}, boxes.EnqueueOnNode(c.Client), boxes.OnChange(func(a, b *corev1.Node) bool { return isGoing(a) == isGoing(b) })).
		Watches(&v1alpha1.GPUPolicy{}, boxes.EnqueueOnNode(c.Client)).
		Complete(c)
}

// isOnGoingNode catches a box that was bound just as its node began to go.
func (c *Controller) isOnGoingNode(object client.Object) bool {
	pod, _ := object.(*corev1.Pod)
	var node corev1.Node
	return pod.Spec.NodeName != "" && c.Client.Get(context.Background(), client.ObjectKey{Name: pod.Spec.NodeName}, &node, client.UnsafeDisableDeepCopy) == nil && isGoing(&node)
}

// isGoing counts a cordon too, which is all that AWS's termination handler does by default.
func isGoing(node *corev1.Node) bool {
	return hardware.IsDeparting(node) || hardware.IsSpot(node) && node.Spec.Unschedulable
}

// Reconcile implements reconcile.Reconciler.
func (c *Controller) Reconcile(ctx context.Context, request reconcile.Request) (result reconcile.Result, err error) {
	live, err := boxes.Live(ctx, c.Client, request)
	if live == nil || live.ExpiresAt == nil {
		return result, err
	}
	var policies v1alpha1.GPUPolicyList
	if err := c.Client.List(ctx, &policies, client.UnsafeDisableDeepCopy); err != nil {
		return result, err
	}
	policy := policies.Settings()
	typeNamed := func(name string) *v1alpha1.GPUType {
		if t := (&v1alpha1.GPUType{}); c.Client.Get(ctx, client.ObjectKey{Name: name}, t) == nil {
			return t
		}
		return nil
	}
	var lines []string
	for _, name := range live.Nodes {
		node := &corev1.Node{}
		_ = c.Client.Get(ctx, client.ObjectKey{Name: name}, node, client.UnsafeDisableDeepCopy) // One that has gone needs no warning.
		switch {
		case isGoing(node) && hardware.IsSpot(node):
			lines = append(lines, "Spot node "+name+" is being taken back, perhaps within 2 minutes. Save your work now.")
		case isGoing(node):
			lines = append(lines, "Node "+name+" is being shut down. Save your work now.")
		}
		for _, window := range hardware.Maintenance(node, &policy, typeNamed) {
			line := "Its nodes have maintenance from " + keys.NoticeTime(window.Start.Time) + ", which may end it: " + human.Plain(window.Reason)
			if left := window.End.Sub(c.Clock.Now()); left > 0 && window.Start.Before(live.ExpiresAt) && !slices.Contains(lines, line) {
				lines, result.RequeueAfter = append(lines, line), min(left, cmp.Or(result.RequeueAfter, left))
			}
		}
	}
	return result, boxes.Annotate(ctx, c.Client, live, keys.NodeNotice, strings.Join(lines, "\n"))
}
