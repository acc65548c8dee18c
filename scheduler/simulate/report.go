package simulate

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/kubectl-gpu/kubectl-gpu/scheduler/planner"
)

// MaxNodes is the largest cluster that can be simulated.
const MaxNodes = 20_000

// Report compares the planner with greedy best-fit on one trace.
type Report struct {
	Jobs    int     `json:"jobs"`
	Nodes   int     `json:"nodes"`
	Planner Outcome `json:"planner"`
	Greedy  Outcome `json:"greedy"`
	// Schedule holds the planner's start of each job, in the order of the input.
	Schedule []Start `json:"-"`
}

// Outcome is how one policy served a trace.
type Outcome struct {
	// Waits has a row for each size class, then one for all jobs.
	Waits []Waits `json:"waits"`
	// Utilisation is the share of GPU time in use, from the first arrival to the last.
	Utilisation    float64 `json:"utilisation"`
	PromisesMissed int     `json:"promisesMissed"`
}

// Waits sums up the waits of one size class.
type Waits struct {
	// Size is a number of GPUs, MultiNode or All.
	Size           string  `json:"size"`
	Jobs           int     `json:"jobs"`
	MeanSeconds    float64 `json:"meanSeconds"`
	P95Seconds     int64   `json:"p95Seconds"`
	LongestSeconds int64   `json:"longestSeconds"`
}

// Size classes that are not one number of GPUs.
const (
	MultiNode = "multi-node"
	All       = "all"
)

// Run replays jobs, which may be in any order, under both policies.
func Run(jobs []Job, cluster Cluster, options planner.Options) (*Report, error) {
	order := make([]int, len(jobs))
	for row, job := range jobs {
		order[row] = row
		if job.GPUs > cluster.GPUsPerNode && job.GPUs%cluster.GPUsPerNode != 0 {
			return nil, fmt.Errorf("row %d asks for %d GPUs, which is not a whole number of nodes of %d", row, job.GPUs, cluster.GPUsPerNode)
		}
		if nodes, _ := cluster.shape(job.GPUs); nodes > cluster.Nodes {
			return nil, fmt.Errorf("row %d asks for %d GPUs, which needs at least %d nodes", row, job.GPUs, nodes)
		}
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(jobs[a].Submit, jobs[b].Submit) })
	sorted := make([]Job, len(jobs))
	for i, row := range order {
		sorted[i] = jobs[row]
	}
	starts := replay(sorted, newPlanned(cluster, options))
	report := &Report{
		Jobs:     len(jobs),
		Nodes:    cluster.Nodes,
		Planner:  outcome(sorted, starts, cluster),
		Greedy:   outcome(sorted, replay(sorted, newGreedy(cluster)), cluster),
		Schedule: make([]Start, len(jobs)),
	}
	for i, row := range order {
		report.Schedule[row] = starts[i]
	}
	return report, nil
}

func outcome(jobs []Job, starts []Start, cluster Cluster) Outcome {
	var o Outcome
	if len(jobs) == 0 {
		return o
	}
	first, last := jobs[0].Submit, jobs[len(jobs)-1].Submit
	if last == first {
		for i, job := range jobs {
			last = max(last, starts[i].At+job.ran())
		}
	}
	multiNode, all := cluster.GPUsPerNode+1, cluster.GPUsPerNode+2
	waits := make([][]int64, all+1)
	var busy float64
	for i, job := range jobs {
		start := starts[i]
		for _, class := range []int{min(job.GPUs, multiNode), all} {
			waits[class] = append(waits[class], start.At-job.Submit)
		}
		busy += float64(job.GPUs) * float64(max(min(start.At+job.ran(), last)-start.At, 0))
		if start.At > start.Promised {
			o.PromisesMissed++
		}
	}
	o.Utilisation = busy / (float64(max(last-first, 1)) * float64(cluster.Nodes*cluster.GPUsPerNode))
	names := map[int]string{multiNode: MultiNode, all: All}
	for class, waits := range waits {
		if len(waits) > 0 {
			o.Waits = append(o.Waits, summarise(cmp.Or(names[class], fmt.Sprint(class)), waits))
		}
	}
	return o
}

func summarise(size string, waits []int64) Waits {
	slices.Sort(waits)
	var total float64
	for _, wait := range waits {
		total += float64(wait)
	}
	n := len(waits)
	return Waits{Size: size, Jobs: n, MeanSeconds: total / float64(n), P95Seconds: waits[(n*95+99)/100-1], LongestSeconds: waits[n-1]}
}
