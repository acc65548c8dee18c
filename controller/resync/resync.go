// Package resync makes sure that a box hears of each change to its pod. A box reads
// its annotations from a volume, and the kubelet can drop a change that comes while
// it is writing that volume, until its next round a minute or so later. Any further
// change makes it write the volume again, so one is made soon after each that matters.
package resync

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/clock"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/reservation"
	"github.com/kubectl-gpu/kubectl-gpu/controller/boxes"
)

// delay outlasts the kubelet's write, and is well inside the time that a box waits for a new key.
const delay = 2 * time.Second

// Controller touches a pod after a change that its box must act on.
type Controller struct {
	Client client.Client
	Clock  clock.PassiveClock
}

// Setup registers the controller.
func (c *Controller) Setup(manager ctrl.Manager) error {
	return ctrl.NewControllerManagedBy(manager).Named("resync").
		Watches(&corev1.Pod{}, handler.Funcs{UpdateFunc: enqueueLater}).
		Complete(c)
}

func enqueueLater(_ context.Context, update event.UpdateEvent, queue workqueue.TypedRateLimitingInterface[reconcile.Request]) {
	before, _ := update.ObjectOld.(*corev1.Pod)
	after, _ := update.ObjectNew.(*corev1.Pod)
	isPlacedBox := before.Labels[keys.Reservation] != "" && before.Spec.NodeName != ""
	if isPlacedBox && !maps.Equal(actedOn(before), actedOn(after)) {
		queue.AddAfter(reconcile.Request{NamespacedName: client.ObjectKeyFromObject(after)}, delay)
	}
}

// actedOn returns the annotations that say who may enter a box, and until when.
func actedOn(pod *corev1.Pod) map[string]string {
	names := []string{keys.SSHKeys, keys.Guests, keys.ExpiresAt}
	found := map[string]string{}
	for name, value := range pod.Annotations {
		if slices.Contains(names, name) || strings.HasPrefix(name, keys.GuestKeyPrefix) {
			found[name] = value
		}
	}
	return found
}

// Reconcile implements reconcile.Reconciler.
func (c *Controller) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	var pod corev1.Pod
	if err := c.Client.Get(ctx, request.NamespacedName, &pod); err != nil {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	patch := reservation.Annotate(keys.ResyncedAt, c.Clock.Now().UTC().Format(time.RFC3339Nano))
	return reconcile.Result{}, boxes.Patch(ctx, c.Client, &pod, patch)
}
