package engine

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-gpu/kubectl-gpu/api/hardware"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
	"github.com/kubectl-gpu/kubectl-gpu/scheduler/planner"
)

// maxOutages keeps a GPUType small.
const maxOutages = 20

// plannedOutages returns a node's maintenance and its end, soonest first, less those that are over.
func (e *Engine) plannedOutages(node *corev1.Node) (outages []v1alpha1.Outage) {
	for _, window := range hardware.Maintenance(node, &e.policy, func(name string) *v1alpha1.GPUType { return e.types[name] }) {
		if window.End.After(e.now) {
			outages = append(outages, v1alpha1.Outage{Nodes: 1, Reason: "maintenance: " + window.Reason, Start: &window.Start, End: &window.End})
		}
	}
	if end := hardware.EndOf(node); !end.IsZero() {
		outages = append(outages, v1alpha1.Outage{Nodes: 1, Reason: "leaving the cluster", Start: &metav1.Time{Time: end.Truncate(time.Second)}})
	}
	slices.SortFunc(outages, byStart)
	return outages
}

func byStart(a, b v1alpha1.Outage) int {
	seconds := func(t *metav1.Time) int64 { return cmp.Or(t, &metav1.Time{}).Unix() }
	return cmp.Or(cmp.Compare(seconds(a.Start), seconds(b.Start)), cmp.Compare(seconds(a.End), seconds(b.End)), cmp.Compare(a.Reason, b.Reason))
}

func (e *Engine) closedTimes(node *corev1.Node) (windows []planner.Window) {
	for _, outage := range e.plannedOutages(node) {
		window := planner.Window{Start: instant(outage.Start.Time), End: planner.Never}
		if outage.End != nil {
			window.End = instant(outage.End.Time)
		}
		windows = append(windows, window)
	}
	return windows
}

// outagesOf adds the reasons that a node is out now, where users should hear them.
func (e *Engine) outagesOf(node *corev1.Node) []v1alpha1.Outage {
	outages := e.plannedOutages(node)
	var reason string
	switch last := hardware.ReslicingOf(node); {
	case last.Failure != "" && node.Spec.Unschedulable:
		reason = "re-slicing " + node.Name + " failed: " + last.Failure
	case last.UnderWay():
		reason = "being re-sliced"
	case hardware.AwaitsEnd(node, &e.policy):
		reason = "the end of its Capacity Block has not been read from EC2"
	default:
		return outages
	}
	return append(outages, v1alpha1.Outage{Nodes: 1, Reason: reason})
}

// mergeOutages counts together the outages that several nodes share.
func mergeOutages(all []v1alpha1.Outage) (merged []v1alpha1.Outage) {
	slices.SortFunc(all, byStart)
	for _, outage := range all {
		if last := len(merged) - 1; last >= 0 && byStart(merged[last], outage) == 0 {
			merged[last].Nodes++
		} else if len(merged) < maxOutages {
			merged = append(merged, outage)
		}
	}
	return merged
}

// outageBy returns why one of a reservation's nodes closes by some time, or "".
func (e *Engine) outageBy(entry *entry, by planner.Time) string {
	for _, name := range entry.live.Nodes {
		if n := e.nodes[name]; n != nil && n.object != nil {
			if outages := e.plannedOutages(n.object); len(outages) > 0 && instant(outages[0].Start.Time) <= by {
				return "node " + name + " is then out (" + outages[0].Reason + ")"
			}
		}
	}
	return ""
}

// endWithNodes brings a box's end forward if one of its nodes turns out to go
// first, so that its users get their warnings and their grace.
func (e *Engine) endWithNodes(entry *entry) {
	for _, name := range entry.live.Nodes {
		if n := e.nodes[name]; n != nil && n.object != nil && !hardware.EndOf(n.object).IsZero() {
			if last := timeOf(instant(hardware.EndOf(n.object)) - entry.tail()).Truncate(time.Second); last.Before(entry.expires) {
				entry.expires = last
			}
		}
	}
}
