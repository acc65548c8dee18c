package engine

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
	"github.com/kubectl-gpu/kubectl-gpu/scheduler/planner"
)

const (
	checkpointInterval = time.Second
	checkpointTimeout  = 5 * time.Second
)

// checkpoint tracks the stored GPUPlans. Together with the pods they always
// describe a plan that keeps every promise, for a new leader to resume from.
type checkpoint struct {
	stored map[string]*v1alpha1.GPUPlan
	byUID  map[types.UID]*v1alpha1.Booking
	byNode map[string][]*v1alpha1.Booking
	// These are worked out with the status, by type.
	limits    map[string][]v1alpha1.ExtensionLimit
	timelines map[string][]v1alpha1.Timeline

	// restored is set once the first pods have been planned.
	restored bool
	// A stale checkpoint is written within a second, an urgent one at once.
	stale, urgent bool
	savedAt       time.Time
}

func (e *Engine) loadCheckpoint(ctx context.Context) error {
	list, err := e.Custom.Plans.List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	e.checkpoint.stored = map[string]*v1alpha1.GPUPlan{}
	for i := range list.Items {
		e.checkpoint.stored[list.Items[i].Name] = &list.Items[i]
	}
	e.checkpoint.index()
	return nil
}

func (c *checkpoint) index() {
	c.byUID, c.byNode = map[types.UID]*v1alpha1.Booking{}, map[string][]*v1alpha1.Booking{}
	for _, plan := range c.stored {
		for i := range plan.Bookings {
			booking := &plan.Bookings[i]
			c.byUID[booking.UID] = booking
			for _, node := range booking.Nodes {
				c.byNode[node] = append(c.byNode[node], booking)
			}
		}
	}
}

// booking returns what is stored for an entry.
func (c *checkpoint) booking(entry *entry) planner.Booking {
	booking := planner.Booking{Start: planner.Never, Promise: entry.promise}
	if stored := c.byUID[entry.uid]; stored != nil && stored.Start > 0 {
		booking.Start, booking.Nodes = planner.Time(stored.Start), stored.Nodes
	}
	// It is held to the place that it has, if any.
	if entry.lapsed && booking.Start > entry.promise {
		booking.Promise = 0
		if booking.Start < planner.Never {
			booking.Promise = booking.Start
		}
	}
	return booking
}

// claim makes the checkpoint urgent if uid is about to take time that it gives to
// another reservation. A booking that is still where it was stored fits beside uid.
func (e *Engine) claim(uid types.UID, taken planner.Booking) {
	c := &e.checkpoint
	c.stale = true
	for _, node := range taken.Nodes {
		for _, stored := range c.byNode[node] {
			if stored.UID != uid && planner.Time(stored.Start) < taken.End && e.waiting.Has(e.entries[stored.UID]) {
				now, _ := e.plan.Lookup(string(stored.UID))
				c.urgent = c.urgent || now.Start != planner.Time(stored.Start) || !slices.Equal(now.Nodes, stored.Nodes)
			}
		}
	}
}

func (e *Engine) checkpointDue() time.Time {
	if c := &e.checkpoint; c.stale {
		return latest(c.savedAt.Add(checkpointInterval), e.quietUntil)
	}
	return e.now.Add(time.Hour)
}

// saveCheckpoint writes the plans that have changed, if it is time to.
func (e *Engine) saveCheckpoint(ctx context.Context) error {
	c := &e.checkpoint
	if !c.urgent && e.now.Before(e.checkpointDue()) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, checkpointTimeout)
	defer cancel()
	defer c.index()
	plans := map[string]*v1alpha1.GPUPlan{}
	plan := func(name string) *v1alpha1.GPUPlan {
		plans[name] = cmp.Or(plans[name], &v1alpha1.GPUPlan{ObjectMeta: metav1.ObjectMeta{Name: name}})
		return plans[name]
	}
	for name := range c.stored {
		plan(name)
	}
	for name, bookings := range e.bookings() {
		plan(name).Bookings = bookings
	}
	for name, layouts := range e.layoutsByPlan() {
		plan(name).Layouts = layouts
	}
	for name, timelines := range c.timelines {
		plan(name+v1alpha1.OutlookSuffix).Timelines, plan(name+v1alpha1.OutlookSuffix).Limits = timelines, c.limits[name]
	}
	for _, name := range slices.Sorted(maps.Keys(plans)) {
		if c.urgent && strings.HasSuffix(name, v1alpha1.OutlookSuffix) {
			continue
		}
		if err := e.storePlan(ctx, plans[name]); err != nil {
			return fmt.Errorf("writing GPUPlan %s: %w", name, err)
		}
	}
	// An urgent write leaves the outlooks for later.
	c.stale, c.urgent = c.urgent, false
	return nil
}

func (e *Engine) storePlan(ctx context.Context, plan *v1alpha1.GPUPlan) error {
	c := &e.checkpoint
	if old := c.stored[plan.Name]; old != nil {
		if slices.EqualFunc(old.Bookings, plan.Bookings, sameBooking) && slices.EqualFunc(old.Limits, plan.Limits, sameLimit) &&
			equality.Semantic.DeepEqual(old.Layouts, plan.Layouts) && equality.Semantic.DeepEqual(old.Timelines, plan.Timelines) {
			return nil
		}
		plan.ResourceVersion = old.ResourceVersion
	}
	err := e.Custom.StorePlan(ctx, plan)
	if apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || apierrors.IsNotFound(err) {
		// A write whose answer was lost, or someone's edit.
		return cmp.Or(e.loadCheckpoint(ctx), err)
	}
	if err == nil {
		c.stored[plan.Name], c.savedAt = plan, e.now
	}
	return err
}

func sameBooking(a, b v1alpha1.Booking) bool {
	return a.UID == b.UID && a.Start == b.Start && slices.Equal(a.Nodes, b.Nodes) && a.Reason == b.Reason && a.SoonerZone == b.SoonerZone && a.Needs == b.Needs
}

func sameLimit(a, b v1alpha1.ExtensionLimit) bool { return a.UID == b.UID && a.Until.Equal(&b.Until) }

// bookings returns the place of every waiting reservation, by type.
func (e *Engine) bookings() map[string][]v1alpha1.Booking {
	byType := map[string][]v1alpha1.Booking{}
	for entry := range e.waiting {
		if entry.launch != nil && entry.promise == 0 {
			continue // It has been told nothing that a new leader would have to keep.
		}
		stored := v1alpha1.Booking{UID: entry.uid}
		booking, planned := e.plan.Lookup(entry.request.ID)
		if planned && booking.Start < planner.Never {
			stored.Start, stored.Nodes = int64(booking.Start), booking.Nodes
		} else {
			stored.Reason = e.whyNoStart(entry)
		}
		if booking.Start > e.instant() && planned {
			if stored.SoonerZone = entry.soonerZone; entry.wantsRoom {
				stored.Needs = entry.live.Terms.Count
			}
		}
		switch late := entry.promise > 0 && entry.launch == nil && (!planned || booking.Start > entry.promise); {
		case !late:
			entry.lateBecause = ""
		case entry.lapsed && planned:
			stored.Reason = v1alpha1.Delayed + lapsedBecause + "; " + cmp.Or(stored.Reason, "it has a later one")
		case entry.lateBecause == "":
			entry.lateBecause = cmp.Or(entry.blocked, e.lastLoss[entry.live.Type], "a box before it is slow to leave, or the scheduler was down")
			e.Events.Eventf(entry.live.First(), nil, corev1.EventTypeWarning, "StartDelayed", "Planning",
				"The promised start cannot be kept: %s", entry.lateBecause)
			fallthrough
		default:
			stored.Reason = v1alpha1.Delayed + entry.lateBecause + "; " + cmp.Or(stored.Reason, "it keeps its place")
		}
		byType[entry.live.Type] = append(byType[entry.live.Type], stored)
	}
	for _, bookings := range byType {
		slices.SortFunc(bookings, func(a, b v1alpha1.Booking) int {
			return cmp.Or(cmp.Compare(a.Start, b.Start), cmp.Compare(a.UID, b.UID))
		})
	}
	return byType
}

func (e *Engine) whyNoStart(entry *entry) string {
	if entry.blocked != "" || entry.pool == nil {
		return entry.blocked
	}
	if booking, _ := e.plan.Lookup(entry.request.ID); booking.Held {
		return v1alpha1.HeldBack + "reservations, and gets its start time as those pass: " + allowanceRule(entry)
	}
	var counts typeCounts
	if t := e.types[entry.live.Type]; t != nil {
		counts = e.countsOf(t)
	}
	switch nodes := entry.pool.LargestZone(); {
	case slices.ContainsFunc(entry.request.Limits, func(l planner.Limit) bool { return l.Share > l.Capacity }):
		return "its quota is now smaller than it is"
	case e.onDemand(entry.live.Type) != "" && len(entry.avoid) == 0 && (nodes >= entry.request.Nodes || !counts.resliced || len(e.layouts) > 0):
		return v1alpha1.Awaiting + e.onDemand(entry.live.Type)
	case nodes < entry.request.Nodes && counts.spot > 0 && !entry.live.Terms.Spot:
		return "too few of the nodes that it can use are not spot ones, and it was not given --spot"
	case nodes < entry.request.Nodes && len(entry.avoid) > 0:
		node := slices.Min(slices.Collect(maps.Keys(entry.avoid)))
		return fmt.Sprintf("node %s refused it: %s", node, entry.avoid[node])
	case nodes == 0:
		return "no usable node of its type matches its selectors, tolerations and volumes"
	case nodes < entry.request.Nodes:
		return fmt.Sprintf("it needs %d whole nodes in one zone, and no zone has more than %d that it can use", entry.request.Nodes, nodes)
	case entry.request.End > 0:
		return "nothing is expected to come free before its end time"
	case slices.ContainsFunc(counts.outages, func(o v1alpha1.Outage) bool { return o.Start != nil && o.End == nil }):
		return "no node stays in the cluster for long enough; ask for less time"
	}
	return "what it needs is unhealthy, or held by pods that have no end time"
}
