// Package lifecycle ends the reservations that cannot go on, keeps the record
// of each, and deletes its pods once that is closed.
package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/events"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/clock"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/reservation"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
	"github.com/kubectl-gpu/kubectl-gpu/controller/boxes"
)

// Controller reconciles one reservation's end.
type Controller struct {
	Client client.Client
	API    client.Reader
	// Core reads logs, which the generic client cannot.
	Core   kubernetes.Interface
	Events events.EventRecorder
	Clock  clock.PassiveClock

	// seen holds the last sight of each box, by reservation, until the record
	// says what became of it. Pods have no finalizer, so one can go at any time.
	mu   sync.Mutex
	seen map[reconcile.Request]map[int]*corev1.Pod
}

type queue = workqueue.TypedRateLimitingInterface[reconcile.Request]

// Setup registers the controller.
func (c *Controller) Setup(manager ctrl.Manager) error {
	c.seen = map[reconcile.Request]map[int]*corev1.Pod{}
	return ctrl.NewControllerManagedBy(manager).Named("lifecycle").
		// Many boxes can end at one moment, and telling them must not queue behind the clean-up.
		WithOptions(controller.Options{MaxConcurrentReconciles: 4 * boxes.Workers, RateLimiter: promptRetries()}).
		For(&v1alpha1.ReservationRecord{}).
		Watches(&corev1.Pod{}, handler.Funcs{
			CreateFunc: func(_ context.Context, e event.CreateEvent, q queue) { c.see(e.Object, false, q) },
			UpdateFunc: func(_ context.Context, e event.UpdateEvent, q queue) {
				c.see(e.ObjectOld, e.ObjectOld.GetUID() != e.ObjectNew.GetUID(), q)
				c.see(e.ObjectNew, false, q)
			},
			DeleteFunc: func(_ context.Context, e event.DeleteEvent, q queue) { c.see(e.Object, true, q) },
		}).
		Watches(&corev1.Node{}, handler.Funcs{DeleteFunc: boxes.EnqueueOnNode(c.Client).Delete}).
		Complete(c)
}

func (c *Controller) see(object client.Object, gone bool, q queue) {
	pod, ok := object.(*corev1.Pod)
	if !ok || !reservation.IsBox(pod) {
		return
	}
	if gone && pod.DeletionTimestamp == nil {
		pod = pod.DeepCopy()
		pod.DeletionTimestamp = new(metav1.NewTime(c.Clock.Now()))
	}
	request := boxes.Request(pod)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.seen[request] == nil {
		c.seen[request] = map[int]*corev1.Pod{}
	}
	c.seen[request][reservation.Rank(pod)] = pod
	q.Add(request)
}

func (c *Controller) recall(request reconcile.Request) []*corev1.Pod {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Collect(maps.Values(c.seen[request]))
}

func (c *Controller) forget(request reconcile.Request) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.seen, request)
}

// Reconcile implements reconcile.Reconciler.
func (c *Controller) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	result, err := c.reconcile(ctx, request)
	switch {
	case apierrors.IsConflict(err), apierrors.IsAlreadyExists(err):
		return reconcile.Result{}, nil // The cache is behind, and its next event brings us back.
	case apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause):
		c.forget(request)
		return reconcile.Result{}, nil
	}
	return result, err
}

func (c *Controller) reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	existing, err := boxes.Pods(ctx, c.Client, request)
	if err != nil {
		return reconcile.Result{}, err
	}
	record, believed, err := recordOf(ctx, c.Client, request)
	if err != nil {
		return reconcile.Result{}, err
	}
	// A pod that exists takes the place of a deleted one of the same rank.
	pods := append(c.recall(request), existing...)
	if len(pods) == 0 || len(existing) == 0 && record.Reservation.State.Final() {
		// A pod that is deleted can go before a pass has seen it stop.
		if last, err := reservation.From(pods); err == nil {
			if err := c.addLastWords(ctx, record, last); err != nil {
				return reconcile.Result{}, err
			}
		}
		c.forget(request)
		return c.settleRecord(ctx, record)
	}
	if !believed {
		c.forget(request)
		return reconcile.Result{}, nil
	}
	live, err := reservation.From(pods)
	if err != nil {
		return reconcile.Result{}, reconcile.TerminalError(err)
	}
	if err := c.markLostNodes(ctx, existing); err != nil {
		return reconcile.Result{}, err
	}
	if !live.State.Final() {
		state, reason, next := verdict(live, c.Clock.Now())
		if state.Final() {
			return reconcile.Result{}, c.pin(ctx, existing, state, reason)
		}
		return at(next, c.Clock.Now()), c.saveRecord(ctx, record, live)
	}
	// Nothing is recorded until the outcome is on a pod, where it cannot change.
	if len(existing) > 0 && !slices.ContainsFunc(existing, isPinned) {
		return reconcile.Result{}, c.pin(ctx, existing, live.State, live.Reason)
	}
	// Neither of these needs the other, and pods are deleted only after both.
	spreadErr := c.spread(ctx, existing, live)
	saveErr := c.saveRecord(ctx, record, live)
	if err := errors.Join(spreadErr, saveErr); err != nil {
		return reconcile.Result{}, err
	}
	return reconcile.Result{}, c.deletePods(ctx, live, existing)
}

// at asks for another pass at a time, unless that is zero.
func at(t, now time.Time) reconcile.Result {
	if t.IsZero() {
		return reconcile.Result{}
	}
	return reconcile.Result{RequeueAfter: max(t.Sub(now), time.Millisecond)}
}

func isPinned(pod *corev1.Pod) bool {
	_, pinned := pod.Annotations[keys.EndReason]
	return pinned
}

// pin writes an outcome on the lowest rank, unless that pod has changed.
func (c *Controller) pin(ctx context.Context, pods []*corev1.Pod, state v1alpha1.State, reason string) error {
	if len(pods) == 0 {
		return nil
	}
	first := slices.MinFunc(pods, func(a, b *corev1.Pod) int { return reservation.Rank(a) - reservation.Rank(b) })
	patch := reservation.Annotate(keys.EndReason, reservation.EndReason(state, reason))
	patch.ResourceVersion = first.ResourceVersion
	return boxes.Patch(ctx, c.Client, first, patch)
}

// spread tells the rest of a gang, so that its members end together.
func (c *Controller) spread(ctx context.Context, pods []*corev1.Pod, live *reservation.Live) error {
	var err error
	for _, pod := range pods {
		if !isPinned(pod) {
			err = errors.Join(err, c.pin(ctx, []*corev1.Pod{pod}, live.State, live.Reason))
		}
	}
	return err
}

// markLostNodes fails a box at once when its node is deleted. Kubernetes does
// the same, but a minute later.
func (c *Controller) markLostNodes(ctx context.Context, pods []*corev1.Pod) error {
	for _, pod := range pods {
		key := client.ObjectKey{Name: pod.Spec.NodeName}
		if key.Name == "" || reservation.Stopped(pod) || !apierrors.IsNotFound(c.Client.Get(ctx, key, &corev1.Node{}, client.UnsafeDisableDeepCopy)) ||
			!apierrors.IsNotFound(c.API.Get(ctx, key, &corev1.Node{})) {
			continue
		}
		lost := pod.DeepCopy()
		lost.Status.Phase = corev1.PodFailed
		lost.Status.Conditions = append(slices.DeleteFunc(lost.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == corev1.DisruptionTarget }),
			corev1.PodCondition{
				Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue, LastTransitionTime: metav1.NewTime(c.Clock.Now()),
				Reason: reservation.NodeDeleted, Message: fmt.Sprintf("its node %s was deleted", key.Name),
			})
		if err := c.Client.Status().Patch(ctx, lost, client.StrategicMergeFrom(pod)); client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	return nil
}

// deletePods removes the pods that have no work left to save. The Stopper sees to the rest.
func (c *Controller) deletePods(ctx context.Context, live *reservation.Live, pods []*corev1.Pod) error {
	for _, pod := range pods {
		stopped, deleted := reservation.Stopped(pod), pod.DeletionTimestamp != nil
		// Logs go with the pod, and one that is being deleted can go at any time.
		if stopped && !isGoing(pod) || !stopped && deleted {
			c.saveLog(ctx, live, pod)
		}
		if isGoing(pod) || !stopped && reservation.HasRun(pod) {
			continue
		}
		if err := deletePod(ctx, c.Client, live, pod, c.Clock.Now()); err != nil {
			return err
		}
	}
	return nil
}

// promptRetries spaces the passes after an error. A failed pass sets no timer for the
// box's end, and the usual limiter would come to wait for a quarter of an hour.
func promptRetries() workqueue.TypedRateLimiter[reconcile.Request] {
	return workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](10*time.Millisecond, 5*time.Second)
}
