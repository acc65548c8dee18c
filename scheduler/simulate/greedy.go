package simulate

import "slices"

// greedy starts whatever fits, oldest first, on the fullest node that fits. It
// is how bin-packing schedulers behave.
type greedy struct {
	cluster Cluster
	free    []int
	waiting []waiting
	held    map[int]held
}

type waiting struct{ row, gpus int }

type held struct {
	nodes []int
	each  int
}

func newGreedy(cluster Cluster) *greedy {
	return &greedy{cluster: cluster, free: slices.Repeat([]int{cluster.GPUsPerNode}, cluster.Nodes), held: map[int]held{}}
}

func (g *greedy) release(row int) {
	for _, node := range g.held[row].nodes {
		g.free[node] += g.held[row].each
	}
	delete(g.held, row)
}

func (g *greedy) submit(_ int64, row, gpus int, _ int64) {
	g.waiting = append(g.waiting, waiting{row, gpus})
}

func (g *greedy) advance(now int64, start func(int, Start)) int64 {
	// Once one size does not fit, no larger one does.
	tooLarge := g.cluster.Nodes*g.cluster.GPUsPerNode + 1
	g.waiting = slices.DeleteFunc(g.waiting, func(w waiting) bool {
		if w.gpus >= tooLarge {
			return false
		}
		count, each := g.cluster.shape(w.gpus)
		nodes := g.fullest(count, each)
		if nodes == nil {
			tooLarge = w.gpus
			return false
		}
		for _, node := range nodes {
			g.free[node] -= each
		}
		g.held[w.row] = held{nodes, each}
		start(w.row, Start{At: now, Promised: never, Nodes: nodes})
		return true
	})
	return never
}

func (g *greedy) fullest(count, each int) []int {
	var nodes []int
	for node, free := range g.free {
		switch {
		case free < each:
		case len(nodes) < count:
			nodes = append(nodes, node)
		case free < g.free[nodes[0]]:
			nodes[0] = node
		}
	}
	if len(nodes) < count {
		return nil
	}
	return nodes
}
