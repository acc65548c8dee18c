package discovery

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-gpu/kubectl-gpu/api/hardware"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
)

// labelPatience is how long a new node gets for a label to name its GPU. After
// that its type is named for the machine, and a name never changes.
const labelPatience = 5 * time.Minute

// discover returns the existing types, in order and brought up to date, and then
// any new ones. It also reports whether a node is being given time for its labels.
func discover(machines map[string]*machine, existing []v1alpha1.GPUType, now time.Time) (types []v1alpha1.GPUType, waiting bool) {
	var offers []offer
	for _, name := range slices.Sorted(maps.Keys(machines)) {
		offers = append(offers, machines[name].offers()...)
	}
	// The largest machine gets the plain name, and slices are named after it.
	slices.SortStableFunc(offers, func(a, b offer) int {
		return cmp.Or(cmp.Compare(a.spec.Class, b.spec.Class), cmp.Compare(b.spec.PerNode, a.spec.PerNode))
	})
	for _, t := range existing {
		types = append(types, *t.DeepCopy())
	}
	described := map[string]bool{}
	for _, o := range offers {
		i := slices.IndexFunc(types, func(t v1alpha1.GPUType) bool {
			return t.Name != v1alpha1.ReaderType && t.Spec.Class == o.spec.Class && t.Spec.Resource == o.spec.Resource && hardware.Serves(&t.Spec, o.node)
		})
		switch {
		case i >= 0:
			merge(&types[i].Spec, &o.spec, !described[types[i].Name])
		case o.model == "" && now.Sub(o.node.CreationTimestamp.Time) < labelPatience:
			waiting = true
			continue
		default:
			i, types = len(types), append(types, v1alpha1.GPUType{ObjectMeta: metav1.ObjectMeta{Name: o.name(types)}, Spec: o.spec})
		}
		described[types[i].Name] = true
	}
	return types, waiting
}

// merge makes a type's shape one that this offer's node can give too. The first
// offer replaces what was stored, so that a shape can also grow.
func merge(into, o *v1alpha1.GPUTypeSpec, first bool) {
	if first {
		into.PerNode, into.CPU, into.Memory, into.Network = o.PerNode, o.CPU, o.Memory, nil
		into.NodeDisk = o.NodeDisk
	}
	least := func(a, b resource.Quantity) resource.Quantity {
		if a.IsZero() || !b.IsZero() && b.Cmp(a) < 0 {
			return b
		}
		return a
	}
	into.PerNode, into.CPU, into.Memory = max(into.PerNode, o.PerNode), least(into.CPU, o.CPU), least(into.Memory, o.Memory)
	into.GPUMemory, into.Architecture = least(into.GPUMemory, o.GPUMemory), cmp.Or(into.Architecture, o.Architecture)
	into.NodeDisk = least(into.NodeDisk, o.NodeDisk)
	// A node whose EFA plugin is not up yet must not take EFA from the whole type.
	for name, quantity := range o.Network {
		if into.Network == nil {
			into.Network = corev1.ResourceList{}
		}
		into.Network[name] = least(into.Network[name], quantity)
	}
}

// name returns the first free name for the offer, plainest first.
func (o *offer) name(types []v1alpha1.GPUType) string {
	instance := strings.Join(wordPattern.FindAllString(strings.ToLower(o.node.Labels[corev1.LabelInstanceTypeStable]), -1), "-")
	base, suffix := cmp.Or(o.model, instance, "gpu"), ""
	if o.profile != "" {
		suffix = "-mig-" + strings.ReplaceAll(strings.ToLower(o.profile), "+", ".")
		if i := slices.IndexFunc(types, func(t v1alpha1.GPUType) bool {
			return t.Spec.Class == v1alpha1.ClassGPU && hardware.Serves(&t.Spec, o.node)
		}); i >= 0 {
			base = types[i].Name
		}
	}
	find := func(name string) int {
		return slices.IndexFunc(types, func(t v1alpha1.GPUType) bool { return t.Name == name+suffix })
	}
	i := find(base)
	if i < 0 {
		return base + suffix
	}
	var candidates []string
	gibibytes := func(spec *v1alpha1.GPUTypeSpec) int64 { return (spec.GPUMemory.Value() + 1<<29) >> 30 }
	if own, other := gibibytes(&o.spec), gibibytes(&types[i].Spec); own > 0 && other > 0 && max(own, other)*4 > min(own, other)*5 {
		candidates = append(candidates, fmt.Sprintf("%s-%dgb", base, own))
	}
	if o.spec.PerNode != types[i].Spec.PerNode {
		candidates = append(candidates, fmt.Sprintf("%s-x%d", base, o.spec.PerNode))
	}
	if instance != "" {
		candidates = append(candidates, base+"-"+instance)
	}
	for n := 2; ; n++ {
		for _, name := range candidates {
			if find(name) < 0 {
				return name + suffix
			}
		}
		candidates = []string{fmt.Sprintf("%s-%d", base, n)}
	}
}

// readerType fits in the headroom of any node, so reading a disk takes no GPU.
func readerType() v1alpha1.GPUType {
	return v1alpha1.GPUType{ObjectMeta: metav1.ObjectMeta{Name: v1alpha1.ReaderType}, Spec: v1alpha1.GPUTypeSpec{
		Class: v1alpha1.ClassCPU, OnGPUNodes: true, PerNode: 1, CPU: resource.MustParse("20m"), Memory: resource.MustParse("160Mi"),
	}}
}
