package engine

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubectl-gpu/kubectl-gpu/api/hardware"
	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/reservation"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
	"github.com/kubectl-gpu/kubectl-gpu/scheduler/planner"
)

// entry is what the engine knows of one reservation.
type entry struct {
	uid  types.UID
	pods map[types.UID]*corev1.Pod
	live *reservation.Live

	device  corev1.ResourceName
	request planner.Request
	// pool is set while the entry is in the planner and has no pod bound.
	pool    *pool
	promise planner.Time
	// volumesChanged is set while it is out of the planner because of its volumes.
	// lapsed is set once it has come back from that too late for its promise.
	volumesChanged, lapsed bool

	name    nameKey
	lineKey lineKey
	held    bool
	// blocked says why the entry is kept out of the planner.
	blocked string
	// avoid holds the nodes that a stock filter refused, with its reason.
	avoid    map[string]string
	avoidFor time.Duration
	// soonerZone is where it could start well before it can in its disk's zone.
	soonerZone string
	// wantsRoom is set when another node would start it.
	wantsRoom bool
	// lateBecause is set while the promise cannot be kept.
	lateBecause string

	launch *launch
	// startupEnd is the end of the booking, which stands until the box is up.
	startupEnd planner.Time
	// expires may be ahead of the pods, until they are patched.
	expires time.Time
	// endingSince is when a running reservation was first seen to be over.
	endingSince time.Time

	// answer and failure are to be written to the pods.
	answer  *keys.Extension
	failure string
	// patched holds the last patch sent to each pod, so that none is sent twice.
	patched map[types.UID]string
}

func newEntry(uid types.UID) *entry {
	return &entry{uid: uid, pods: map[types.UID]*corev1.Pod{}, avoid: map[string]string{}, patched: map[types.UID]string{}}
}

// tail is the time from a box's end until its GPUs are free.
func (entry *entry) tail() planner.Time {
	return length(entry.live.Terms.Grace.D() + entry.live.Terms.Teardown.D())
}

// read derives the reservation and its request from the pods.
func (entry *entry) read() {
	live, err := reservation.From(slices.Collect(maps.Values(entry.pods)))
	if entry.live = live; err != nil {
		return
	}
	if live.StartBy != nil {
		entry.promise = instant(live.StartBy.Time)
	}
	entry.lapsed = entry.lapsed || live.First().Annotations[keys.PromiseLapsed] != ""
	if entry.request.ID != "" {
		return
	}
	terms, requests := live.Terms, requestsOf(live.First())
	entry.request = planner.Request{
		ID: string(entry.uid), Nodes: terms.Members, CPU: requests.Cpu().MilliValue(), Memory: requests.Memory().Value(),
		Length: length(terms.Startup.D()+terms.Duration.D()) + entry.tail(), Give: length(terms.Startup.D()), At: instant(terms.At),
	}
	if !terms.Until.IsZero() {
		entry.request.End, entry.request.Length, entry.request.Give = instant(terms.Until)+entry.tail(), entry.tail()+planner.Second, 0
	}
	for name, quantity := range requests {
		if hardware.IsDevice(name) {
			entry.device, entry.request.Units = name, int(quantity.Value())
		}
	}
}

// syncEntries tells the planner of the reservations that have changed: first
// what is gone or running, then what was promised, then newcomers in order.
func (e *Engine) syncEntries() {
	var queued []*entry
	var running []*entry
	stale := e.stale
	e.stale = sets.New[*entry]()
	for entry := range stale {
		if entry.read(); entry.live == nil || entry.live.State != v1alpha1.Queued || entry.failure != "" {
			e.leaveLine(entry)
		}
		if entry.live == nil || entry.live.State.Final() || entry.failure != "" {
			e.dropName(entry)
		}
		switch {
		case entry.live == nil:
			e.stale.Delete(entry)
			e.Gate.Forget(entry.uid)
			e.withdraw(entry)
			e.waiting.Delete(entry)
			e.pending.Delete(entry)
			e.starting.Delete(entry)
			delete(e.entries, entry.uid)
		case entry.live.StartedAt != nil:
			e.syncRunning(entry)
			running = append(running, entry)
		case entry.live.State.Final() || entry.failure != "":
			if e.Gate.Close(entry.uid) {
				e.withdraw(entry)
				e.waiting.Delete(entry)
			}
			e.pending.Insert(entry)
		default:
			queued = append(queued, entry)
		}
	}
	slices.SortFunc(queued, func(a, b *entry) int {
		return cmp.Or(cmp.Compare(cmp.Or(a.promise, planner.Never), cmp.Or(b.promise, planner.Never)),
			reservation.Compare(&a.live.Reservation, &b.live.Reservation))
	})
	for _, entry := range running {
		if !entry.live.State.Final() {
			e.takeName(entry)
		}
	}
	for _, entry := range queued {
		if !e.refuseTwin(entry) {
			e.syncQueued(entry)
		}
	}
	e.checkpoint.restored = true
	for _, entry := range running {
		e.answerExtension(entry)
		e.creditStartup(entry)
	}
	if !e.now.Before(e.creditAt) {
		e.creditAt = e.now.Add(time.Hour)
		for entry := range e.starting {
			e.creditStartup(entry)
		}
	}
}

// withdraw takes an entry out of the planner.
func (e *Engine) withdraw(entry *entry) {
	e.plan.Release(string(entry.uid))
	e.leaveQueue(entry)
}

func (e *Engine) leaveQueue(entry *entry) {
	e.dropPool(entry.pool)
	entry.pool, entry.launch = nil, nil
	e.launching.Delete(entry)
	e.unpromised.Delete(entry)
}

func (e *Engine) syncQueued(entry *entry) {
	e.waiting.Insert(entry)
	if entry.launch != nil || entry.lapsed || entry.promise > 0 && entry.live.StartBy == nil {
		e.pending.Insert(entry)
	}
	if entry.launch != nil || entry.blocked == membersMissing && len(entry.pods) < entry.request.Nodes {
		return
	}
	c, err := e.constraintsOf(entry)
	if err != nil || entry.pool != nil && !equality.Semantic.DeepEqual(c.Volumes, entry.pool.Volumes) {
		entry.volumesChanged = true
	}
	if err == nil && !e.joinLine(entry) {
		err = errors.New(heldBack)
	}
	if entry.blocked = ""; err != nil {
		e.withdraw(entry)
		entry.blocked = err.Error()
		return
	}
	p := e.usePool(c)
	limits := e.limitsOf(entry.live)
	if p == entry.pool && slices.Equal(limits, entry.request.Limits) {
		e.dropPool(p)
		return
	}
	e.withdraw(entry)
	entry.pool, entry.request.Pool, entry.request.Limits = p, p.Pool, limits
	entry.request.Allowance = e.allowanceOf(entry.live)
	switch {
	case entry.promise > 0 && !e.checkpoint.restored:
		e.plan.Restore(e.instant(), entry.request, e.checkpoint.booking(entry))
	case entry.promise > 0 && (entry.volumesChanged || entry.lapsed):
		e.readmit(entry)
	case !e.plan.Submit(e.instant(), entry.request, entry.promise):
		e.refuseWindow(entry)
	case entry.promise == 0:
		e.unpromised.Insert(entry)
	}
	entry.volumesChanged = false
	// A start makes room in its owner's line for the next of this batch.
	if booking, planned := e.plan.Lookup(entry.request.ID); planned && booking.Start <= e.instant() {
		e.leaveLine(entry)
	}
	e.findSoonerZone(entry, c)
}

// lapsedBecause explains a start that is late by readmit.
const lapsedBecause = "its disk was away or moved, and it lost its place"

// readmit plans a promised request again after its volumes changed. Its owner can
// bring that about, so it must not take what others were promised meanwhile.
func (e *Engine) readmit(entry *entry) {
	if !e.plan.Readmit(e.instant(), entry.request, entry.promise) {
		e.refuseWindow(entry)
		return
	}
	if booking, _ := e.plan.Lookup(entry.request.ID); booking.Start > max(entry.promise, e.instant()) {
		entry.lapsed = true
		e.pending.Insert(entry)
	}
}

// refuseWindow fails a booking that cannot have its window. If that is taken, it names the nearest.
func (e *Engine) refuseWindow(entry *entry) {
	r := entry.request
	if start := max(r.At, e.instant()); !e.plan.Allows(e.instant(), r, start, cmp.Or(r.End, start+r.Length)) {
		e.fail(entry, "you have too much booked: "+allowanceRule(entry)+"; cancel a booking, or ask for less time")
		return
	}
	reason := "that window is taken, and no other can be foreseen"
	if nearest := e.plan.Nearest(e.instant(), entry.request); nearest < planner.Never {
		// Round away from the taken window, to a time that can be typed back.
		if nearest > entry.request.At {
			nearest += planner.Second - 1
		}
		reason = reservation.WindowTaken + timeOf(nearest).UTC().Format(time.RFC3339)
	}
	e.fail(entry, reason)
}

func (e *Engine) fail(entry *entry, reason string) {
	entry.failure = reservation.EndReason(v1alpha1.Failed, reason)
	e.pending.Insert(entry)
	if e.Gate.Close(entry.uid) {
		e.withdraw(entry)
		e.waiting.Delete(entry)
	}
}

// syncRunning holds the nodes of a reservation that has a pod bound.
func (e *Engine) syncRunning(entry *entry) {
	live := entry.live
	if e.waiting.Has(entry) || entry.request.Pool == nil {
		e.waiting.Delete(entry)
		e.leaveQueue(entry)
		entry.request.Pool = planner.NewPool(string(entry.device))
	}
	entry.request.Limits, entry.request.Allowance = e.limitsOf(live), e.allowanceOf(live)
	for _, pod := range live.Members() {
		if expires := keys.ParseTime(pod.Annotations[keys.ExpiresAt]); expires.After(entry.expires) {
			entry.expires = expires
		}
	}
	e.endWithNodes(entry)
	if live.State.Final() && entry.endingSince.IsZero() {
		entry.endingSince = e.now
	}
	if live.State.Final() || !live.Unbound() {
		e.Gate.Forget(entry.uid)
	}
	e.starting.Insert(entry)
	e.pending.Insert(entry)
	e.hold(entry)
}

func (e *Engine) hold(entry *entry) {
	live := entry.live
	var nodes []string
	for rank, pod := range live.Pods {
		switch {
		case pod == nil:
		case pod.Spec.NodeName != "":
			nodes = append(nodes, pod.Spec.NodeName)
		case !live.State.Final() && rank < len(live.Nodes):
			nodes = append(nodes, live.Nodes[rank])
		}
	}
	end := max(instant(entry.expires)+entry.tail(), entry.startupEnd)
	if !entry.endingSince.IsZero() {
		end = min(end, instant(entry.endingSince)+entry.tail())
	}
	e.plan.Hold(e.instant(), entry.request, nodes, end)
}
