package slicer

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	"github.com/kubectl-gpu/kubectl-gpu/api/mig"
	"github.com/kubectl-gpu/kubectl-gpu/scheduler/planner"
)

var b200 = mig.ModelOf("NVIDIA-B200")

const t0 = 1000 * planner.Hour

type job struct {
	submit, requested, actual planner.Time
	device                    string
	units                     int
}

// mix returns two weeks of requests that would keep 60% of the GPUs busy. Each
// day has its own share of requests for slices, from least to most.
func mix(seed uint64, nodes int, least, most float64) (jobs []job) {
	random := rand.New(rand.NewPCG(seed, 0))
	for day := range planner.Time(14) {
		share := least + random.Float64()*(most-least)
		// A slice averages 0.29 GPUs, a whole request 2.9, and each runs for 2.44 hours.
		perHour := 0.6 * 8 * float64(nodes) / (2.44 * (0.29*share + 2.9*(1-share)))
		for hour := random.ExpFloat64() / perHour; hour < 24; hour += random.ExpFloat64() / perHour {
			j := job{submit: t0 + day*24*planner.Hour + planner.Time(hour*3600)*planner.Second, requested: planner.Hour << random.IntN(4)}
			j.actual = planner.Time(float64(j.requested) * (0.3 + 0.7*random.Float64()))
			j.device, j.units = mig.WholeResource, []int{1, 1, 1, 1, 2, 2, 2, 3, 4, 4, 8, 8}[random.IntN(12)]
			if random.Float64() < share {
				j.device, j.units = mig.ResourcePrefix+[]string{"1g.23gb", "1g.23gb", "2g.45gb", "3g.90gb"}[random.IntN(4)], 1
			}
			jobs = append(jobs, j)
		}
	}
	return jobs
}

// fleet plays the scheduler, the controller and mig-manager.
type fleet struct {
	testing.TB
	plan     *planner.Planner
	pools    map[string]*planner.Pool
	nodes    []Node
	underWay []Change
	settled  map[string]planner.Time
	changes  int
}

// newFleet has some nodes with six whole GPUs and two cut into 2 x 1g, 2g and 3g.
func newFleet(t testing.TB, nodes, split int) *fleet {
	f := &fleet{TB: t, plan: planner.New(planner.Options{Slack: planner.Hour, SlackPercent: 25}), settled: map[string]planner.Time{}}
	f.pools = map[string]*planner.Pool{mig.WholeResource: planner.NewPool(mig.WholeResource)}
	for _, profile := range b200 {
		f.pools[mig.ResourcePrefix+profile] = planner.NewPool(mig.ResourcePrefix + profile)
	}
	for i := range nodes {
		layout := mig.Layout{Model: b200, GPUs: 8}
		if f.nodes = append(f.nodes, Node{Name: fmt.Sprint("n", i), Layout: layout}); i < split {
			layout.Cuts = []mig.Cut{{2, 0, 1, 1}, {2, 0, 1, 1}}
		}
		f.set(t0, f.nodes[i].Name, layout.Devices())
	}
	return f
}

// set gives a node its devices, or with none takes it out.
func (f *fleet) set(now planner.Time, name string, devices map[string]int) {
	f.nodes[slices.IndexFunc(f.nodes, func(n Node) bool { return n.Name == name })].Has = devices
	f.plan.Undrain(name)
	f.plan.SetNode(now, planner.Node{Name: name, Devices: devices})
	for _, device := range slices.Sorted(maps.Keys(f.pools)) {
		f.plan.SetMember(f.pools[device], name, devices != nil)
	}
}

func (f *fleet) reslice(now planner.Time, busy map[string]int) {
	ready := slices.DeleteFunc(slices.Clone(f.nodes), func(n Node) bool { return n.Has == nil || f.settled[n.Name] > now })
	for _, change := range Choose(f.plan, now, ready, f.underWay) {
		if change.At > now {
			continue
		}
		if _, err := b200.Parse(8, change.Layout.Sliced()); err != nil || busy[change.Node] > 0 {
			f.Fatalf("%s runs %d, and was given %v: %v", change.Node, busy[change.Node], change.Layout.Sliced(), err)
		}
		f.set(now, change.Node, nil)
		change.At += changeTime
		f.underWay, f.settled[change.Node] = append(f.underWay, change), change.At+30*planner.Minute
		f.changes++
	}
}

// replay returns the mean wait in minutes. It fails if a promise is missed or a request never starts.
func (f *fleet) replay(jobs []job, onDemand bool) float64 {
	type run struct {
		planner.Booking
		leaves planner.Time
	}
	var running []run
	var waited planner.Time
	busy := map[string]int{}
	for now, next, started := t0, 0, 0; started < len(jobs); now += planner.Minute {
		if now > jobs[len(jobs)-1].submit+2000*planner.Hour {
			f.Fatalf("%d requests never started", len(jobs)-started)
		}
		running = slices.DeleteFunc(running, func(r run) bool {
			if r.leaves <= now {
				f.plan.Release(r.ID)
				busy[r.Nodes[0]]--
			}
			return r.leaves <= now
		})
		for len(f.underWay) > 0 && f.underWay[0].At <= now {
			f.set(now, f.underWay[0].Node, f.underWay[0].Layout.Devices())
			f.underWay = f.underWay[1:]
		}
		for ; next < len(jobs) && jobs[next].submit <= now; next++ {
			j := jobs[next]
			f.plan.Submit(now, planner.Request{ID: strconv.Itoa(next), Pool: f.pools[j.device], Nodes: 1, Units: j.units, Length: j.requested}, 0)
		}
		f.plan.Improve(now)
		for _, b := range f.plan.Advance(now) {
			row, _ := strconv.Atoi(b.ID)
			if now > b.Promise {
				f.Fatalf("request %d started %d ms after its promise", row, now-b.Promise)
			}
			running, waited = append(running, run{b, now + jobs[row].actual}), waited+now-jobs[row].submit
			busy[b.Nodes[0]]++
			started++
		}
		if onDemand {
			f.reslice(now, busy)
		}
	}
	return float64(waited) / float64(len(jobs)) / float64(planner.Minute)
}

func TestOnDemandKeepsPromisesAndStartsEveryone(t *testing.T) {
	for seed := range uint64(6) {
		nodes := 1 + int(seed)
		f := newFleet(t, nodes, 0)
		if f.replay(mix(seed, nodes, 0.1, 0.8), true); f.changes == 0 {
			t.Errorf("seed %d: slices started with no change of layout", seed)
		}
	}
}

// BenchmarkWaits prints mean waits in minutes: on demand, with a quarter of the
// nodes split 6 + 2, and with the number of such nodes that turns out best.
func BenchmarkWaits(b *testing.B) {
	for _, nodes := range []int{4, 8} {
		for _, share := range [][2]float64{{0.1, 0.8}, {0.25, 0.25}, {0.45, 0.45}} {
			mean := func(split int) (wait float64) {
				const seeds = 10
				for seed := range uint64(seeds) {
					wait += newFleet(b, nodes, split).replay(mix(100+seed, nodes, share[0], share[1]), split == 0) / seeds
				}
				return wait
			}
			onDemand, quarter := mean(0), mean(nodes/4)
			best := min(quarter, mean(nodes/4+1), mean(nodes/4+2))
			fmt.Printf("%d nodes, share of slices %v: on demand %.1f; a quarter split %.1f, ratio %.2f; the best split %.1f, ratio %.2f\n",
				nodes, share, onDemand, quarter, onDemand/quarter, best, onDemand/best)
		}
	}
}
