// Package mig knows how NVIDIA GPUs can be cut into MIG slices.
package mig

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
)

// Resource names under the device plugin's mixed strategy.
const (
	WholeResource  = "nvidia.com/gpu"
	ResourcePrefix = "nvidia.com/mig-"
)

// shape is a kind of slice. Every model here has the same ones, on 8 memory slices.
type shape struct {
	memory int
	// starts are the memory slices at which it can begin.
	starts []int
}

// shapes are smallest first. Those with media engines are never cut by us.
var shapes = [...]shape{
	{1, []int{0, 1, 2, 3, 4, 5, 6}}, // 1g
	{2, []int{0, 2, 4, 6}},          // 1g with twice the memory
	{2, []int{0, 2, 4}},             // 2g
	{4, []int{0, 4}},                // 3g
	{4, []int{0}},                   // 4g
	{8, []int{0}},                   // 7g
}

// Model holds a GPU's name for each shape.
type Model [len(shapes)]string

var (
	a100Small = Model{"1g.5gb", "1g.10gb", "2g.10gb", "3g.20gb", "4g.20gb", "7g.40gb"}
	// The A100 with 80 GB has the same profiles as the H100.
	h100 = Model{"1g.10gb", "1g.20gb", "2g.20gb", "3g.40gb", "4g.40gb", "7g.80gb"}
	h200 = Model{"1g.18gb", "1g.35gb", "2g.35gb", "3g.71gb", "4g.71gb", "7g.141gb"}
	b200 = Model{"1g.23gb", "1g.45gb", "2g.45gb", "3g.90gb", "4g.90gb", "7g.180gb"}
)

// ModelOf returns the model with a product label, or nil if its geometry is not known.
func ModelOf(product string) *Model {
	has := func(word string) bool { return slices.Contains(strings.Split(product, "-"), word) }
	switch {
	case has("A100") && has("40GB"):
		return &a100Small
	case has("A100") && has("80GB"), has("H100") && !has("NVL") && (has("80GB") || has("PCIe")):
		return &h100
	case has("H200"):
		return &h200
	case has("B200"):
		return &b200
	}
	return nil
}

// Cut is how many slices of each shape one GPU has.
type Cut [len(shapes)]int

// Legal reports whether the slices can all be placed on one GPU.
func (c Cut) Legal() bool { return legalCuts()[c] }

var legalCuts = sync.OnceValue(func() map[Cut]bool {
	legal := map[Cut]bool{}
	// grow tries every slice that could come next, from one memory slice on.
	var grow func(c Cut, from int)
	grow = func(c Cut, from int) {
		legal[c] = true
		for i, s := range shapes {
			for _, start := range s.starts {
				if start >= from {
					grow(c.With(i), start+s.memory)
				}
			}
		}
	}
	grow(Cut{}, 0)
	return legal
})

// With returns the cut with one more slice.
func (c Cut) With(shape int) Cut {
	c[shape]++
	return c
}

// Most returns how many slices of one shape a GPU can have.
func Most(shape int) int { return len(shapes[shape].starts) }

// Shape returns the shape of a profile or of its resource, or -1. "1g" means the
// smallest with that compute share.
func (m *Model) Shape(profile string) int {
	profile = strings.TrimPrefix(strings.ToLower(strings.TrimSpace(profile)), ResourcePrefix)
	return slices.IndexFunc(m[:], func(name string) bool { return name == profile || strings.HasPrefix(name, profile+".") })
}

// Layout is a node's GPUs.
type Layout struct {
	Model *Model
	GPUs  int
	// Cuts are of the last GPUs. The others are whole.
	Cuts []Cut
}

// Parse reads the slices of each GPU that is cut, and refuses what the node could not have.
func (m *Model) Parse(gpus int, sliced []map[string]int) (Layout, error) {
	layout := Layout{Model: m, GPUs: gpus, Cuts: make([]Cut, len(sliced))}
	if len(sliced) > gpus {
		return layout, fmt.Errorf("it cuts %d GPUs, and the node has %d", len(sliced), gpus)
	}
	for i, counts := range sliced {
		for _, profile := range slices.Sorted(maps.Keys(counts)) {
			shape, count := m.Shape(profile), counts[profile]
			if shape < 0 {
				return layout, fmt.Errorf("this GPU has no profile %q; it has %s", profile, strings.Join(m[:], ", "))
			}
			if count < 0 || count > Most(shape) {
				return layout, fmt.Errorf("one GPU holds 0 to %d of %s", Most(shape), m[shape])
			}
			layout.Cuts[i][shape] += count
		}
		if layout.Cuts[i] == (Cut{}) || !layout.Cuts[i].Legal() {
			return layout, fmt.Errorf("entry %d is empty, or does not fit on one GPU", i+1)
		}
	}
	return layout, nil
}

// Sliced returns the layout in the form that Parse reads.
func (l Layout) Sliced() []map[string]int {
	var sliced []map[string]int
	for _, cut := range l.Cuts {
		counts := map[string]int{}
		for shape, count := range cut {
			if count > 0 {
				counts[l.Model[shape]] = count
			}
		}
		sliced = append(sliced, counts)
	}
	return sliced
}

// Devices returns what the device plugin advertises for the layout.
func (l Layout) Devices() map[string]int {
	devices := map[string]int{}
	if whole := l.GPUs - len(l.Cuts); whole > 0 {
		devices[WholeResource] = whole
	}
	for _, counts := range l.Sliced() {
		for profile, count := range counts {
			devices[ResourcePrefix+profile] += count
		}
	}
	return devices
}

// Name is the layout's name in mig-manager's configuration.
func (l Layout) Name() string {
	return keys.PrivatePrefix + keys.Hash(fmt.Sprint(l.GPUs, l.Sliced()))[:12]
}
