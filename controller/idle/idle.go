// Package idle notes which boxes nobody uses and, where policy says so, ends
// them when others wait.
package idle

import (
	"context"
	"errors"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/events"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/kubectl-gpu/kubectl-gpu/api/human"
	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/reservation"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
	"github.com/kubectl-gpu/kubectl-gpu/controller/boxes"
)

// logTimeout keeps a node that does not answer from holding up the others.
const logTimeout = 5 * time.Second

// Controller looks at every box at once, so that it takes one query of Prometheus.
type Controller struct {
	Client client.Client
	// Core reads logs, which the generic client cannot.
	Core   kubernetes.Interface
	Events events.EventRecorder
	Clock  clock.PassiveClock

	// lastSSH holds the latest known use of each box, which spares reading the logs of busy ones.
	lastSSH map[types.UID]time.Time
}

// Setup registers the controller.
func (c *Controller) Setup(manager ctrl.Manager) error {
	return ctrl.NewControllerManagedBy(manager).Named("idle").Watches(&v1alpha1.GPUPolicy{}, boxes.EnqueueAll).Complete(c)
}

// box is a reservation that is up, and what is to be noted on it.
type box struct {
	*reservation.Live
	keys.Idleness
	lastSSH time.Time
}

// Reconcile implements reconcile.Reconciler.
func (c *Controller) Reconcile(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
	var policies v1alpha1.GPUPolicyList
	var pods corev1.PodList
	var plans v1alpha1.GPUPlanList
	if err := errors.Join(c.Client.List(ctx, &policies), c.Client.List(ctx, &pods, client.UnsafeDisableDeepCopy), c.Client.List(ctx, &plans, client.UnsafeDisableDeepCopy)); err != nil {
		return reconcile.Result{}, err
	}
	all, now, settings := reservation.Group(pods.Items), c.Clock.Now(), policies.Settings()
	var up []*box
	for _, live := range all {
		if enabled, _ := boxes.Enabled(ctx, c.Client, live.First().Namespace); enabled && live.State.Up() {
			up = append(up, &box{live, keys.ParseIdleness(live.First().Annotations[keys.IdleKey]), c.lastSSH[live.UID]})
		}
	}
	var result reconcile.Result
	if settings.Idle == nil {
		for _, b := range up {
			b.note(time.Time{}, now)
		}
	} else {
		policy := settings.Idle.WithDefaults()
		result.RequeueAfter = min(max(policy.After.D()/5, time.Second), time.Minute)
		query := func(window time.Duration) usage {
			use, err := queryUsage(ctx, policy.Prometheus, window)
			if err != nil {
				c.Events.Eventf(&policies.Items[0], nil, corev1.EventTypeWarning, "PrometheusFailed", "Querying", "%.900s", err.Error())
			}
			return use
		}
		c.measure(ctx, up, policy, query(policy.After.D()), now)
		warn(up, shortage(plans.Items, all), policy, sync.OnceValue(func() usage { return query(policy.EndAfter.D()) }), now)
	}
	for _, b := range up {
		// The next round tries again, and an error would put that off.
		if err := c.write(ctx, b, now); err != nil {
			klog.ErrorS(err, "Cannot note a box's use", "pod", klog.KObj(b.First()))
		}
	}
	return result, nil
}

// measure works out since when each box has been idle. One whose use is unknown is not.
func (c *Controller) measure(ctx context.Context, up []*box, policy v1alpha1.IdlePolicy, use usage, now time.Time) {
	quietFrom := now.Add(-policy.After.D())
	var group errgroup.Group
	group.SetLimit(boxes.Workers)
	for _, b := range up {
		byGPU := policy.Prometheus != "" && !b.Terms.CPUOnly
		if b.lastSSH.After(quietFrom) || byGPU && !use.quiet(b.Live) {
			b.note(time.Time{}, now)
			continue
		}
		group.Go(func() error {
			switch b.lastSSH = c.readLastSSH(ctx, b.Live); {
			case b.lastSSH.IsZero() || b.lastSSH.After(quietFrom):
				b.note(time.Time{}, now)
			case !b.Since.IsZero() && !b.lastSSH.After(b.Since):
			case byGPU:
				b.note(quietFrom, now)
			default:
				b.note(b.lastSSH, now)
			}
			return nil
		})
	}
	_ = group.Wait() // None fails.
	c.lastSSH = map[types.UID]time.Time{}
	for _, b := range up {
		c.lastSSH[b.UID] = b.lastSSH
	}
}

// note ends any idle spell, and begins another if since is set.
func (b *box) note(since, now time.Time) {
	if b.lastSSH.After(b.Since) && b.lastSSH.Before(now) {
		now = b.lastSSH
	}
	if !b.Since.IsZero() {
		b.Earlier += keys.SecondsOf(now.Sub(b.Since))
	}
	if b.Since, b.EndsAt = since, (time.Time{}); !since.IsZero() {
		b.Since = since.UTC().Truncate(time.Millisecond).Add(time.Millisecond)
	}
}

// readLastSSH returns the time of the last line in any member's sidecar log, or
// the zero time if one cannot be read. A sidecar logs when it is used.
func (c *Controller) readLastSSH(ctx context.Context, live *reservation.Live) (last time.Time) {
	for _, pod := range live.Members() {
		ctx, cancel := context.WithTimeout(ctx, logTimeout)
		line, _ := c.Core.CoreV1().Pods(pod.Namespace).GetLogs(pod.Name, &corev1.PodLogOptions{Container: keys.SidecarContainer, TailLines: new(int64(1)), Timestamps: true}).DoRaw(ctx)
		cancel()
		stamp, _, _ := strings.Cut(string(line), " ")
		at := keys.ParseTime(stamp)
		if at.IsZero() {
			return at
		}
		if at.After(last) {
			last = at
		}
	}
	return last
}

func (c *Controller) write(ctx context.Context, b *box, now time.Time) error {
	if !b.EndsAt.IsZero() && !now.Before(b.EndsAt) {
		reason := "by policy: it was idle for " + human.Rough(now.Sub(b.Since)) + " while others waited"
		patch := reservation.Annotate(keys.EndReason, reservation.EndReason(v1alpha1.Cancelled, reason))
		patch.ResourceVersion = b.First().ResourceVersion
		return boxes.Patch(ctx, c.Client, b.First(), patch)
	}
	value := b.String()
	if b.Idleness == (keys.Idleness{}) {
		value = ""
	}
	return boxes.Annotate(ctx, c.Client, b.Live, keys.IdleKey, value)
}
