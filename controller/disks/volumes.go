package disks

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kubectl-gpu/kubectl-gpu/api/reservation"
)

// readVolume puts the size and zone of the volume in the status.
func (p *pass) readVolume(ctx context.Context) error {
	status := &p.disk.Status
	if !p.hasVolume() {
		status.Zone = ""
		if p.claim != nil && p.claim.DeletionTimestamp == nil {
			status.Archived, status.Size = false, *p.claim.Spec.Resources.Requests.Storage()
		}
		return nil
	}
	status.HasData, status.Archived, status.Size = true, false, *p.claim.Status.Capacity.Storage()
	if status.Zone != "" {
		return nil
	}
	pv, err := p.getVolume(ctx)
	if err != nil {
		return err
	}
	status.Zone = zoneOf(pv)
	return nil
}

func (p *pass) getVolume(ctx context.Context) (*corev1.PersistentVolume, error) {
	pv := &corev1.PersistentVolume{}
	if err := p.API.Get(ctx, client.ObjectKey{Name: p.claim.Spec.VolumeName}, pv); err != nil {
		return nil, fmt.Errorf("reading volume %s: %w", p.claim.Spec.VolumeName, err)
	}
	return pv, nil
}

// zoneOf returns "" for a volume that is not tied to one zone.
func zoneOf(pv *corev1.PersistentVolume) string {
	affinity := pv.Spec.NodeAffinity
	if affinity == nil || affinity.Required == nil || len(affinity.Required.NodeSelectorTerms) != 1 {
		return ""
	}
	for _, rule := range affinity.Required.NodeSelectorTerms[0].MatchExpressions {
		// Each driver has its own key for the zone.
		if strings.HasSuffix(rule.Key, "/zone") && len(rule.Values) == 1 {
			return rule.Values[0]
		}
	}
	return ""
}

// setVolumeAside keeps the volume from going with its claim.
func (p *pass) setVolumeAside(ctx context.Context) error {
	pv, err := p.getVolume(ctx)
	if err != nil {
		return err
	}
	if pv.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimDelete {
		return nil
	}
	status := &p.disk.Status
	if !slices.Contains(status.OldVolumes, pv.Name) {
		status.OldVolumes = append(status.OldVolumes, pv.Name)
	}
	if err := p.save(ctx); err != nil {
		return err
	}
	return p.setReclaimPolicy(ctx, pv.Name, corev1.PersistentVolumeReclaimRetain)
}

func (p *pass) setReclaimPolicy(ctx context.Context, name string, policy corev1.PersistentVolumeReclaimPolicy) error {
	pv := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: name}}
	patch := fmt.Appendf(nil, `{"spec": {"persistentVolumeReclaimPolicy": %q}}`, policy)
	if err := p.Client.Patch(ctx, pv, client.RawPatch(types.MergePatchType, patch)); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("setting the reclaim policy of volume %s to %s: %w", name, policy, err)
	}
	return nil
}

// releaseOldVolumes lets the volumes that were set aside go, once a box has run
// on the new one. An archived disk is meant to be its snapshot alone.
func (p *pass) releaseOldVolumes(ctx context.Context) error {
	status := &p.disk.Status
	mounted := p.hasVolume() && p.holder != nil && reservation.HasRun(p.holder.First())
	archived := status.Archived && isReady(p.snapshots.find(status.Base))
	if status.Operation != nil || !mounted && !archived {
		return nil
	}
	if mounted && !p.holder.Terms.Reader {
		status.Base, status.BaseZone = "", ""
	}
	return p.dropOldVolumes(ctx)
}

func (p *pass) dropOldVolumes(ctx context.Context) error {
	for _, name := range p.disk.Status.OldVolumes {
		ctrl.LoggerFrom(ctx).Info("Releasing a disk's old volume", "volume", name)
		if err := p.setReclaimPolicy(ctx, name, corev1.PersistentVolumeReclaimDelete); err != nil {
			return err
		}
	}
	p.disk.Status.OldVolumes = nil
	return nil
}
