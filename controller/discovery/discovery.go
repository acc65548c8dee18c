// Package discovery keeps a GPUType for each kind of GPU, slice and CPU that
// the nodes offer. It has no table of machines: everything comes from labels
// and allocatable.
package discovery

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/component-helpers/resource"
	"k8s.io/utils/clock"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/kubectl-gpu/kubectl-gpu/api/hardware"
	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/reservation"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
	"github.com/kubectl-gpu/kubectl-gpu/controller/boxes"
)

// Controller reconciles all GPUTypes at once.
type Controller struct {
	Client client.Client
	// API is read for the types, because a stale list would give one two names.
	API   client.Reader
	Clock clock.PassiveClock

	described atomic.Pointer[[]*corev1.Node]
	changed   chan event.GenericEvent
}

// Describe takes nodes that stand for instance types, each until it has a real one.
func (c *Controller) Describe(nodes []*corev1.Node) {
	if before := c.described.Swap(&nodes); !equality.Semantic.DeepEqual(*before, nodes) {
		c.changed <- event.GenericEvent{Object: &corev1.Node{}}
	}
}

// Setup registers the controller.
func (c *Controller) Setup(manager ctrl.Manager) error {
	c.changed = make(chan event.GenericEvent, 1)
	c.described.Store(new([]*corev1.Node))
	return ctrl.NewControllerManagedBy(manager).Named("discovery").
		WatchesRawSource(source.Channel(c.changed, boxes.EnqueueAll)).
		Watches(&corev1.Node{}, boxes.EnqueueAll, boxes.OnChange(func(a, b *corev1.Node) bool {
			return maps.Equal(a.Labels, b.Labels) && equality.Semantic.DeepEqual(a.Spec.Taints, b.Spec.Taints) &&
				equality.Semantic.DeepEqual(a.Status.Allocatable, b.Status.Allocatable)
		})).
		Watches(&corev1.Pod{}, boxes.EnqueueAll, builder.WithPredicates(predicate.NewPredicateFuncs(isDaemon))).
		Watches(&v1alpha1.GPUPolicy{}, boxes.EnqueueAll).
		Watches(&v1alpha1.GPUType{}, boxes.EnqueueAll, builder.WithPredicates(predicate.Or(predicate.GenerationChangedPredicate{}, predicate.LabelChangedPredicate{}))).
		Complete(c)
}

// isDaemon reports whether a pod is on its node for good: a DaemonSet's, or a static one.
func isDaemon(pod client.Object) bool {
	owner := metav1.GetControllerOfNoCopy(pod)
	return owner != nil && (owner.Kind == "DaemonSet" || owner.Kind == "Node")
}

// Reconcile implements reconcile.Reconciler.
func (c *Controller) Reconcile(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
	var nodes corev1.NodeList
	var pods corev1.PodList
	var types v1alpha1.GPUTypeList
	var policies v1alpha1.GPUPolicyList
	if err := errors.Join(c.Client.List(ctx, &nodes, client.UnsafeDisableDeepCopy), c.Client.List(ctx, &pods, client.UnsafeDisableDeepCopy),
		c.API.List(ctx, &types), c.Client.List(ctx, &policies)); err != nil {
		return reconcile.Result{}, err
	}
	machines := map[string]*machine{}
	policy, present := policies.Settings(), map[string]bool{}
	allowed := labels.ValidatedSetSelector(policy.NodeSelector)
	for i := range nodes.Items {
		if node := &nodes.Items[i]; allowed.Matches(labels.Set(node.Labels)) {
			machines[node.Name] = newMachine(node)
			// The scheduler leaves alone a node that cannot be sliced, and `doctor` says why.
			machines[node.Name].slicing, _ = hardware.SlicingOf(node, policy.MIG)
			present[node.Labels[corev1.LabelInstanceTypeStable]] = true
		}
	}
	for _, node := range *c.described.Load() {
		if !present[node.Name] && !slices.ContainsFunc(types.Items, func(t v1alpha1.GPUType) bool { return t.Spec.NodeSelector[corev1.LabelInstanceTypeStable] == node.Name }) {
			machines["/"+node.Name] = newMachine(node)
			machines["/"+node.Name].described = true
		}
	}
	for i := range pods.Items {
		if pod := &pods.Items[i]; isDaemon(pod) && !reservation.Stopped(pod) && machines[pod.Spec.NodeName] != nil {
			machines[pod.Spec.NodeName].subtract(resource.PodRequests(pod, resource.PodResourcesOptions{}))
		}
	}

	wanted, waiting := discover(machines, types.Items, c.Clock.Now())
	if !slices.ContainsFunc(wanted, func(t v1alpha1.GPUType) bool { return t.Name == v1alpha1.ReaderType }) {
		wanted = append(wanted, readerType())
	}
	var err error
	for i, t := range wanted {
		switch {
		case i >= len(types.Items):
			t.Labels = map[string]string{keys.Discovered: "true"}
			err = errors.Join(err, c.Client.Create(ctx, &t))
		case t.Labels[keys.Discovered] != "" && !equality.Semantic.DeepEqual(t.Spec, types.Items[i].Spec):
			err = errors.Join(err, c.Client.Patch(ctx, &t, client.MergeFrom(&types.Items[i])))
		}
	}
	if waiting && err == nil {
		return reconcile.Result{RequeueAfter: labelPatience / 5}, nil
	}
	return reconcile.Result{}, err
}
