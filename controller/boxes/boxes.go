// Package boxes lets reconcilers work on whole reservations. A request's name
// is the reservation's UID.
package boxes

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/reservation"
)

// Indexes of the pod cache.
const (
	byReservation = "reservation"
	// byNode holds every pod that is bound, not only boxes.
	byNode = "node"
)

// Workers is how many reservations a reconciler handles at once, so that a slow
// call for one does not hold up the others.
const Workers = 16

// Index adds the indexes.
func Index(manager ctrl.Manager) error {
	index := func(name string, key func(*corev1.Pod) string) error {
		return manager.GetFieldIndexer().IndexField(context.Background(), &corev1.Pod{}, name, func(object client.Object) []string {
			if pod, ok := object.(*corev1.Pod); ok && key(pod) != "" {
				return []string{key(pod)}
			}
			return nil
		})
	}
	return errors.Join(
		index(byReservation, func(pod *corev1.Pod) string { return Request(pod).Name }),
		index(byNode, func(pod *corev1.Pod) string { return pod.Spec.NodeName }),
	)
}

// Request returns the request for a box's reservation. Its name is empty for other pods.
func Request(pod *corev1.Pod) reconcile.Request {
	if !reservation.IsBox(pod) {
		return reconcile.Request{}
	}
	return reconcile.Request{NamespacedName: types.NamespacedName{Namespace: pod.Namespace, Name: string(reservation.UID(pod))}}
}

// Enqueue maps a box, or a companion with the lead label, to its reservation.
var Enqueue = handler.EnqueueRequestsFromMapFunc(func(_ context.Context, object client.Object) []reconcile.Request {
	request := reconcile.Request{NamespacedName: types.NamespacedName{Namespace: object.GetNamespace(), Name: object.GetLabels()[keys.Lead]}}
	if pod, ok := object.(*corev1.Pod); ok {
		request = Request(pod)
	}
	if request.Name == "" {
		return nil
	}
	return []reconcile.Request{request}
})

// Pods returns a reservation's pods from the cache. They must not be changed.
func Pods(ctx context.Context, c client.Reader, request reconcile.Request) ([]*corev1.Pod, error) {
	var list corev1.PodList
	err := c.List(ctx, &list, client.InNamespace(request.Namespace), client.MatchingFields{byReservation: request.Name}, client.UnsafeDisableDeepCopy)
	pods := make([]*corev1.Pod, len(list.Items))
	for i := range list.Items {
		pods[i] = &list.Items[i]
	}
	return pods, err
}

// Live returns a reservation that has not ended and can be believed, or nil.
func Live(ctx context.Context, c client.Reader, request reconcile.Request) (*reservation.Live, error) {
	pods, err := Pods(ctx, c, request)
	if err != nil || len(pods) == 0 {
		return nil, err
	}
	live, err := Believed(ctx, c, pods)
	if live == nil || live.State.Final() {
		return nil, err
	}
	return live, nil
}

// Believed returns the reservation that some pods make up, or nil if no webhook has checked them.
func Believed(ctx context.Context, c client.Reader, pods []*corev1.Pod) (*reservation.Live, error) {
	if enabled, err := Enabled(ctx, c, pods[0].Namespace); !enabled {
		return nil, err
	}
	live, err := reservation.From(pods)
	if err != nil {
		return nil, reconcile.TerminalError(err)
	}
	return live, nil
}

// Enabled reports whether a namespace holds reservations. Elsewhere no webhook
// has checked a pod that looks like a box, so nothing in it can be believed.
func Enabled(ctx context.Context, c client.Reader, namespace string) (bool, error) {
	var ns corev1.Namespace
	err := c.Get(ctx, client.ObjectKey{Name: namespace}, &ns, client.UnsafeDisableDeepCopy)
	return ns.Labels[keys.Enabled] == "true", err
}

// Patch applies a metadata patch to a cached pod. A pod that has changed or
// gone is no error: its event will bring the reconciler back.
func Patch(ctx context.Context, c client.Writer, pod *corev1.Pod, patch reservation.Patch) error {
	err := c.Patch(ctx, pod.DeepCopy(), client.RawPatch(types.MergePatchType, patch.For(pod)))
	if apierrors.IsConflict(err) {
		return nil
	}
	return client.IgnoreNotFound(err)
}

// Annotate gives every member an annotation, or for "" removes it.
func Annotate(ctx context.Context, c client.Writer, live *reservation.Live, key, value string) (err error) {
	patch := reservation.Annotate(key, value)
	if value == "" {
		patch.Annotations[key] = nil
	}
	for _, pod := range live.Members() {
		if pod.Annotations[key] != value {
			err = errors.Join(err, Patch(ctx, c, pod, patch))
		}
	}
	return err
}

// PatchNode stores the changes to a node, if there are any and it is still as it was.
func PatchNode(ctx context.Context, c client.Writer, before, after *corev1.Node) error {
	if equality.Semantic.DeepEqual(before.ObjectMeta, after.ObjectMeta) && equality.Semantic.DeepEqual(before.Spec, after.Spec) {
		return nil
	}
	return client.IgnoreNotFound(c.Patch(ctx, after, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{})))
}
