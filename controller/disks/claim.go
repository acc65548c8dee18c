package disks

import (
	"cmp"
	"context"
	"fmt"
	"time"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/component-helpers/storage/volume"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/reservation"
)

// adminPause is how often a disk that waits for an admin is looked at.
const adminPause = 15 * time.Second

// waitForAdmin says why the disk cannot be made, which is no fault of this pass.
func (p *pass) waitForAdmin(format string, args ...any) error {
	p.disk.Status.Message = "cannot be made: " + fmt.Sprintf(format, args...)
	p.lookAgain(adminPause)
	return nil
}

func isBound(claim *corev1.PersistentVolumeClaim) bool {
	return claim != nil && claim.DeletionTimestamp == nil && claim.Status.Phase == corev1.ClaimBound
}

func (p *pass) hasVolume() bool { return isBound(p.claim) }

// pendingBase returns the snapshot that a claim's volume has yet to be made from, or "".
func pendingBase(claim *corev1.PersistentVolumeClaim) string {
	if claim.Spec.DataSource == nil || claim.Status.Phase == corev1.ClaimBound {
		return ""
	}
	return claim.Spec.DataSource.Name
}

// fallBackOnSnapshot archives a disk whose claim someone else has deleted, so that
// an empty one is never put in its place.
func (p *pass) fallBackOnSnapshot(ctx context.Context) error {
	status, newest := &p.disk.Status, p.newestSnapshot()
	if p.claim != nil || status.Base != "" || status.Operation != nil || newest == nil {
		return nil
	}
	ctrl.LoggerFrom(ctx).Info("A disk's claim is gone, so it falls back on a snapshot", "snapshot", newest.Name)
	status.Base, status.HasData, status.Archived = newest.Name, true, true
	return p.save(ctx)
}

// ensureClaim makes the claim if there is none. With the usual binding mode its
// volume comes later, where the first box lands.
func (p *pass) ensureClaim(ctx context.Context) error {
	status := &p.disk.Status
	if p.claim != nil {
		if status.BaseZone != "" && p.claim.Annotations[volume.AnnSelectedNode] != "" && p.claim.Status.Phase != corev1.ClaimBound {
			status.Message = "is moving to zone " + status.BaseZone + ": making the new volume"
		}
		return nil
	}
	if status.Operation != nil || status.Message != "" || p.disk.Spec.Deleted || status.Archived && len(p.waiting) == 0 {
		return nil
	}
	size := *cmp.Or(p.disk.Spec.Size, p.policy.Size)
	if status.Base == "" {
		return p.createClaim(ctx, size)
	}
	least, ready, err := p.readBase(ctx)
	if !ready {
		return err
	}
	if p.disk.Spec.Size == nil || size.Cmp(least) < 0 {
		size = cmp.Or(least, size)
	}
	return p.createClaim(ctx, size)
}

func (p *pass) createClaim(ctx context.Context, size resource.Quantity) error {
	status := &p.disk.Status
	var classes storagev1.StorageClassList
	if err := p.Client.List(ctx, &classes); err != nil {
		return fmt.Errorf("listing storage classes: %w", err)
	}
	class, err := reservation.StorageClass(p.policy, classes.Items)
	if err != nil {
		return p.waitForAdmin("%v", err)
	}
	node, err := p.nodeIn(ctx, status.BaseZone)
	if err != nil {
		return err
	}
	// The claim is made with its backup up to date, since a patch could get in the scheduler's way.
	sizeBefore, wasArchived := status.Size, status.Archived
	status.Size, status.Archived = size, false
	meta, err := p.newMeta(p.disk.Name)
	if err != nil {
		return err
	}
	claim := &corev1.PersistentVolumeClaim{ObjectMeta: meta, Spec: corev1.PersistentVolumeClaimSpec{
		StorageClassName: &class.Name,
		Resources:        corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: size}},
		// This is what has Kubernetes itself allow one holder at a time.
		AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOncePod},
	}}
	if status.Base != "" {
		claim.Spec.DataSource = &corev1.TypedLocalObjectReference{APIGroup: new(snapshotv1.GroupName), Kind: "VolumeSnapshot", Name: status.Base}
	}
	if node != "" {
		// Naming a node has the volume made now, in that node's zone.
		claim.Annotations[volume.AnnSelectedNode] = node
	}
	err = p.Client.Create(ctx, claim)
	if apierrors.IsForbidden(err) || apierrors.IsInvalid(err) {
		status.Size, status.Archived = sizeBefore, wasArchived
		return p.waitForAdmin("%v", err)
	}
	if err != nil {
		return fmt.Errorf("making claim %s: %w", claim.Name, err)
	}
	p.claim = claim
	return nil
}

// readBase returns the size of the snapshot that the claim is to be made from.
func (p *pass) readBase(ctx context.Context) (size resource.Quantity, ready bool, err error) {
	status, base := &p.disk.Status, &snapshotv1.VolumeSnapshot{}
	err = p.API.Get(ctx, client.ObjectKey{Namespace: p.disk.Namespace, Name: status.Base}, base)
	switch {
	case isUnavailable(err):
		return size, false, p.waitForAdmin("there is no snapshot %s", status.Base)
	case err != nil:
		return size, false, fmt.Errorf("reading snapshot %s: %w", status.Base, err)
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

// grow asks for the size in the spec.
func (p *pass) grow(ctx context.Context) error {
	size := p.disk.Spec.Size
	if size == nil || p.disk.Spec.Deleted || p.disk.Status.Operation != nil || p.claim == nil || p.claim.DeletionTimestamp != nil {
		return nil
	}
	if size.Cmp(*p.claim.Spec.Resources.Requests.Storage()) <= 0 {
		return nil
	}
	if !p.hasVolume() {
		return p.remakeClaim(ctx, *size)
	}
	grown := p.claim.DeepCopy()
	grown.Spec.Resources.Requests[corev1.ResourceStorage] = *size
	err := p.Client.Patch(ctx, grown, client.MergeFrom(p.claim))
	if apierrors.IsForbidden(err) || apierrors.IsInvalid(err) {
		p.disk.Status.Warning = reservation.CannotResize + err.Error()
		return nil
	}
	if err != nil {
		return fmt.Errorf("growing claim %s: %w", grown.Name, err)
	}
	p.claim = grown
	return nil
}

// remakeClaim deletes a claim that has no volume, because it cannot be resized and holds nothing.
func (p *pass) remakeClaim(ctx context.Context, size resource.Quantity) error {
	if p.claim.Annotations[volume.AnnSelectedNode] != "" || p.claim.Spec.VolumeName != "" {
		return nil // Its volume is on the way, and can be grown then.
	}
	status := &p.disk.Status
	status.Size, status.Base = size, cmp.Or(status.Base, pendingBase(p.claim))
	// The claim may be all that carries the backup, so the resize is not done until there is another.
	status.Message = "is growing"
	if err := p.save(ctx); err != nil {
		return err
	}
	return p.deleteClaim(ctx, "it has no volume, and is too small")
}

// deleteClaim fails if the claim has changed since it was read, for it may have got a volume since.
func (p *pass) deleteClaim(ctx context.Context, why string) error {
	ctrl.LoggerFrom(ctx).Info("Deleting a disk's claim", "volume", p.claim.Spec.VolumeName, "why", why)
	unchanged := client.Preconditions{UID: &p.claim.UID, ResourceVersion: &p.claim.ResourceVersion}
	if err := p.Client.Delete(ctx, p.claim, unchanged); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("deleting claim %s: %w", p.claim.Name, err)
	}
	return nil
}
