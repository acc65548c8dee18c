package disks

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kubectl-gpu/kubectl-gpu/api/hardware"
	"github.com/kubectl-gpu/kubectl-gpu/api/reservation"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
)

// nodeIn returns a usable node in a zone, or "".
func (p *pass) nodeIn(ctx context.Context, zone string) (string, error) {
	var nodes corev1.NodeList
	if err := p.Client.List(ctx, &nodes, client.UnsafeDisableDeepCopy); err != nil {
		return "", fmt.Errorf("listing nodes: %w", err)
	}
	for i := range nodes.Items {
		node := &nodes.Items[i]
		if zone != "" && node.Labels[corev1.LabelTopologyZone] == zone && hardware.Unusable(node) == "" {
			return node.Name, nil
		}
	}
	return "", nil
}

// zoneWanted returns where the disk must go for a waiting request to start, or
// "" if one could start where it is. Nodes that are only down do not move a disk.
func (p *pass) zoneWanted(ctx context.Context) (string, error) {
	if p.disk.Status.Zone == "" || len(p.waiting) == 0 {
		return "", nil
	}
	var nodes corev1.NodeList
	if err := p.Client.List(ctx, &nodes, client.UnsafeDisableDeepCopy); err != nil {
		return "", fmt.Errorf("listing nodes: %w", err)
	}
	wanted := ""
	for _, live := range p.waiting {
		var gpuType v1alpha1.GPUType
		if err := p.Client.Get(ctx, client.ObjectKey{Name: live.Type}, &gpuType); client.IgnoreNotFound(err) != nil {
			return "", fmt.Errorf("reading type %s: %w", live.Type, err)
		}
		zones := zonesFor(live, &gpuType, nodes.Items)
		if slices.Contains(zones, p.disk.Status.Zone) {
			return "", nil
		}
		wanted = cmp.Or(append([]string{wanted}, zones...)...)
	}
	return wanted, nil
}

// zonesFor returns the zones that have nodes for a request, those with most first.
func zonesFor(live *reservation.Live, gpuType *v1alpha1.GPUType, nodes []corev1.Node) []string {
	spec := &gpuType.Spec
	affinity, count := nodeaffinity.GetRequiredNodeAffinity(live.First()), map[string]int{}
	for i := range nodes {
		node := &nodes[i]
		devices := node.Status.Capacity.Name(spec.Resource, "").Value()
		fits := live.Terms.CPUOnly || gpuType.Status.OnDemand != "" || devices >= int64(live.Terms.Count/live.Terms.Members)
		matches, _ := affinity.Match(node) // A selector that cannot be read matches nothing.
		if matches && fits && (live.Terms.Spot || !hardware.IsSpot(node)) && hardware.Serves(spec, node) {
			count[node.Labels[corev1.LabelTopologyZone]]++
		}
	}
	maps.DeleteFunc(count, func(_ string, n int) bool { return n < live.Terms.Members })
	return slices.SortedFunc(maps.Keys(count), func(a, b string) int { return cmp.Or(count[b]-count[a], cmp.Compare(a, b)) })
}
