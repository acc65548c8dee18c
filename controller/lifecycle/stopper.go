package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/clock"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/kubectl-gpu/kubectl-gpu/api/reservation"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
	"github.com/kubectl-gpu/kubectl-gpu/controller/boxes"
	"github.com/kubectl-gpu/kubectl-gpu/controller/metrics"
)

// overstay is how long after its grace a box may take to report that it stopped.
const overstay = 3 * time.Second

// Stopper deletes the pods of a reservation that still run after its end and its
// grace. It has its own queue and makes no other write, so nothing that fails or
// hangs elsewhere can keep GPUs from the next promise.
type Stopper struct {
	Client client.Client
	Clock  clock.PassiveClock

	// firstSeenOver holds a time.Time for each reservation that has ended and still has pods.
	firstSeenOver sync.Map
}

// Setup registers the controller.
func (s *Stopper) Setup(manager ctrl.Manager) error {
	return ctrl.NewControllerManagedBy(manager).Named("stopper").
		WithOptions(controller.Options{MaxConcurrentReconciles: boxes.Workers, RateLimiter: promptRetries()}).
		Watches(&corev1.Pod{}, boxes.Enqueue).Complete(s)
}

// Reconcile implements reconcile.Reconciler.
func (s *Stopper) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	pods, err := boxes.Pods(ctx, s.Client, request)
	if err != nil {
		return reconcile.Result{}, err
	}
	running := slices.DeleteFunc(slices.Clone(pods), func(pod *corev1.Pod) bool {
		return pod.Spec.NodeName == "" || reservation.Stopped(pod) || isGoing(pod)
	})
	if len(running) == 0 {
		s.firstSeenOver.Delete(request)
		return reconcile.Result{}, nil
	}
	record, believed, err := recordOf(ctx, s.Client, request)
	if !believed {
		return reconcile.Result{}, err
	}
	live, err := reservation.From(pods)
	if err != nil {
		return reconcile.Result{}, reconcile.TerminalError(err)
	}
	now := s.Clock.Now()
	if state, _, next := verdict(live, now); !live.State.Final() && !state.Final() {
		s.firstSeenOver.Delete(request)
		return at(next, now), nil
	}
	killAt := s.endOf(request, live, record).Add(live.Terms.Grace.D() + live.Terms.Collect.D() + overstay)
	if now.Before(killAt) {
		return at(killAt, now), nil
	}
	for _, pod := range running {
		err = errors.Join(err, deletePod(ctx, s.Client, live, pod, now))
	}
	return reconcile.Result{}, err
}

// endOf returns the earliest time by which a reservation is known to have ended.
func (s *Stopper) endOf(request reconcile.Request, live *reservation.Live, record *v1alpha1.ReservationRecord) time.Time {
	stored, _ := s.firstSeenOver.LoadOrStore(request, s.Clock.Now())
	end, _ := stored.(time.Time)
	for _, known := range []*metav1.Time{live.ExpiresAt, record.Reservation.EndedAt} {
		if known != nil && known.Time.Before(end) {
			end = known.Time
		}
	}
	return end
}

// isGoing reports whether a pod has been deleted with no grace to speak of.
func isGoing(pod *corev1.Pod) bool {
	return pod.DeletionGracePeriodSeconds != nil && *pod.DeletionGracePeriodSeconds <= 1
}

func deletePod(ctx context.Context, c client.Writer, live *reservation.Live, pod *corev1.Pod, now time.Time) error {
	// Never 0, which would free the name and the GPUs before the kubelet has.
	err := c.Delete(ctx, pod, client.GracePeriodSeconds(1), client.Preconditions{UID: &pod.UID})
	if client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("deleting pod %s: %w", pod.Name, err)
	}
	metrics.Freed(live, now)
	return nil
}
