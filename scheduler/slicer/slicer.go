// Package slicer picks MIG layouts to suit the queue. Like the planner, it makes
// no calls and never reads the clock.
//
// A node can be re-sliced only while it is empty. So the slicer drains it: the
// node keeps all that it was given, and takes nothing that would end later.
package slicer

import (
	"cmp"
	"maps"
	"slices"

	"github.com/kubectl-gpu/kubectl-gpu/api/mig"
	"github.com/kubectl-gpu/kubectl-gpu/scheduler/planner"
)

const (
	// changeTime is what a change is expected to take.
	changeTime = 5 * planner.Minute
	// worthwhile is the least waiting that a change must save.
	worthwhile = 30 * planner.Minute
	// longestGain is what starting a request that has no start at all counts for.
	longestGain = 24 * planner.Hour
	// spare is how many slices are cut for each one that is waited for, where GPUs are left over.
	spare = 3
)

// Node is one that may be re-sliced.
type Node struct {
	Name string
	// Has holds its devices now.
	Has map[string]int
	// Layout is the one that it must get, if Fixed. Otherwise it has no cuts.
	Layout mig.Layout
	Fixed  bool
}

// Change is a new layout for a node.
type Change struct {
	Node   string
	Layout mig.Layout
	// At is when the node will be empty.
	At planner.Time
}

// Choose drains the nodes that should be re-sliced and no others, and returns
// their changes. Requests that a change under way will serve cause no other.
func Choose(plan *planner.Planner, now planner.Time, nodes []Node, underWay []Change) (changes []Change) {
	wants := slices.DeleteFunc(plan.Wanting(now), func(w planner.Want) bool { return w.Pool.Device() == "" })
	// Those with no start go first, oldest first, so that none is passed over for ever.
	slices.SortStableFunc(wants, func(a, b planner.Want) int { return cmp.Compare(b.Start, a.Start) })
	queue := queue{plan: plan, wants: wants, placed: map[string]int{}}
	for _, change := range underWay {
		coming := change.Layout.Devices()
		queue.take(queue.fit("", now+changeTime, func(w planner.Want) bool { return takeFrom(coming, w) }))
	}
	nodes = slices.Clone(nodes)
	slices.SortStableFunc(nodes, func(a, b Node) int { return cmp.Compare(plan.EmptyAt(now, a.Name), plan.EmptyAt(now, b.Name)) })
	// A drain must never be what makes a start late.
	behind := plan.Behind()
	for _, node := range nodes {
		change := Change{Node: node.Name, Layout: node.Layout, At: plan.EmptyAt(now, node.Name)}
		if (node.Fixed || queue.improve(node, &change)) && (!behind || change.At == now) {
			plan.Drain(now, node.Name)
			changes = append(changes, change)
		} else {
			plan.Undrain(node.Name)
		}
	}
	return changes
}

// queue holds the requests that no change has been picked for yet.
type queue struct {
	plan  *planner.Planner
	wants []planner.Want
	// placed counts the nodes that each request has been given.
	placed map[string]int
}

// served is some requests, and the waiting that they would be spared.
type served struct {
	ids  []string
	gain planner.Time
}

// fit offers add each request that would gain by having a node from some time.
func (q *queue) fit(node string, ready planner.Time, add func(planner.Want) bool) (s served) {
	for _, w := range q.wants {
		if w.Start > ready && q.placed[w.ID] < w.Nodes && (node == "" || q.plan.Has(w.Pool, node)) &&
			(w.Nodes == 1 || w.Nodes <= w.Pool.LargestZone()) && (w.End == 0 || ready+w.Length < w.End) && add(w) {
			s.ids, s.gain = append(s.ids, w.ID), s.gain+min(w.Start-ready, longestGain)
		}
	}
	return s
}

func (q *queue) take(s served) {
	for _, id := range s.ids {
		q.placed[id]++
	}
}

func takeFrom(devices map[string]int, w planner.Want) bool {
	fits := devices[w.Pool.Device()] >= w.Units
	if fits {
		devices[w.Pool.Device()] -= w.Units
	}
	return fits
}

// improve fills in a layout that serves the queue much better than the node's own, if there is one.
func (q *queue) improve(node Node, change *Change) bool {
	has := maps.Clone(node.Has)
	asItIs := q.fit(node.Name, change.At, func(w planner.Want) bool { return takeFrom(has, w) })
	cutter := cutter{Layout: node.Layout}
	recut := q.fit(node.Name, change.At+changeTime, cutter.add)
	// The request that has gone longest without a start outweighs any others.
	owed := len(recut.ids) > 0 && !slices.Contains(asItIs.ids, recut.ids[0]) &&
		slices.ContainsFunc(q.wants, func(w planner.Want) bool { return w.ID == recut.ids[0] && w.Start == planner.Never })
	if change.Layout = cutter.finish(); !owed && recut.gain < asItIs.gain+worthwhile || maps.Equal(change.Layout.Devices(), node.Has) {
		q.take(asItIs)
		return false
	}
	q.take(recut)
	return true
}
