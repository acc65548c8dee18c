package engine

import (
	"encoding/json"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/labels"
	helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"

	"github.com/kubectl-gpu/kubectl-gpu/api/hardware"
	"github.com/kubectl-gpu/kubectl-gpu/scheduler/planner"
)

// constraints are everything but free GPUs, CPU and memory that decides which
// nodes a request can use. Requests with equal constraints share a pool.
type constraints struct {
	Type         string
	Device       corev1.ResourceName
	NodeSelector map[string]string
	Affinity     *corev1.Affinity
	Tolerations  []corev1.Toleration
	// Volumes holds the node affinity of each bound volume.
	Volumes []*corev1.NodeSelector
	// Other holds requests that the planner does not count, such as EFA devices.
	Other corev1.ResourceList
	Avoid []string
	Spot  bool
}

type pool struct {
	*planner.Pool
	constraints
	key      string
	affinity nodeaffinity.RequiredNodeAffinity
	users    int
}

// usePool returns the pool for c. Each call needs a dropPool.
func (e *Engine) usePool(c constraints) *pool {
	key, _ := json.Marshal(c) // API types always encode.
	p := e.pools[string(key)]
	if p == nil {
		p = &pool{
			Pool: planner.NewPool(string(c.Device)), constraints: c, key: string(key),
			affinity: nodeaffinity.NewRequiredNodeAffinity(c.NodeSelector, c.Affinity),
		}
		e.pools[p.key] = p
		for name, n := range e.nodes {
			if n.object != nil && e.admits(p, n) {
				e.plan.SetMember(p.Pool, name, true)
			}
		}
	}
	p.users++
	return p
}

func (e *Engine) dropPool(p *pool) {
	if p == nil {
		return
	}
	if p.users--; p.users == 0 {
		delete(e.pools, p.key)
	}
}

// serves reports whether node is one of a type's nodes under the policy.
func (e *Engine) serves(typeName string, node *corev1.Node) bool {
	t := e.types[typeName]
	return t != nil && hardware.Serves(&t.Spec, node) && labels.ValidatedSetSelector(e.policy.NodeSelector).Matches(labels.Set(node.Labels))
}

func (e *Engine) admits(p *pool, n *node) bool {
	node := n.object
	if !e.serves(p.Type, node) || hardware.Unusable(node) != "" || slices.Contains(p.Avoid, node.Name) ||
		!p.Spot && hardware.IsSpot(node) || hardware.AwaitsEnd(node, &e.policy) || e.layouts[node.Name].Node != "" {
		return false
	}
	if matches, _ := p.affinity.Match(node); !matches {
		return false
	}
	if _, blocked := helpers.FindMatchingUntoleratedTaint(klog.Background(), node.Spec.Taints, p.Tolerations, func(t *corev1.Taint) bool {
		return t.Effect != corev1.TaintEffectPreferNoSchedule
	}, true); blocked {
		return false
	}
	for _, selector := range p.Volumes {
		if matches, _ := helpers.MatchNodeSelectorTerms(node, selector); !matches {
			return false
		}
	}
	for name, needed := range p.Other {
		if needed.Cmp(n.room[name]) > 0 {
			return false
		}
	}
	return true
}

// constraintsOf fails if one of the reservation's volumes cannot be used yet.
func (e *Engine) constraintsOf(entry *entry) (constraints, error) {
	pod := entry.live.First()
	c := constraints{
		Type: entry.live.Type, Device: entry.device, NodeSelector: pod.Spec.NodeSelector, Affinity: pod.Spec.Affinity,
		Tolerations: pod.Spec.Tolerations, Other: requestsOf(pod), Avoid: slices.Sorted(maps.Keys(entry.avoid)), Spot: entry.live.Terms.Spot,
	}
	maps.DeleteFunc(c.Other, func(name corev1.ResourceName, _ resource.Quantity) bool {
		return name == corev1.ResourceCPU || name == corev1.ResourceMemory || name == entry.device
	})
	var err error
	c.Volumes, err = e.volumeAffinity(entry)
	return c, err
}
