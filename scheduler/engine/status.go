package engine

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubectl-gpu/kubectl-gpu/api/hardware"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
	"github.com/kubectl-gpu/kubectl-gpu/scheduler/planner"
)

const (
	// queueRefresh is how often figures are worked out again while requests wait.
	queueRefresh = 30 * time.Second
	// limitSteps bounds the search for how far boxes can be extended. Past it,
	// a box shows the extension that displaces nobody.
	limitSteps       = 200_000
	maxTimelineSteps = 100
)

// statusWriter tracks the GPUTypes' status.
type statusWriter struct {
	stale   bool
	limiter *rate.Limiter
	// notBefore keeps this work to a fifth of the engine's time on a large fleet,
	// and to a twentieth during a burst of starts.
	notBefore, writtenAt time.Time
	// recountAt is when counts go out of date by themselves.
	recountAt time.Time
	counts    map[string]typeCounts
	// pools are kept from one round to the next, so that they are not built again.
	pools   []*pool
	writing sets.Set[string]
}

// publishStatus writes each type's status if it has changed, and returns when
// it should be called again.
func (e *Engine) publishStatus(ctx context.Context) time.Time {
	s := &e.status
	refreshAt := e.now.Add(time.Hour)
	if len(e.waiting) > 0 {
		refreshAt = s.writtenAt.Add(queueRefresh)
	}
	if !s.recountAt.IsZero() && !e.now.Before(s.recountAt) {
		s.stale, s.recountAt = true, time.Time{}
		clear(s.counts)
	}
	switch {
	case !s.stale && e.now.Before(refreshAt):
		return refreshAt
	case e.now.Before(latest(s.notBefore, e.quietUntil)):
		return latest(s.notBefore, e.quietUntil)
	case !s.limiter.AllowN(e.now, 1):
		return e.now.Add(100 * time.Millisecond)
	}
	s.stale, s.writtenAt = false, e.now
	queued := map[string]int{}
	for entry := range e.waiting {
		if entry.launch == nil {
			queued[entry.live.Type]++
		}
	}
	timelines := map[string][]v1alpha1.Timeline{}
	oldPools := s.pools
	s.pools = nil
	for _, t := range e.types {
		status := e.statusOf(t)
		timelines[t.Name] = e.timelinesOf(t)
		status.Queued, status.UpdatedAt = queued[t.Name], t.Status.UpdatedAt
		e.writeStatus(ctx, t, status)
	}
	for _, p := range oldPools {
		e.dropPool(p)
	}
	if !equality.Semantic.DeepEqual(timelines, e.checkpoint.timelines) {
		e.checkpoint.timelines, e.checkpoint.stale = timelines, true
	}
	e.findLimits()
	e.publishDemand(ctx)
	e.reslice()
	rest := 5 * e.Clock.Since(e.now)
	if len(e.unopened) > 0 {
		rest *= 4
	}
	s.notBefore = e.now.Add(rest)
	return e.now.Add(queueRefresh)
}

func (e *Engine) writeStatus(ctx context.Context, t *v1alpha1.GPUType, status v1alpha1.GPUTypeStatus) {
	s := &e.status
	if s.writing.Has(t.Name) {
		s.stale = true
		return
	}
	if !t.Status.UpdatedAt.IsZero() && equality.Semantic.DeepEqual(status, t.Status) {
		return
	}
	updated := t.DeepCopy()
	updated.Status = status
	updated.Status.UpdatedAt = metav1.NewTime(e.now)
	s.writing.Insert(t.Name)
	e.async(func() (err error) {
		updated, err = e.Custom.Types.UpdateStatus(ctx, updated, metav1.UpdateOptions{})
		return err
	}, func(err error) {
		s.writing.Delete(t.Name)
		if s.stale = s.stale || err != nil; err == nil && e.types[t.Name] == t {
			e.types[t.Name] = updated
		}
	})
}

// plainPool returns the nodes that a request with no constraints of its own can use.
func (e *Engine) plainPool(t *v1alpha1.GPUType, units int) *pool {
	p := e.usePool(constraints{Type: t.Name, Device: t.Spec.Resource, Tolerations: hardware.Tolerations(&t.Spec), Other: t.Spec.WholeNodeExtras(units)})
	e.status.pools = append(e.status.pools, p)
	return p
}

func (e *Engine) plainRequest(t *v1alpha1.GPUType, size int) planner.Request {
	each := min(size, t.Spec.PerNode)
	r := planner.Request{Pool: e.plainPool(t, each).Pool, Nodes: size / each, CPU: t.Spec.CPU.MilliValue() * int64(each), Memory: t.Spec.Memory.Value() * int64(each)}
	if t.Spec.Class != v1alpha1.ClassCPU {
		r.Units = each
	}
	return r
}

// timelinesOf looks well past the day that is drawn, so that it stays true
// without being written again.
func (e *Engine) timelinesOf(t *v1alpha1.GPUType) (timelines []v1alpha1.Timeline) {
	if t.Name == v1alpha1.ReaderType {
		return nil
	}
	unit := e.plainRequest(t, 1)
	for _, name := range e.status.counts[t.Name].nodes {
		total, uses := e.plan.Timeline(e.instant(), e.instant()+48*planner.Hour, name, unit)
		timeline := v1alpha1.Timeline{Node: name, Total: total}
		for _, use := range uses[:min(len(uses), maxTimelineSteps)] {
			timeline.Steps = append(timeline.Steps, v1alpha1.Step{Until: int64(use.Until), Running: use.Running, Booked: use.Booked, Closed: use.Closed})
		}
		timelines = append(timelines, timeline)
	}
	return timelines
}

func (e *Engine) statusOf(t *v1alpha1.GPUType) v1alpha1.GPUTypeStatus {
	counts := e.countsOf(t)
	status := v1alpha1.GPUTypeStatus{
		Total: counts.total, Unavailable: counts.unavailable, Spot: counts.spot, MaxSize: counts.maxSize, OnDemand: e.onDemand(t.Name), Outages: counts.outages,
		Free: min(e.plan.Free(e.plainRequest(t, 1)), counts.total-counts.unavailable),
	}
	overhead := length(e.overhead())
	longest := e.policy.Longest(t.Spec.Class)
	for _, size := range sizesOf(t.Spec.PerNode, counts.maxSize) {
		r := e.plainRequest(t, size.Size)
		r.Length = overhead + length(max(e.policy.MinDuration.D(), time.Second))
		for _, w := range e.plan.Windows(e.instant(), r, overhead+length(longest)) {
			var window v1alpha1.Window
			if w.Start > e.instant() {
				window.Start = wholeSeconds(w.Start)
			}
			if w.End < planner.Never {
				window.End = wholeSeconds(w.End - overhead)
			}
			size.Windows = append(size.Windows, window)
		}
		status.Sizes = append(status.Sizes, size)
	}
	return status
}

func wholeSeconds(t planner.Time) *metav1.Time {
	return &metav1.Time{Time: timeOf(t).Truncate(time.Second)}
}

// sizesOf returns every count up to 8, then doublings, first of units on a node
// and then of whole nodes. The doublings and the largest are the listed ones.
func sizesOf(perNode, maxSize int) []v1alpha1.SizeWindows {
	var sizes []v1alpha1.SizeWindows
	add := func(from, most, unit int) {
		for n := from; n <= most; n++ {
			if listed := n&(n-1) == 0 || n == most; listed || n <= 8 {
				sizes = append(sizes, v1alpha1.SizeWindows{Size: n * unit, Listed: listed})
			}
		}
	}
	add(1, min(perNode, maxSize), 1)
	add(2, maxSize/perNode, perNode)
	return sizes
}

// findLimits works out how far each box could be extended, where a booking or an
// outage is what limits it.
func (e *Engine) findLimits() {
	limits := map[string][]v1alpha1.ExtensionLimit{}
	if len(e.waiting) > 0 || slices.ContainsFunc(slices.Collect(maps.Values(e.status.counts)), func(c typeCounts) bool { return len(c.outages) > 0 }) {
		maxSteps := e.plan.Steps() + limitSteps
		var up []*entry
		for _, entry := range e.entries {
			if entry.live.StartedAt != nil && !entry.live.State.Final() {
				up = append(up, entry)
			}
		}
		slices.SortFunc(up, func(a, b *entry) int { return cmp.Or(a.expires.Compare(b.expires), cmp.Compare(a.uid, b.uid)) })
		for _, entry := range up {
			limit := entry.live.LatestEnd()
			if longest := e.longestEnd(entry, limit, maxSteps); longest.Before(limit) && len(limits[entry.live.Type]) < v1alpha1.MaxLimits {
				limits[entry.live.Type] = append(limits[entry.live.Type], v1alpha1.ExtensionLimit{UID: entry.uid, Until: metav1.NewTime(longest)})
			}
		}
	}
	if !equality.Semantic.DeepEqual(limits, e.checkpoint.limits) {
		e.checkpoint.limits, e.checkpoint.stale = limits, true
	}
}
