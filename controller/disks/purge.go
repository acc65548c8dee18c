package disks

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
)

// noteDeletion keeps the time from which a deleted disk's days are counted.
func (p *pass) noteDeletion() {
	status := &p.disk.Status
	// Two edits that no pass saw may have undeleted the disk and deleted it again.
	missedEdits := p.disk.Generation > status.ObservedGeneration+1
	switch {
	case !p.disk.Spec.Deleted:
		status.DeletedAt = nil
	case status.DeletedAt == nil, missedEdits && !status.Purging:
		status.DeletedAt = new(metav1.NewTime(p.Clock.Now()))
	}
}

func (p *pass) isDueForPurge() bool {
	status := &p.disk.Status
	if !p.disk.Spec.Deleted {
		return false
	}
	return status.Purging || p.holder == nil && p.reached(status.DeletedAt.Add(p.policy.KeepDeleted.D()))
}

// purge destroys a disk that was deleted long enough ago. The Disk goes last, or
// it would be made again from what is left.
func (p *pass) purge(ctx context.Context) error {
	if err := p.markPurging(ctx); err != nil {
		return err
	}
	needs, err := p.readNeeds(ctx)
	if err != nil {
		return err
	}
	if needs.claim {
		p.lookAgain(adminPause)
		return nil
	}
	if err := p.dropOldVolumes(ctx); err != nil {
		return err
	}
	if p.claim != nil && p.claim.DeletionTimestamp == nil {
		if err := p.deleteClaim(ctx, "the disk is being purged"); err != nil {
			return err
		}
	}
	if err := p.deleteSnapshots(ctx, p.snapshots.names(), "the disk is being purged"); err != nil {
		return err
	}
	if p.claim == nil && len(p.snapshots.items) == 0 {
		ctrl.LoggerFrom(ctx).Info("Purged a disk", "owner", p.disk.Spec.Owner)
		return p.deleteDisk(ctx)
	}
	// The claim's going causes a pass. A clone's letting go of a snapshot does not.
	p.lookAgain(adminPause)
	p.disk.Status.Snapshots = p.summarizeSnapshots()
	return p.writeStatus(ctx)
}

// markPurging settles the race with undelete. If that came first, this write
// conflicts. If it comes second, the Disk's schema refuses it.
func (p *pass) markPurging(ctx context.Context) error {
	status := &p.disk.Status
	status.Purging, status.Message, status.ObservedGeneration = true, "is being destroyed", p.disk.Generation
	if err := p.writeStatus(ctx); err != nil {
		return err
	}
	return p.writeBackups(ctx)
}
