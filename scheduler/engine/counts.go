package engine

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-gpu/kubectl-gpu/api/hardware"
	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
)

// typeCounts change only when nodes or the policy do, or an outage begins or ends.
type typeCounts struct {
	total, unavailable, spot, maxSize, nodeCount int
	// resliced is set when some of its nodes are sliced on demand.
	resliced bool
	outages  []v1alpha1.Outage
	// nodes are the first few by name.
	nodes []string
}

// recountAt has the figures worked out again at a time, if that is still to come.
func (e *Engine) recountAt(t time.Time) {
	if at := &e.status.recountAt; t.After(e.now) && (at.IsZero() || t.Before(*at)) {
		*at = t
	}
}

func unitsOf(spec *v1alpha1.GPUTypeSpec, resources corev1.ResourceList) int {
	if spec.Class != v1alpha1.ClassCPU {
		return int(resources.Name(spec.Resource, "").Value())
	}
	return min(spec.PerNode, int(min(resources.Cpu().MilliValue()/max(spec.CPU.MilliValue(), 1), resources.Memory().Value()/max(spec.Memory.Value(), 1))))
}

func (e *Engine) count(t *v1alpha1.GPUType) typeCounts {
	var counts typeCounts
	spec, wholeNodes := &t.Spec, map[string]int{}
	anyNode := &pool{constraints: constraints{Type: t.Name, Spot: true, Tolerations: append(hardware.Tolerations(spec), hardware.SpotTolerations()...)}}
	for _, n := range e.nodes {
		if n.object == nil || !e.serves(t.Name, n.object) {
			continue
		}
		total, usable := unitsOf(spec, n.object.Status.Capacity), unitsOf(spec, n.object.Status.Allocatable)
		if spec.Class == v1alpha1.ClassCPU {
			total = usable
		}
		most := min(total, spec.PerNode)
		if n.slicing != nil && n.slicing.OnDemand && (spec.Class == v1alpha1.ClassGPU || n.slicing.Model.Shape(string(spec.Resource)) >= 0) {
			counts.resliced, most = true, spec.PerNode
		}
		if counts.nodeCount++; most == 0 {
			continue
		}
		outages := e.outagesOf(n.object)
		if e.noteOutages(outages) || !e.admits(anyNode, n) {
			usable = 0
		}
		counts.nodes, counts.outages = append(counts.nodes, n.object.Name), append(counts.outages, outages...)
		counts.total, counts.unavailable = counts.total+total, counts.unavailable+max(total-usable, 0)
		if hardware.IsSpot(n.object) {
			counts.spot += usable
		}
		counts.maxSize = max(counts.maxSize, most)
		if spec.Class == v1alpha1.ClassGPU && most == spec.PerNode && wholeNodes[n.zone] < keys.MaxMembers {
			wholeNodes[n.zone]++
			counts.maxSize = max(counts.maxSize, wholeNodes[n.zone]*spec.PerNode)
		}
	}
	grown := min(e.policy.Grow[t.Name], keys.MaxMembers)
	if spec.Class != v1alpha1.ClassGPU {
		grown = min(grown, 1)
	}
	slices.Sort(counts.nodes)
	counts.maxSize, counts.outages = max(counts.maxSize, grown*spec.PerNode), mergeOutages(counts.outages)
	counts.nodes = counts.nodes[:min(len(counts.nodes), v1alpha1.MaxTimelines)]
	return counts
}

// noteOutages asks for a recount as each begins and ends, and reports whether one has begun.
func (e *Engine) noteOutages(outages []v1alpha1.Outage) (begun bool) {
	for _, outage := range outages {
		start := cmp.Or(outage.Start, &metav1.Time{}).Time
		e.recountAt(start)
		e.recountAt(cmp.Or(outage.End, &metav1.Time{}).Time)
		begun = begun || !start.After(e.now)
	}
	return begun
}

// countsOf returns a type's counts, from the last time if nothing has changed.
func (e *Engine) countsOf(t *v1alpha1.GPUType) typeCounts {
	if _, known := e.status.counts[t.Name]; !known {
		e.status.counts[t.Name] = e.count(t)
	}
	return e.status.counts[t.Name]
}

// onDemand says how a type can come to have more, or returns "". It reads on from "it waits for".
func (e *Engine) onDemand(typeName string) string {
	switch t := e.types[typeName]; {
	case t == nil:
	case e.countsOf(t).resliced:
		return "a node to be emptied and re-sliced"
	case e.canGrow(typeName):
		return "the autoscaler to add a node"
	}
	return ""
}
