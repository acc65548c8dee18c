// Package simulate replays a trace of requests through the planner, and through
// greedy best-fit for comparison.
package simulate

import (
	"container/heap"
	"fmt"
	"strconv"

	"github.com/kubectl-gpu/kubectl-gpu/scheduler/planner"
)

// Job is one row of a trace. Times are in seconds.
type Job struct {
	Submit    int64
	GPUs      int
	Requested int64
	// Actual is how long the job really ran. A policy learns it only when the job ends.
	Actual int64
}

// Cluster is the machines that a trace is replayed on.
type Cluster struct {
	Nodes, GPUsPerNode int
}

// shape returns how many nodes a job takes, and the GPUs on each.
func (c Cluster) shape(gpus int) (nodes, each int) {
	return (gpus + c.GPUsPerNode - 1) / c.GPUsPerNode, min(gpus, c.GPUsPerNode)
}

// Start is when and where a job ran.
type Start struct {
	At int64
	// Promised is the start that the job was promised. Greedy promises nothing.
	Promised int64
	Nodes    []int
}

// policy is a scheduler under test. It is never shown Job.Actual.
type policy interface {
	release(row int)
	submit(now int64, row, gpus int, requested int64)
	// advance calls start for each job that starts at now, and returns the next
	// time at which it wants to be called.
	advance(now int64, start func(row int, s Start)) int64
}

const never = int64(planner.Never)

// replay returns the start of each job. Jobs must be in order of submission.
func replay(jobs []Job, p policy) []Start {
	starts := make([]Start, len(jobs))
	var ends endHeap
	next, wake := 0, never
	for next < len(jobs) || len(ends) > 0 || wake < never {
		now := wake
		if next < len(jobs) {
			now = min(now, jobs[next].Submit)
		}
		if len(ends) > 0 {
			now = min(now, ends[0].at)
		}
		for len(ends) > 0 && ends[0].at == now {
			p.release(ends[0].row)
			heap.Pop(&ends)
		}
		for ; next < len(jobs) && jobs[next].Submit == now; next++ {
			p.submit(now, next, jobs[next].GPUs, jobs[next].Requested)
		}
		wake = p.advance(now, func(row int, s Start) {
			starts[row] = s
			heap.Push(&ends, end{now + jobs[row].ran(), row})
		})
	}
	return starts
}

// ran is how long the job holds its GPUs: a box ends at its time.
func (j Job) ran() int64 { return min(j.Actual, j.Requested) }

type end struct {
	at  int64
	row int
}

type endHeap []end

func (h endHeap) Len() int { return len(h) }
func (h endHeap) Less(i, j int) bool {
	return h[i].at < h[j].at || h[i].at == h[j].at && h[i].row < h[j].row
}
func (h endHeap) Swap(i, j int) { h[i], h[j] = h[j], h[i] }
func (h *endHeap) Push(x any)   { e, _ := x.(end); *h = append(*h, e) }
func (h *endHeap) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}

// planned drives the planner as the scheduler does.
type planned struct {
	cluster Cluster
	plan    *planner.Planner
	pool    *planner.Pool
}

func newPlanned(cluster Cluster, options planner.Options) *planned {
	p := &planned{cluster, planner.New(options), planner.NewPool("gpu")}
	for i := range cluster.Nodes {
		name := fmt.Sprintf("%06d", i)
		p.plan.SetNode(instant(0), planner.Node{Name: name, Devices: map[string]int{"gpu": cluster.GPUsPerNode}})
		p.plan.SetMember(p.pool, name, true)
	}
	return p
}

// The planner's instants are above zero, so a trace begins one second in.
func instant(seconds int64) planner.Time { return planner.Time(seconds+1) * planner.Second }
func seconds(t planner.Time) int64       { return int64((t+planner.Second-1)/planner.Second) - 1 }

func (p *planned) release(row int) { p.plan.Release(strconv.Itoa(row)) }

func (p *planned) submit(now int64, row, gpus int, requested int64) {
	nodes, each := p.cluster.shape(gpus)
	p.plan.Submit(instant(now), planner.Request{
		ID: strconv.Itoa(row), Pool: p.pool, Nodes: nodes, Units: each, Length: planner.Time(requested) * planner.Second,
	}, 0)
}

func (p *planned) advance(now int64, start func(int, Start)) int64 {
	p.plan.Improve(instant(now))
	for _, b := range p.plan.Advance(instant(now)) {
		s := Start{At: now, Promised: seconds(b.Promise)}
		for _, name := range b.Nodes {
			node, _ := strconv.Atoi(name)
			s.Nodes = append(s.Nodes, node)
		}
		row, _ := strconv.Atoi(b.ID)
		start(row, s)
	}
	if next := p.plan.Next(); next < planner.Never {
		return seconds(next)
	}
	return never
}
