package planner

import (
	"fmt"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
)

const t0 = 1000 * Hour

type fixture struct {
	*Planner
	t   *testing.T
	gpu *Pool
}

func newFixture(t *testing.T, nodes ...Node) *fixture {
	t.Helper()
	f := &fixture{New(Options{Slack: Hour, SlackPercent: 25}), t, NewPool("gpu")}
	for _, node := range nodes {
		f.SetNode(t0, node)
		f.SetMember(f.gpu, node.Name, true)
	}
	return f
}

func eightGPUNodes(count int) []Node {
	nodes := make([]Node, count)
	for i := range nodes {
		nodes[i] = Node{Name: fmt.Sprint("n", i), Devices: map[string]int{"gpu": 8}}
	}
	return nodes
}

func (f *fixture) request(id string, gpus int, length Time) Request {
	return Request{ID: id, Pool: f.gpu, Nodes: max(gpus/8, 1), Units: min(gpus, 8), Length: length}
}

func (f *fixture) submit(now Time, r Request) Booking {
	f.t.Helper()
	if !f.Submit(now, r, 0) {
		f.t.Fatalf("%s was refused", r.ID)
	}
	f.Advance(now)
	booking, _ := f.Lookup(r.ID)
	return booking
}

func (f *fixture) wantStart(id string, want Time) {
	f.t.Helper()
	if got, _ := f.Lookup(id); got.Start != want {
		f.t.Errorf("%s starts %d minutes in, want %d", id, (got.Start-t0)/Minute, (want-t0)/Minute)
	}
}

func TestSmallRequestsShareANode(t *testing.T) {
	f := newFixture(t, eightGPUNodes(4)...)
	for i := range 4 {
		if got := f.submit(t0, f.request(fmt.Sprint(i), 1, Time(i+1)*Hour)); got.Start != t0 || got.Nodes[0] != "n0" {
			t.Errorf("request %d got %+v, want n0 now", i, got)
		}
	}
}

func TestScatteredGPUsDoNotMakeANode(t *testing.T) {
	f := newFixture(t, eightGPUNodes(4)...)
	for i := range 4 {
		f.submit(t0, f.request(fmt.Sprint(i), 6, Time(i+2)*Hour))
	}
	if free := f.Free(f.request("", 1, 0)); free != 8 {
		t.Errorf("%d GPUs are free, want 8", free)
	}
	if got, want := f.Windows(t0, f.request("", 8, Minute), 24*Hour), []Window{{t0 + 2*Hour, Never}}; !slices.Equal(got, want) {
		t.Errorf("windows are %v, want %v", got, want)
	}
}

func TestPromiseIsTheWaitPlusSlack(t *testing.T) {
	f := newFixture(t, eightGPUNodes(1)...)
	f.submit(t0, f.request("first", 8, 4*Hour))
	want := Booking{ID: "second", Start: t0 + 4*Hour, End: t0 + 5*Hour, Nodes: []string{"n0"}, Promise: t0 + 6*Hour}
	if diff := cmp.Diff(want, f.submit(t0, f.request("second", 8, Hour))); diff != "" {
		t.Error(diff)
	}
	f.Release("first")
	if started := f.Advance(t0 + Hour); len(started) != 1 || started[0].ID != "second" {
		t.Errorf("an early release started %v", started)
	}
}

func TestCuttingInStopsAtThePromise(t *testing.T) {
	for length, wantStart := range map[Time]Time{6 * Hour: t0, 6*Hour + Second: t0 + 5*Hour} {
		f := newFixture(t, eightGPUNodes(2)...)
		f.submit(t0, f.request("running", 8, 4*Hour))
		f.submit(t0, f.request("gang", 16, Hour))
		if got, want := f.Windows(t0, f.request("", 1, Minute), 24*Hour)[0], (Window{t0, t0 + 6*Hour}); got != want {
			t.Errorf("the first window is %v, want %v", got, want)
		}
		f.submit(t0, f.request("small", 1, length))
		f.wantStart("small", wantStart)
	}
}

func TestExtensionStopsAtThePromise(t *testing.T) {
	f := newFixture(t, eightGPUNodes(1)...)
	f.submit(t0, f.request("running", 8, 4*Hour))
	f.submit(t0, f.request("waiting", 8, Hour))
	if got := f.LongestEnd(t0, "running", t0+48*Hour, 1<<30); got != t0+6*Hour {
		t.Errorf("the longest end is %d minutes in, want 360", (got-t0)/Minute)
	}
	if f.Extend(t0, "running", t0+6*Hour+Second) || !f.Extend(t0, "running", t0+6*Hour) {
		t.Error("Extend disagrees with LongestEnd")
	}
	f.wantStart("waiting", t0+6*Hour)
}

func TestBookingKeepsItsTime(t *testing.T) {
	f := newFixture(t, eightGPUNodes(1)...)
	booked := f.request("booked", 8, 4*Hour)
	booked.At = t0 + 10*Hour
	f.submit(t0, booked)
	f.submit(t0, f.request("long", 1, 11*Hour))
	for f.Improve(t0) {
	}
	f.wantStart("booked", t0+10*Hour)
	f.wantStart("long", t0+14*Hour)

	clash := f.request("clash", 8, Hour)
	clash.At = t0 + 11*Hour
	if f.Submit(t0, clash, 0) {
		t.Fatal("a taken window was booked")
	}
	if got := f.Nearest(t0, clash); got != t0+9*Hour {
		t.Errorf("the nearest window is %d minutes in, want 540", (got-t0)/Minute)
	}
}

func TestFixedEndShortensALateStart(t *testing.T) {
	f := newFixture(t, eightGPUNodes(1)...)
	f.submit(t0, f.request("running", 8, 4*Hour))
	for end, wantStart := range map[Time]Time{t0 + 5*Hour: t0 + 4*Hour, t0 + 3*Hour: Never} {
		r := f.request(fmt.Sprint(end), 1, Minute)
		r.End = end
		if got := f.submit(t0, r); got.Start != wantStart || got.Start < Never && (got.End != end || got.Promise >= end) {
			t.Errorf("ending at %d: got %+v", end, got)
		}
	}
}

func TestGangStaysInOneZoneAndClose(t *testing.T) {
	node := func(name, zone string, topology ...string) Node {
		return Node{Name: name, Zone: zone, Topology: topology, Devices: map[string]int{"gpu": 8}}
	}
	nodes := []Node{
		node("a1", "a", "x", "x1"), node("a2", "a", "y", "y1"), node("a3", "a", "x", "x2"), node("a4", "a", "y", "y2"),
		node("a5", "a", "y", "y1"), node("b1", "b"), node("b2", "b"),
	}
	for gpus, want := range map[int][]string{16: {"a2", "a5"}, 24: {"a2", "a5", "a4"}, 32: {"a2", "a5", "a4", "a1"}, 48: nil} {
		f := newFixture(t, nodes...)
		if got := f.submit(t0, f.request("gang", gpus, Hour)).Nodes; !slices.Equal(got, want) {
			t.Errorf("%d GPUs took %v, want %v", gpus, got, want)
		}
	}
}

func TestMixedNodeTakesSmallBoxesAndNoGang(t *testing.T) {
	mixed := Node{Name: "z-mixed", Devices: map[string]int{"gpu": 6, "slice": 4}}
	f := newFixture(t, append(eightGPUNodes(1), mixed)...)
	if got := f.submit(t0, f.request("gang", 16, Hour)); got.Start != Never || got.Promise != 0 {
		t.Errorf("the gang got %+v, want no start and no promise", got)
	}
	if got := f.submit(t0, f.request("six", 6, Hour)); got.Nodes[0] != mixed.Name {
		t.Errorf("six GPUs went to %v, and broke the whole node", got.Nodes)
	}
}

func TestLostNodeDelaysInPromiseOrder(t *testing.T) {
	f := newFixture(t, eightGPUNodes(2)...)
	for _, id := range []string{"run0", "run1", "first", "second", "third"} {
		f.submit(t0, f.request(id, 8, 8*Hour))
	}
	f.SetMember(f.gpu, "n0", false)
	f.Advance(t0)
	f.wantStart("first", t0+8*Hour)
	f.wantStart("second", t0+16*Hour)
	f.wantStart("third", t0+24*Hour)

	f.SetMember(f.gpu, "n0", true)
	for f.Improve(t0) {
	}
	f.wantStart("second", t0+8*Hour)
	f.wantStart("third", t0+16*Hour)
}

func TestOverstayShiftsTheQueueAndGivesNoGPUTwice(t *testing.T) {
	f := newFixture(t, eightGPUNodes(1)...)
	for _, id := range []string{"slow", "next", "last"} {
		f.submit(t0, f.request(id, 8, 8*Hour))
	}
	if started := f.Advance(t0 + 8*Hour); len(started) > 0 {
		t.Fatalf("%v started on GPUs that are still held", started)
	}
	f.wantStart("next", t0+8*Hour+overstayStep)
	f.wantStart("last", t0+16*Hour+overstayStep)
}

func TestCPUAndMemoryLimitANode(t *testing.T) {
	f := newFixture(t, Node{Name: "n", CPU: 8000, Memory: 80, Devices: map[string]int{"gpu": 8}})
	for i, want := range []Time{t0, t0 + Hour} {
		r := f.request(fmt.Sprint(i), 1, Hour)
		r.CPU, r.Memory = 1000, 50
		f.submit(t0, r)
		f.wantStart(r.ID, want)
	}
}
