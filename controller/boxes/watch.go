package boxes

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// EnqueueAll maps every event to one request, for a reconciler that looks at
// the whole cluster.
var EnqueueAll = handler.EnqueueRequestsFromMapFunc(func(context.Context, client.Object) []reconcile.Request {
	return []reconcile.Request{{}}
})

// OnChange drops the updates for which same reports true.
func OnChange[T client.Object](same func(before, after T) bool) builder.Predicates {
	return builder.WithPredicates(predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
		before, _ := e.ObjectOld.(T)
		after, _ := e.ObjectNew.(T)
		return !same(before, after)
	}})
}

// EnqueueOnNode maps a node to the reservations on it, and anything else to all of them.
func EnqueueOnNode(c client.Reader) handler.EventHandler {
	return handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, object client.Object) (requests []reconcile.Request) {
		options := []client.ListOption{client.UnsafeDisableDeepCopy}
		if _, isNode := object.(*corev1.Node); isNode {
			options = append(options, client.MatchingFields{byNode: object.GetName()})
		}
		var pods corev1.PodList
		_ = c.List(ctx, &pods, options...) // A cache cannot fail.
		for i := range pods.Items {
			if request := Request(&pods.Items[i]); request.Name != "" {
				requests = append(requests, request)
			}
		}
		return requests
	})
}
