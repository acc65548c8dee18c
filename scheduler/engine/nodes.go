package engine

import (
	"cmp"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/component-helpers/resource"

	"github.com/kubectl-gpu/kubectl-gpu/api/hardware"
	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/scheduler/planner"
)

// node is a node and the pods on it that are not ours. Those have no end time,
// so the plan takes what they hold off the node's capacity.
type node struct {
	// object is nil when the node is not in the cluster.
	object    *corev1.Node
	strangers map[types.UID]corev1.ResourceList
	// room is allocatable less the strangers' requests.
	room   corev1.ResourceList
	zone   string
	closed []planner.Window
	// slicing is nil unless policy has the node re-sliced, and it can be.
	slicing *hardware.Slicing
}

func (e *Engine) node(name string) *node {
	if e.nodes[name] == nil {
		e.nodes[name] = &node{strangers: map[types.UID]corev1.ResourceList{}}
	}
	return e.nodes[name]
}

func (e *Engine) setNode(object *corev1.Node, exists bool) {
	n := e.node(object.Name)
	old := n.object
	if n.object = object; !exists {
		n.object = nil
	}
	// Heartbeats change nothing that the plan reads.
	same := func(key string) bool { return old == nil || old.Annotations[key] == object.Annotations[key] }
	if !same(keys.NodeEnd) {
		for _, entry := range e.entries {
			if entry.live != nil && slices.Contains(entry.live.Nodes, object.Name) {
				e.stale.Insert(entry)
			}
		}
	}
	if old != nil && exists && same(keys.NodeEnd) && same(keys.Reslicing) && maps.Equal(old.Labels, object.Labels) && hardware.Unusable(old) == hardware.Unusable(object) &&
		equality.Semantic.DeepEqual(old.Spec.Taints, object.Spec.Taints) &&
		equality.Semantic.DeepEqual(old.Status.Allocatable, object.Status.Allocatable) &&
		equality.Semantic.DeepEqual(old.Status.Capacity, object.Status.Capacity) {
		return
	}
	switch {
	case !exists:
		e.noteLoss(object, "node "+object.Name+" was removed")
	case old != nil:
		e.noteLoss(old, "node "+object.Name+" is "+cmp.Or(hardware.Unusable(object), "not as it was"))
	}
	e.staleNodes.Insert(object.Name)
	clear(e.status.counts)
	for entry := range e.waiting {
		if _, avoided := entry.avoid[object.Name]; avoided {
			delete(entry.avoid, object.Name)
			e.stale.Insert(entry)
		}
	}
}

func (e *Engine) setStranger(pod *corev1.Pod, present bool) {
	name := pod.Spec.NodeName
	if name == "" || !present && (e.nodes[name] == nil || e.nodes[name].strangers[pod.UID] == nil) {
		return
	}
	n := e.node(name)
	if !present {
		delete(n.strangers, pod.UID)
		e.staleNodes.Insert(name)
		return
	}
	requests := requestsOf(pod)
	if !equality.Semantic.DeepEqual(n.strangers[pod.UID], requests) {
		n.strangers[pod.UID] = requests
		e.staleNodes.Insert(name)
		// The pod is not named: its namespace may be none of the reader's business.
		e.noteLoss(n.object, "a pod that kubectl gpu does not schedule took room on node "+name)
	}
}

// noteLoss keeps the reason to give those of a node's types whose start turns out to be late.
func (e *Engine) noteLoss(node *corev1.Node, reason string) {
	for name := range e.types {
		if node != nil && e.serves(name, node) {
			e.lastLoss[name] = reason
		}
	}
}

func requestsOf(pod *corev1.Pod) corev1.ResourceList {
	return resource.PodRequests(pod, resource.PodResourcesOptions{UseStatusResources: true})
}

// syncNodes tells the planner of the nodes that have changed.
func (e *Engine) syncNodes() {
	for name := range e.staleNodes {
		n := e.nodes[name]
		if n.object == nil || n.object.Labels[corev1.LabelTopologyZone] != n.zone {
			for _, pool := range e.pools {
				e.plan.SetMember(pool.Pool, name, false)
			}
		}
		if n.object == nil {
			if e.plan.RemoveNode(name); len(n.strangers) == 0 {
				delete(e.nodes, name)
			}
			continue
		}
		described := n.describe()
		if described.Closed = e.closedTimes(n.object); len(described.Closed) > 0 && !slices.Equal(described.Closed, n.closed) {
			e.noteLoss(n.object, "node "+name+" has maintenance, or is leaving the cluster")
		}
		n.closed = described.Closed
		e.plan.SetNode(e.instant(), described)
		// The controller reports the nodes that cannot be sliced as policy asks.
		if n.slicing, _ = hardware.SlicingOf(n.object, e.policy.MIG); n.slicing == nil {
			e.plan.Undrain(name)
		}
		for _, pool := range e.pools {
			e.plan.SetMember(pool.Pool, name, e.admits(pool, n))
		}
	}
	clear(e.staleNodes)
}

func (n *node) describe() planner.Node {
	n.zone, n.room = n.object.Labels[corev1.LabelTopologyZone], n.object.Status.Allocatable.DeepCopy()
	for _, requests := range n.strangers {
		for name, quantity := range requests {
			if left, offered := n.room[name]; offered {
				left.Sub(quantity)
				n.room[name] = left
			}
		}
	}
	return planner.Node{
		Name: n.object.Name, Zone: n.zone, Topology: hardware.Topology(n.object),
		CPU: n.room.Cpu().MilliValue(), Memory: n.room.Memory().Value(), Devices: hardware.Devices(n.room),
	}
}
