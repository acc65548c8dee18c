package engine

import (
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-gpu/kubectl-gpu/api/hardware"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
	"github.com/kubectl-gpu/kubectl-gpu/scheduler/slicer"
)

// calm is how long a node must be free of planned outages to be re-sliced on demand.
const calm = 24 * time.Hour

// reslicing is a request to the controller. Its node is in no pool until it is answered.
type reslicing struct {
	v1alpha1.NodeLayout
	// plan names the GPUPlan that carries it.
	plan string
}

func (e *Engine) restoreLayouts() {
	for name, plan := range e.checkpoint.stored {
		for _, layout := range plan.Layouts {
			e.layouts[layout.Node] = reslicing{layout, name}
		}
	}
}

func (e *Engine) layoutsByPlan() map[string][]v1alpha1.NodeLayout {
	byPlan := map[string][]v1alpha1.NodeLayout{}
	for _, name := range slices.Sorted(maps.Keys(e.layouts)) {
		byPlan[e.layouts[name].plan] = append(byPlan[e.layouts[name].plan], e.layouts[name].NodeLayout)
	}
	return byPlan
}

// reslice drains the nodes whose layout should change, and hands those that are empty to the controller.
func (e *Engine) reslice() {
	underWay := e.settleLayouts()
	if !e.policy.MIG.InUse() {
		return
	}
	var nodes []slicer.Node
	for _, name := range slices.Sorted(maps.Keys(e.nodes)) {
		if n := e.nodes[name]; e.mayReslice(n) {
			nodes = append(nodes, slicer.Node{Name: name, Has: hardware.Devices(n.object.Status.Allocatable), Layout: n.slicing.Layout, Fixed: !n.slicing.OnDemand})
		} else {
			e.plan.Undrain(name)
		}
	}
	for _, change := range slicer.Choose(e.plan, e.instant(), nodes, underWay) {
		if plan := e.wholeType(e.nodes[change.Node].object); change.At <= e.instant() && plan != "" {
			e.layouts[change.Node] = reslicing{v1alpha1.NodeLayout{Node: change.Node, Sliced: change.Layout.Sliced(), Asked: *wholeSeconds(e.instant())}, plan}
			e.staleNodes.Insert(change.Node)
			e.plan.Undrain(change.Node)
			clear(e.status.counts)
		}
	}
}

// settleLayouts gives back the nodes that the controller has finished with, or
// never began on, and returns the other changes.
func (e *Engine) settleLayouts() (underWay []slicer.Change) {
	for name, asked := range e.layouts {
		if n := e.nodes[name]; n != nil && n.object != nil {
			last, giveUp := hardware.ReslicingOf(n.object), asked.Asked.Add(2*v1alpha1.LayoutPatience)
			if last.UnderWay() || !last.Asked.Equal(asked.Asked.Time) && e.now.Before(giveUp) {
				if e.recountAt(giveUp); n.slicing != nil {
					layout, _ := n.slicing.Model.Parse(n.slicing.GPUs, asked.Sliced) // It was made for this node.
					underWay = append(underWay, slicer.Change{Node: name, Layout: layout})
				}
				continue
			}
			e.staleNodes.Insert(name)
		}
		delete(e.layouts, name)
		clear(e.status.counts)
		e.checkpoint.stale = true
	}
	return underWay
}

func (e *Engine) mayReslice(n *node) bool {
	if n.object == nil || n.slicing == nil || hardware.Unusable(n.object) != "" || e.layouts[n.object.Name].Node != "" {
		return false
	}
	// A pod that is not ours may never leave.
	for _, requests := range n.strangers {
		if len(hardware.Devices(requests)) > 0 {
			return false
		}
	}
	if !n.slicing.OnDemand {
		return !hardware.HasLayout(n.object, n.slicing.Layout)
	}
	settled := hardware.ReslicingOf(n.object).Ended.Add(e.policy.MIG.Settle.D())
	e.recountAt(settled)
	outages := e.plannedOutages(n.object)
	// With no devices at all, it is its device plugin that the node lacks.
	return !e.now.Before(settled) && len(hardware.Devices(n.object.Status.Allocatable)) > 0 && (len(outages) == 0 || outages[0].Start.After(e.now.Add(calm)))
}

// wholeType returns the type of a node's whole GPUs.
func (e *Engine) wholeType(node *corev1.Node) string {
	for _, name := range slices.Sorted(maps.Keys(e.types)) {
		if e.types[name].Spec.Class == v1alpha1.ClassGPU && e.serves(name, node) {
			return name
		}
	}
	return ""
}
