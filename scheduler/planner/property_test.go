package planner

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

// world drives a planner as the scheduler would, and keeps its own account of
// what is running and what was promised.
type world struct {
	t       *rapid.T
	plan    *Planner
	pools   map[string]*Pool
	now     Time
	nodes   []Node
	down    map[string]bool
	count   int
	waiting map[string]Request
	running map[string]*run
	promise map[string]Time
	// excused requests were waiting when capacity was lost.
	excused map[string]bool
}

type run struct {
	Request
	nodes       []string
	end, leaves Time
}

func newWorld(t *rapid.T) *world {
	w := &world{
		t: t, now: t0, down: map[string]bool{}, waiting: map[string]Request{}, running: map[string]*run{},
		promise: map[string]Time{}, excused: map[string]bool{},
	}
	for i := range rapid.IntRange(2, 6).Draw(t, "nodes") {
		node := Node{Name: fmt.Sprint("n", i), Zone: "a", CPU: 8, Memory: 8, Devices: map[string]int{"gpu": 8}}
		if i > 1 && rapid.Bool().Draw(t, "other zone") {
			node.Zone = "b"
		}
		w.nodes = append(w.nodes, node)
	}
	if start := t0 + w.length("closes", 48*Hour); rapid.Bool().Draw(t, "maintenance") {
		w.nodes[0].Closed = []Window{{start, start + w.length("closed for", 6*Hour)}}
	}
	w.nodes = append(w.nodes, Node{Name: "mixed", Zone: "a", CPU: 8, Memory: 8, Devices: map[string]int{"gpu": 6, "slice": 2}})
	w.boot()
	return w
}

func (w *world) boot() {
	w.plan = New(Options{Slack: Hour, SlackPercent: 25, Margin: Minute})
	w.pools = map[string]*Pool{"gpu": NewPool("gpu"), "slice": NewPool("slice")}
	for _, node := range w.nodes {
		w.plan.SetNode(w.now, node)
		w.setUp(node.Name, !w.down[node.Name])
	}
}

func (w *world) setUp(name string, up bool) {
	w.down[name] = !up
	for _, device := range []string{"gpu", "slice"} {
		w.plan.SetMember(w.pools[device], name, up)
	}
}

func (w *world) length(label string, most Time) Time {
	return Time(rapid.Int64Range(1, int64(most/Minute)).Draw(w.t, label)) * Minute
}

func (w *world) pick(ids []string) string {
	if len(ids) == 0 {
		w.t.Skip("there is nothing to pick")
	}
	return rapid.SampledFrom(ids).Draw(w.t, "id")
}

func (w *world) arrive(*rapid.T) {
	w.count++
	gpus := rapid.SampledFrom([]int{1, 1, 2, 3, 4, 8, 16}).Draw(w.t, "gpus")
	units := min(gpus, 8)
	r := Request{ID: fmt.Sprintf("r%03d", w.count), Pool: w.pools["gpu"], Nodes: gpus / units, Units: units, CPU: int64(units), Memory: int64(units), Length: w.length("length", 12*Hour)}
	switch kind := rapid.IntRange(0, 9).Draw(w.t, "kind"); {
	case kind == 0:
		r.At = w.now + w.length("at", 24*Hour)
	case kind == 1 && gpus <= 2:
		r.Pool = w.pools["slice"]
	case kind == 2 || kind == 3:
		r.Limits = []Limit{{"quota", 16, int64(gpus)}, {"disk", 1, 1}}[:kind-1]
	}
	// What availability would have told this person.
	expected := Never
	shortest := r
	shortest.Length = Minute
	for _, window := range slices.Backward(w.plan.Windows(w.now, shortest, 12*Hour)) {
		if window.End-window.Start >= r.Length {
			expected = window.Start
		}
	}
	if !w.plan.Submit(w.now, r, 0) {
		return
	}
	w.waiting[r.ID] = r
	if got, _ := w.plan.Lookup(r.ID); r.At == 0 && r.Limits == nil && got.Start > expected {
		w.t.Fatalf("availability said %d, but %s is booked for %d", expected, r.ID, got.Start)
	}
}

func (w *world) cancel(*rapid.T) {
	id := w.pick(slices.Sorted(maps.Keys(w.waiting)))
	w.plan.Release(id)
	delete(w.waiting, id)
}

func (w *world) extend(*rapid.T) {
	r := w.running[w.pick(slices.Sorted(maps.Keys(w.running)))]
	end := w.plan.LongestEnd(w.now, r.ID, r.end+w.length("more", 8*Hour), 1<<40)
	if end < r.end || !w.plan.Extend(w.now, r.ID, end) {
		w.t.Fatalf("%s was offered %d, and then refused it", r.ID, end)
	}
	r.end, r.leaves = end, end
}

func (w *world) flipNode(*rapid.T) {
	name := rapid.SampledFrom(w.nodes).Draw(w.t, "node").Name
	if w.setUp(name, w.down[name]); w.down[name] {
		for id := range w.waiting {
			w.excused[id] = true
		}
	}
}

// restart builds a new planner from what the pods and the checkpoint would hold.
func (w *world) restart(*rapid.T) {
	old := w.plan
	w.boot()
	for _, id := range slices.Sorted(maps.Keys(w.running)) {
		r := w.running[id]
		r.Pool = w.pools[r.Pool.device]
		w.plan.Hold(w.now, r.Request, r.nodes, r.end)
	}
	for _, id := range slices.Sorted(maps.Keys(w.waiting)) {
		r := w.waiting[id]
		r.Pool = w.pools[r.Pool.device]
		w.waiting[id] = r
		booking, _ := old.Lookup(id)
		w.plan.Restore(w.now, r, booking)
	}
}

func (w *world) runUntil(end Time) {
	for w.now < end {
		next := min(end, w.plan.Next())
		for _, r := range w.running {
			next = min(next, r.leaves)
		}
		if next == Never {
			return
		}
		w.now = next
		for _, id := range slices.Sorted(maps.Keys(w.running)) {
			if w.running[id].leaves <= w.now {
				w.plan.Release(id)
				delete(w.running, id)
			}
		}
		w.check(nil)
	}
}

func (w *world) check(*rapid.T) {
	w.plan.Improve(w.now)
	for _, b := range w.plan.Advance(w.now) {
		r := w.waiting[b.ID]
		zones := map[string]bool{}
		for _, node := range w.nodes {
			if slices.Contains(b.Nodes, node.Name) && !w.down[node.Name] {
				zones[node.Zone] = true
			}
		}
		if len(slices.Compact(slices.Sorted(slices.Values(b.Nodes)))) != r.Nodes || len(zones) != 1 || w.now < r.At || b.End != w.now+r.Length {
			w.t.Fatalf("at %d, %+v started as %+v", w.now, r, b)
		}
		w.checkPromise(b)
		delete(w.waiting, b.ID)
		w.running[b.ID] = &run{r, b.Nodes, b.End, min(b.End, w.now+w.length("leaves after", 24*Hour))}
	}
	held := slices.Collect(maps.Values(w.running))
	starts := map[*run]Time{}
	for id, r := range w.waiting {
		b, _ := w.plan.Lookup(id)
		if w.checkPromise(b); b.Start < Never {
			held = append(held, &run{Request: r, nodes: b.Nodes, end: b.End})
			starts[held[len(held)-1]] = b.Start
		}
	}
	for _, closed := range w.nodes[0].Closed {
		for _, r := range held {
			if slices.Contains(r.nodes, w.nodes[0].Name) && max(starts[r], w.now) < closed.End && r.end > closed.Start {
				w.t.Fatalf("%s runs into maintenance", r.ID)
			}
		}
	}
	// Use can only rise when something starts, so those are the times to look at.
	for _, at := range append(slices.Collect(maps.Values(starts)), w.now) {
		shares := map[string]int64{}
		for _, r := range held {
			for _, limit := range r.Limits {
				if starts[r] <= at && at < r.end {
					if shares[limit.Name] += limit.Share; shares[limit.Name] > limit.Capacity {
						w.t.Fatalf("the %s is oversubscribed at %d", limit.Name, at)
					}
				}
			}
		}
		for _, node := range w.nodes {
			used, cpu := map[string]int{}, int64(0)
			for _, r := range held {
				if starts[r] <= at && at < r.end && slices.Contains(r.nodes, node.Name) {
					used[r.Pool.device] += r.Units
					cpu += r.CPU
				}
			}
			if used["gpu"] > node.Devices["gpu"] || used["slice"] > node.Devices["slice"] || cpu > node.CPU {
				w.t.Fatalf("node %s is oversubscribed at %d: %v", node.Name, at, used)
			}
		}
	}
}

func (w *world) checkPromise(b Booking) {
	if first := w.promise[b.ID]; first != 0 && first != b.Promise {
		w.t.Fatalf("the promise to %s changed from %d to %d", b.ID, first, b.Promise)
	}
	if w.promise[b.ID] = b.Promise; b.Promise > 0 && b.Start > b.Promise && !w.excused[b.ID] {
		w.t.Fatalf("%s was promised %d and is planned for %d", b.ID, b.Promise, b.Start)
	}
}

func TestRandomHistoriesKeepEveryRule(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld(t)
		for range 3 {
			t.Repeat(map[string]func(*rapid.T){
				"": w.check, "arrive": w.arrive, "arrive again": w.arrive, "and again": w.arrive, "once more": w.arrive,
				"cancel": w.cancel, "extend": w.extend, "flip node": w.flipNode, "restart": w.restart,
				"wait": func(*rapid.T) { w.runUntil(w.now + w.length("wait", 3*Hour)) },
			})
		}
		for _, node := range w.nodes {
			w.setUp(node.Name, true)
		}
		w.check(t)
		if w.runUntil(Never); len(w.waiting) > 0 {
			t.Fatalf("these never started: %v", slices.Sorted(maps.Keys(w.waiting)))
		}
	})
}
