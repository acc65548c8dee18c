package disks

import (
	"context"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/reservation"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
)

// sourceOccasion names the snapshot that a clone or import takes of what it copies.
const sourceOccasion = "source"

// copySource gives a new clone or import the snapshot that it is made from.
func (p *pass) copySource(ctx context.Context) error {
	source := p.disk.Spec.Source
	if source == nil || p.disk.Status.HasData || p.claim != nil {
		return nil
	}
	taken := p.snapshots.find(p.snapshotName(sourceOccasion))
	switch {
	case taken != nil:
		return p.startFrom(ctx, taken.Name)
	case source.Disk != "":
		return p.copyDisk(ctx, source.Disk)
	case source.Claim != "":
		return p.importClaim(ctx, source.Claim)
	case p.snapshots.unavailable:
		return p.waitForAdmin(noSnapshotAPI)
	}
	return p.startFrom(ctx, source.Snapshot)
}

func (p *pass) importClaim(ctx context.Context, name string) error {
	claim, err := p.readOtherClaim(ctx, name)
	if err != nil {
		return err
	}
	if !isBound(claim) {
		return p.waitForAdmin("there is no bound claim %s", name)
	}
	return p.copyClaim(ctx, name)
}

// copyDisk finds where another disk's files are. A clone begins empty only when
// the original is known to be empty. In any doubt it waits.
func (p *pass) copyDisk(ctx context.Context, id string) error {
	var original v1alpha1.Disk
	if err := p.API.Get(ctx, client.ObjectKey{Namespace: p.disk.Namespace, Name: id}, &original); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("reading disk %s: %w", id, err)
	}
	claim, err := p.readOtherClaim(ctx, id)
	if err != nil {
		return err
	}
	if original.Name == "" {
		return p.awaitMissingOriginal(ctx, id, claim)
	}
	switch {
	case original.Spec.Owner != p.disk.Spec.Owner:
		return p.waitForAdmin("the disk that it copies is no longer its owner's")
	case claim != nil && !reservation.IsOfDisk(claim, id):
		return p.waitForAdmin("the disk that it copies %s", reservation.ForeignClaim)
	case original.Status.Operation != nil, claim != nil && claim.Annotations[keys.Owner] != p.disk.Spec.Owner:
		return p.waitForOriginal()
	case isBound(claim):
		return p.copyClaim(ctx, id)
	case isBlank(claim):
		return p.startFrom(ctx, "")
	case original.Status.Base != "" && (claim == nil || claim.DeletionTimestamp == nil):
		return p.startFrom(ctx, original.Status.Base)
	case strings.HasPrefix(original.Status.Message, "cannot"):
		return p.waitForAdmin("the disk that it copies %s", original.Status.Message)
	case original.Spec.Deleted && claim == nil && (original.Spec.Source == nil || original.Status.HasData):
		return p.waitForAdmin("the disk that it copies is deleted")
	}
	return p.waitForOriginal()
}

// awaitMissingOriginal waits for a Disk that is about to be made again from its storage.
func (p *pass) awaitMissingOriginal(ctx context.Context, id string, claim *corev1.PersistentVolumeClaim) error {
	stored, err := p.listSnapshots(ctx, client.ObjectKey{Namespace: p.disk.Namespace, Name: id})
	if err != nil {
		return err
	}
	if len(stored.items) > 0 || claim != nil && reservation.IsOfDisk(claim, id) {
		return p.waitForOriginal()
	}
	return p.waitForAdmin("the disk that it copies no longer exists")
}

func (p *pass) waitForOriginal() error {
	p.disk.Status.Message = "waits for the disk that it copies"
	p.lookAgain(time.Second)
	return nil
}

// readOtherClaim returns nil if there is no such claim.
func (p *pass) readOtherClaim(ctx context.Context, name string) (*corev1.PersistentVolumeClaim, error) {
	claim := &corev1.PersistentVolumeClaim{}
	if err := p.API.Get(ctx, client.ObjectKey{Namespace: p.disk.Namespace, Name: name}, claim); client.IgnoreNotFound(err) != nil {
		return nil, fmt.Errorf("reading claim %s: %w", name, err)
	}
	if claim.Name == "" {
		return nil, nil
	}
	return claim, nil
}

// isBlank reports whether a claim waits for its first volume, which will be empty.
func isBlank(claim *corev1.PersistentVolumeClaim) bool {
	return claim != nil && claim.Status.Phase == corev1.ClaimPending && claim.Spec.DataSource == nil
}

// copyClaim takes a snapshot that is this disk's own, so the original's retention cannot touch it.
func (p *pass) copyClaim(ctx context.Context, claim string) error {
	if p.snapshots.unavailable {
		return p.waitForAdmin(noSnapshotAPI)
	}
	taken, err := p.take(ctx, claim, sourceOccasion, "copied")
	if err != nil {
		return err
	}
	return p.startFrom(ctx, taken.Name)
}

// startFrom stores the snapshot that the disk is made from, or with "" that it begins empty.
func (p *pass) startFrom(ctx context.Context, base string) error {
	status := &p.disk.Status
	status.Base, status.HasData = base, true
	// Stored with no message, the disk would pass for finished.
	status.Message = "is being copied"
	err := p.save(ctx)
	status.Message = ""
	return err
}
