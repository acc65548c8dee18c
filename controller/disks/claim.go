package disks

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"strings"
	"time"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/component-helpers/storage/volume"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/reservation"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
)

// adminPause is how often a disk that waits for an admin is looked at.
const adminPause = 15 * time.Second

// waitForAdmin says why the disk cannot be made, which is no fault of this pass.
func (p *pass) waitForAdmin(format string, args ...any) error {
	p.disk.Status.Message = "cannot be made: " + fmt.Sprintf(format, args...)
	p.lookAgain(adminPause)
	return nil
}

func (p *pass) hasVolume() bool {
	return p.claim != nil && p.claim.DeletionTimestamp == nil && p.claim.Status.Phase == corev1.ClaimBound
}

func (p *pass) readVolume(ctx context.Context) error {
	status := &p.disk.Status
	if !p.hasVolume() {
		status.Zone = ""
		return nil
	}
	status.HasData, status.Archived, status.Size = true, false, *p.claim.Status.Capacity.Storage()
	if status.Zone != "" {
		return nil
	}
	var pv corev1.PersistentVolume
	if err := p.API.Get(ctx, client.ObjectKey{Name: p.claim.Spec.VolumeName}, &pv); err != nil || pv.Spec.NodeAffinity == nil || pv.Spec.NodeAffinity.Required == nil {
		return err
	}
	// Each driver has its own key for the zone.
	for _, term := range pv.Spec.NodeAffinity.Required.NodeSelectorTerms {
		for _, rule := range term.MatchExpressions {
			if strings.HasSuffix(rule.Key, "/zone") && len(rule.Values) == 1 && len(pv.Spec.NodeAffinity.Required.NodeSelectorTerms) == 1 {
				status.Zone = rule.Values[0]
			}
		}
	}
	return nil
}

// copySource gives a new clone or import the snapshot that it is made from.
func (p *pass) copySource(ctx context.Context) error {
	source, status := p.disk.Spec.Source, &p.disk.Status
	if source == nil || status.HasData || p.claim != nil {
		return nil
	}
	claim, base := cmp.Or(source.Claim, source.Disk), source.Snapshot
	if claim != "" && p.snapshots.find(p.snapshotName("source")) == nil {
		var original v1alpha1.Disk
		var pvc corev1.PersistentVolumeClaim
		key := client.ObjectKey{Namespace: p.disk.Namespace, Name: claim}
		if err := cmp.Or(client.IgnoreNotFound(p.API.Get(ctx, key, &pvc)), client.IgnoreNotFound(p.API.Get(ctx, key, &original))); err != nil {
			return err
		}
		switch {
		case source.Disk != "" && original.Spec.Owner != p.disk.Spec.Owner:
			return p.waitForAdmin("the disk that it copies is no longer its owner's")
		case source.Disk != "" && pvc.Name != "" && !reservation.IsOfDisk(&pvc, source.Disk):
			return p.waitForAdmin("the disk that it copies %s", reservation.ForeignClaim)
		case original.Status.Operation != nil:
			status.Message = "waits for the disk that it copies"
			p.lookAgain(time.Second)
			return nil
		case pvc.Status.Phase == corev1.ClaimBound:
		case original.Name == "":
			return p.waitForAdmin("there is no bound claim %s", claim)
		case original.Status.Base == "":
			status.HasData = true // The original has never been used, so this begins empty too.
			return p.save(ctx)
		default:
			claim, base = "", original.Status.Base
		}
	}
	if p.snapshots.unavailable {
		return p.waitForAdmin(noSnapshotAPI)
	}
	if claim != "" {
		// The snapshot is this disk's own, so the original's retention cannot touch it.
		s, err := p.take(ctx, claim, "source", "copied")
		if err != nil {
			return err
		}
		base = s.Name
	}
	status.Base, status.HasData = base, true
	return p.save(ctx)
}

// ensureClaim makes the claim if there is none. With the usual binding mode its
// volume comes later, where the first box lands.
func (p *pass) ensureClaim(ctx context.Context) error {
	status := &p.disk.Status
	if p.claim != nil {
		return p.keepIdentity(ctx)
	}
	if latest := p.snapshots.latest(); status.Base == "" && latest != nil && status.Operation == nil {
		// The claim was deleted by someone else. Never put an empty disk in its place.
		status.Base, status.HasData, status.Archived = latest.Name, true, true
	}
	if status.Operation != nil || status.Message != "" || p.disk.Spec.Deleted || status.Archived && len(p.waiting) == 0 {
		return nil
	}
	claim := &corev1.PersistentVolumeClaim{ObjectMeta: p.identity(p.disk.Name)}
	size := *cmp.Or(p.disk.Spec.Size, p.policy.Size)
	if status.Base != "" {
		least, ready, err := p.readBase(ctx)
		if !ready {
			return err
		}
		if p.disk.Spec.Size == nil || size.Cmp(least) < 0 {
			size = cmp.Or(least, size)
		}
		claim.Spec.DataSource = &corev1.TypedLocalObjectReference{APIGroup: new(snapshotv1.GroupName), Kind: "VolumeSnapshot", Name: status.Base}
	}
	var classes storagev1.StorageClassList
	if err := p.Client.List(ctx, &classes); err != nil {
		return err
	}
	class, err := reservation.StorageClass(p.policy, classes.Items)
	if err != nil {
		return p.waitForAdmin("%v", err)
	}
	if status.BaseZone != "" {
		// Naming a node has the volume made now, in that node's zone.
		if node, err := p.nodeIn(ctx, status.BaseZone); err != nil {
			return err
		} else if node != "" {
			claim.Annotations[volume.AnnSelectedNode] = node
		}
	}
	claim.Spec.StorageClassName, claim.Spec.Resources.Requests = &class.Name, corev1.ResourceList{corev1.ResourceStorage: size}
	// This is what has Kubernetes itself allow one holder at a time.
	claim.Spec.AccessModes = []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOncePod}
	if err := p.Client.Create(ctx, claim); apierrors.IsForbidden(err) || apierrors.IsInvalid(err) {
		return p.waitForAdmin("%v", err)
	} else if err != nil {
		return err
	}
	p.claim, status.Size, status.Archived = claim, size, false
	return nil
}

// readBase returns the size of the snapshot that the claim is to be made from.
func (p *pass) readBase(ctx context.Context) (size resource.Quantity, ready bool, err error) {
	status, base := &p.disk.Status, &snapshotv1.VolumeSnapshot{}
	switch err := p.API.Get(ctx, client.ObjectKey{Namespace: p.disk.Namespace, Name: status.Base}, base); {
	case isUnavailable(err):
		return size, false, p.waitForAdmin("there is no snapshot %s", status.Base)
	case err != nil:
		return size, false, err
	case !p.mayStartFrom(base):
		return size, false, p.waitForAdmin("the snapshot %s was not made by kubectl gpu", status.Base)
	case !isReady(base):
		status.Message = "is being copied: taking the snapshot"
		if fault := p.faultOf(base); fault != "" {
			status.Message = "cannot be made: " + fault
		}
		p.follow(base)
	case base.Status.RestoreSize != nil:
		return *base.Status.RestoreSize, true, nil
	}
	return size, isReady(base), nil
}

// mayStartFrom reports whether a snapshot is some disk's own, or the one that an admin imported.
func (p *pass) mayStartFrom(snapshot *snapshotv1.VolumeSnapshot) bool {
	if source := p.disk.Spec.Source; source != nil && source.Snapshot == snapshot.Name {
		return true
	}
	id := snapshot.Labels[keys.DiskID]
	return id != "" && reservation.IsOfDisk(snapshot, id)
}

func (p *pass) keepIdentity(ctx context.Context) error {
	if p.claim.Annotations[volume.AnnSelectedNode] != "" && p.disk.Status.BaseZone != "" && p.claim.Status.Phase != corev1.ClaimBound {
		p.disk.Status.Message = "is moving to zone " + p.disk.Status.BaseZone + ": making the new volume"
	}
	changed := p.claim.DeepCopy()
	if changed.Annotations == nil {
		changed.Annotations = map[string]string{}
	}
	if maps.Copy(changed.Annotations, p.identity("").Annotations); maps.Equal(changed.Annotations, p.claim.Annotations) {
		return nil
	}
	return client.IgnoreNotFound(p.Client.Patch(ctx, changed, client.MergeFrom(p.claim)))
}

// grow asks for the size in the spec.
func (p *pass) grow(ctx context.Context) error {
	size := p.disk.Spec.Size
	if size == nil || p.disk.Spec.Deleted || p.claim == nil || p.claim.DeletionTimestamp != nil || p.disk.Status.Operation != nil || size.Cmp(*p.claim.Spec.Resources.Requests.Storage()) <= 0 {
		return nil
	}
	if !p.hasVolume() {
		// A claim with no volume cannot be resized, and holds nothing.
		if p.claim.Annotations[volume.AnnSelectedNode] != "" || p.claim.Spec.VolumeName != "" {
			return nil
		}
		p.disk.Status.Size = *size
		return client.IgnoreNotFound(p.Client.Delete(ctx, p.claim, client.Preconditions{ResourceVersion: &p.claim.ResourceVersion}))
	}
	grown := p.claim.DeepCopy()
	grown.Spec.Resources.Requests[corev1.ResourceStorage] = *size
	err := p.Client.Patch(ctx, grown, client.MergeFrom(p.claim))
	if apierrors.IsForbidden(err) || apierrors.IsInvalid(err) {
		p.disk.Status.Warning = reservation.CannotResize + err.Error()
		return nil
	}
	return err
}
