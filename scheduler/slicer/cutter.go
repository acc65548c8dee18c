package slicer

import (
	"slices"

	"github.com/kubectl-gpu/kubectl-gpu/api/mig"
	"github.com/kubectl-gpu/kubectl-gpu/scheduler/planner"
)

// cutter builds a layout one request at a time.
type cutter struct {
	mig.Layout
	// whole counts the GPUs that must stay so, and shapes holds each slice that is wanted.
	whole  int
	shapes []int
}

// add makes room for a request, if the node has it.
func (c *cutter) add(w planner.Want) bool {
	if w.Pool.Device() == mig.WholeResource {
		fits := c.whole+len(c.Cuts)+w.Units <= c.GPUs
		if fits {
			c.whole += w.Units
		}
		return fits
	}
	shape := c.Model.Shape(w.Pool.Device())
	return shape >= 0 && c.cut(slices.Repeat([]int{shape}, w.Units))
}

// cut adds all of some slices, or none.
func (c *cutter) cut(more []int) bool {
	shapes := slices.Concat(c.shapes, more)
	cuts := pack(shapes)
	if c.whole+len(cuts) > c.GPUs {
		return false
	}
	c.shapes, c.Cuts = shapes, cuts
	return true
}

// pack puts slices on few GPUs: the largest first, each on the first that has room.
func pack(shapes []int) (cuts []mig.Cut) {
	for _, shape := range slices.Backward(slices.Sorted(slices.Values(shapes))) {
		i := slices.IndexFunc(cuts, func(c mig.Cut) bool { return c.With(shape).Legal() })
		if i < 0 {
			i, cuts = len(cuts), append(cuts, mig.Cut{})
		}
		cuts[i][shape]++
	}
	return cuts
}

// finish returns the layout with spare slices added. Every change costs a drain,
// and requests for slices seldom come alone.
func (c *cutter) finish() mig.Layout {
	wanted := c.shapes
	for range spare - 1 {
		for _, shape := range wanted {
			c.cut([]int{shape})
		}
	}
	// What is left of a GPU that is cut would otherwise be of no use to anyone.
	for i := range c.Cuts {
		for _, profile := range []string{"3g", "2g", "1g", "1g", "1g"} {
			if more := c.Cuts[i].With(c.Model.Shape(profile)); more.Legal() {
				c.Cuts[i] = more
			}
		}
	}
	return c.Layout
}
