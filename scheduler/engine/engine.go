// Package engine keeps the planner in step with the cluster and carries out
// its decisions.
//
// One goroutine owns all state. Informers and API calls reach it through post.
// Nothing that users can see (a promise, a bind, an extension) leaves the engine
// until a checkpoint that agrees with it is stored.
package engine

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/events"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"

	"github.com/kubectl-gpu/kubectl-gpu/api/clientset"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
	"github.com/kubectl-gpu/kubectl-gpu/scheduler/gate"
	"github.com/kubectl-gpu/kubectl-gpu/scheduler/planner"
)

const (
	// retryAfter is the pause after a failed write.
	retryAfter = 500 * time.Millisecond
	// quietTime is long enough for a bind.
	quietTime = 30 * time.Millisecond
	// leaderMargin covers a change of leader: the lease, and filling caches.
	leaderMargin = planner.Minute
)

// Config holds what the engine works through.
type Config struct {
	Core      kubernetes.Interface
	Custom    *clientset.Clientset
	Informers informers.SharedInformerFactory
	Gate      *gate.Gate
	Events    events.EventRecorder
	Clock     clock.WithDelayedExecution
	// InCache reports whether the framework still counts a pod against its node.
	InCache func(*corev1.Pod) bool
}

// Engine runs the plan.
type Engine struct {
	Config

	mu    sync.Mutex // guards inbox
	inbox []func()
	wake  chan struct{}

	// now is the time of the current step.
	now    time.Time
	plan   *planner.Planner
	policy v1alpha1.GPUPolicySpec
	types  map[string]*v1alpha1.GPUType
	// disks are by namespace and id.
	disks   map[types.NamespacedName]*v1alpha1.Disk
	nodes   map[string]*node
	pools   map[string]*pool
	entries map[types.UID]*entry
	lines   map[lineKey]*line
	names   map[nameKey]*entry
	// layouts are by node.
	layouts map[string]reslicing

	staleNodes sets.Set[string]
	// stale entries have changed since the planner heard of them.
	stale sets.Set[*entry]
	// waiting entries have no pod bound yet. Of those, unpromised ones have no
	// promise, and launching ones have been started by the planner.
	waiting, unpromised, launching sets.Set[*entry]
	// unopened launches wait, in order, for those in opening to be bound.
	unopened, opening []*entry
	// starting entries are bound, and may still be owed their start-up time.
	starting sets.Set[*entry]
	// pollAt and creditAt are when the launching and the starting are next looked at.
	// Doing that at every step would make a burst of starts quadratic.
	pollAt, creditAt time.Time
	// quietUntil keeps work that can wait out of the way of a bind.
	quietUntil time.Time
	// pending entries may have something to carry out.
	pending sets.Set[*entry]
	// lastLoss is the latest way in which each type lost capacity.
	lastLoss map[string]string

	checkpoint checkpoint
	status     statusWriter
	// writers bounds the API calls in flight.
	writers chan struct{}
}

// New returns an engine. Call Start before the informers start.
func New(config Config) *Engine {
	e := &Engine{
		Config:     config,
		wake:       make(chan struct{}, 1),
		plan:       planner.New(planner.Options{}),
		types:      map[string]*v1alpha1.GPUType{},
		disks:      map[types.NamespacedName]*v1alpha1.Disk{},
		lastLoss:   map[string]string{},
		layouts:    map[string]reslicing{},
		lines:      map[lineKey]*line{},
		names:      map[nameKey]*entry{},
		nodes:      map[string]*node{},
		pools:      map[string]*pool{},
		entries:    map[types.UID]*entry{},
		staleNodes: sets.New[string](),
		stale:      sets.New[*entry](),
		waiting:    sets.New[*entry](),
		unpromised: sets.New[*entry](),
		launching:  sets.New[*entry](),
		starting:   sets.New[*entry](),
		pending:    sets.New[*entry](),
		status:     statusWriter{limiter: rate.NewLimiter(2, 10), counts: map[string]typeCounts{}, writing: sets.New[string]()},
		writers:    make(chan struct{}, 32),
	}
	e.setPolicy(v1alpha1.GPUPolicySpec{})
	return e
}

// post has the engine's goroutine call f.
func (e *Engine) post(f func()) {
	e.mu.Lock()
	e.inbox = append(e.inbox, f)
	e.mu.Unlock()
	select {
	case e.wake <- struct{}{}:
	default:
	}
}

// async makes an API call off the engine's goroutine, then calls done on it. A
// failure is reported after a pause, so that done can simply ask again.
func (e *Engine) async(call func() error, done func(error)) {
	go func() {
		e.writers <- struct{}{}
		err := call()
		<-e.writers
		if err != nil {
			klog.ErrorS(err, "Write failed")
			e.Clock.Sleep(retryAfter)
		}
		e.post(func() { done(err) })
	}()
}

// run plans until ctx ends. The informers must have delivered their first lists.
func (e *Engine) run(ctx context.Context) {
	e.restoreLayouts()
	for {
		e.now = e.Clock.Now()
		timer := e.Clock.NewTimer(e.step(ctx).Sub(e.Clock.Now()))
		select {
		case <-ctx.Done():
			timer.Stop()
			return
		case <-e.wake:
		case <-timer.C():
		}
		timer.Stop()
	}
}

// step does all that is due, and returns when it should next be called.
func (e *Engine) step(ctx context.Context) time.Time {
	e.mu.Lock()
	inbox := e.inbox
	e.inbox = nil
	e.mu.Unlock()
	for _, f := range inbox {
		f()
	}
	changed := len(e.staleNodes)+len(e.stale) > 0 || e.plan.Next() <= e.instant() || e.plan.Unsettled()

	// A change is often followed by a start. Changes that never stop must not put off the rest for ever.
	if changed && e.now.After(e.quietUntil.Add(quietTime)) {
		e.quietUntil = e.now.Add(quietTime)
	}
	upset := len(e.staleNodes) > 0 || e.pollAt.IsZero()
	if e.syncNodes(); upset || !e.now.Before(e.pollAt) {
		for entry := range e.launching {
			// Only a change to a node or a disk concerns one that is still in line.
			if upset || !entry.launch.lined {
				e.watchLaunch(entry)
			}
		}
		e.pollAt = e.now.Add(launchPoll)
	}
	e.syncEntries()
	improving := true
	if e.advance(); len(e.pending) == 0 && !e.now.Before(e.quietUntil) {
		// Starts and promises come first. This runs on a later step.
		before := e.plan.Steps()
		improving = e.plan.Improve(e.instant())
		changed = changed || e.plan.Steps() != before
		e.advance()
	}
	if changed {
		e.checkpoint.stale, e.status.stale = true, true
	}

	if err := e.saveCheckpoint(ctx); err != nil {
		klog.ErrorS(err, "Cannot store the plan, so starts and promises must wait")
		return e.now.Add(retryAfter)
	}
	for entry := range e.pending {
		e.carryOut(ctx, entry)
	}
	clear(e.pending)
	e.openNext()

	next := []time.Time{e.now.Add(time.Hour), e.publishStatus(ctx), e.checkpointDue(), e.creditAt}
	if at := e.plan.Next(); at < planner.Never {
		next = append(next, timeOf(at))
	}
	if at := e.status.recountAt; !at.IsZero() {
		next = append(next, at)
	}
	if len(e.launching) > 0 {
		next = append(next, e.pollAt)
	}
	if improving {
		next = append(next, latest(e.now, e.quietUntil))
	}
	if len(e.stale)+len(e.staleNodes) > 0 || e.plan.Unsettled() {
		next = append(next, e.now)
	}
	return slices.MinFunc(next, time.Time.Compare)
}

// advance collects the planner's starts and promises.
func (e *Engine) advance() {
	for _, booking := range e.plan.Advance(e.instant()) {
		e.launch(e.entries[types.UID(booking.ID)], booking)
	}
	for entry := range e.unpromised {
		if booking, _ := e.plan.Lookup(entry.request.ID); booking.Promise > 0 {
			entry.promise = booking.Promise
			e.unpromised.Delete(entry)
			e.pending.Insert(entry)
			e.checkpoint.urgent = true
		}
	}
}

func (e *Engine) setPolicy(spec v1alpha1.GPUPolicySpec) {
	e.policy = spec.WithDefaults()
	e.plan.Options = planner.Options{Slack: length(e.policy.PromiseSlack.D()), SlackPercent: *e.policy.PromiseSlackPercent, Margin: leaderMargin}
	e.staleNodes.Insert(slices.Collect(maps.Keys(e.nodes))...)
	e.stale.Insert(slices.Collect(maps.Values(e.entries))...)
	clear(e.status.counts)
	e.status.stale = true
}

func (e *Engine) instant() planner.Time { return instant(e.now) }

// instant maps the zero time to the planner's "unset".
func instant(t time.Time) planner.Time {
	if t.IsZero() {
		return 0
	}
	return planner.Time(t.UnixMilli())
}

func timeOf(t planner.Time) time.Time     { return time.UnixMilli(int64(t)) }
func length(d time.Duration) planner.Time { return planner.Time(d.Milliseconds()) }
