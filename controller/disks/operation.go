package disks

import (
	"cmp"
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
)

const takenFirst = "a reservation took it first"

// snapshotReasons has the reason for the snapshot that each operation takes.
var snapshotReasons = map[v1alpha1.DiskAction]string{v1alpha1.Restore: beforeRestore, v1alpha1.Move: "before move", v1alpha1.Archive: "archive"}

// begin stores the operation, which is also what keeps the scheduler off the disk.
func (p *pass) begin(ctx context.Context, op v1alpha1.DiskOperation) error {
	op.After, op.Attempt = p.lastUse.UID, p.newAttempt()
	if p.claim != nil {
		op.Claim = p.claim.UID
	}
	p.disk.Status.Operation = &op
	p.disk.Status.Message = describe(&op) + ": taking a snapshot"
	return p.save(ctx)
}

// newAttempt differs from every attempt that was stored, because storing one changes the Disk's version.
func (p *pass) newAttempt() string { return keys.Hash(string(p.disk.UID), p.disk.ResourceVersion) }

// end clears the operation, and answers whoever asked for it.
func (p *pass) end(ctx context.Context, refusal string) error {
	status := &p.disk.Status
	if !status.Operation.Automatic {
		p.answer(status.Operation.ID, refusal)
	}
	status.Operation, status.Message, status.Snapshots = nil, "", p.summarizeSnapshots()
	return p.save(ctx)
}

// abandon ends an operation that has not touched the claim, and then drops its snapshot.
func (p *pass) abandon(ctx context.Context, why string) error {
	taken := p.snapshotName(occasionOf(p.disk.Status.Operation))
	if err := p.end(ctx, why); err != nil {
		return err
	}
	return p.deleteSnapshots(ctx, []string{taken}, "its operation was abandoned")
}

// occasionOf names an operation's snapshot. One that the first release began has no attempt.
func occasionOf(op *v1alpha1.DiskOperation) string { return cmp.Or(op.Attempt, op.ID) }

func describe(op *v1alpha1.DiskOperation) string {
	switch op.Action {
	case v1alpha1.Restore:
		return "is being restored"
	case v1alpha1.Move:
		return "is moving to zone " + op.Zone
	default:
		return "is being archived"
	}
}

// beginOwnOperation moves a disk to the GPUs that it is wanted with, or archives
// one that is long idle.
func (p *pass) beginOwnOperation(ctx context.Context) error {
	status := &p.disk.Status
	if status.Operation != nil || p.holder != nil || !p.hasVolume() || p.disk.Spec.Deleted {
		return nil
	}
	zone, err := p.zoneWanted(ctx)
	if err != nil {
		return err
	}
	request := v1alpha1.DiskRequest{ID: keys.Hash(string(p.claim.UID), string(p.lastUse.UID))}
	switch {
	case zone != "" && p.snapshots.unavailable:
		status.Message = "is in zone " + status.Zone + ", away from these GPUs, and cannot move: " + noSnapshotAPI
		return nil
	case zone != "":
		request.Action, request.Zone = v1alpha1.Move, zone
	case p.isDueForArchive():
		request.Action = v1alpha1.Archive
	default:
		return nil
	}
	return p.begin(ctx, v1alpha1.DiskOperation{DiskRequest: request, Automatic: true})
}

func (p *pass) isDueForArchive() bool {
	if p.policy.ArchiveAfter == "" || p.snapshots.unavailable || len(p.waiting) > 0 {
		return false
	}
	idleSince, lastUsed := p.claim.CreationTimestamp.Time, p.disk.Status.LastUsed
	if lastUsed != nil && lastUsed.After(idleSince) {
		idleSince = lastUsed.Time
	}
	return p.reached(idleSince.Add(p.policy.ArchiveAfter.D()))
}

// isReplacing reports whether the operation has got as far as deleting the old claim.
func (p *pass) isReplacing() bool {
	return p.claim == nil || p.claim.DeletionTimestamp != nil || p.claim.UID != p.disk.Status.Operation.Claim
}

// continueOperation takes a snapshot, sets the old volume aside, deletes its
// claim, and leaves ensureClaim to make the new one.
func (p *pass) continueOperation(ctx context.Context) error {
	op := p.disk.Status.Operation
	if op == nil {
		return nil
	}
	p.disk.Status.Message = describe(op)
	switch {
	case !p.isReplacing():
		return p.retireClaim(ctx, op)
	case p.snapshots.unavailable:
		// The snapshot that holds the files cannot be found.
		p.disk.Status.Message += ": " + noSnapshotAPI
		p.lookAgain(adminPause)
		return nil
	case p.claim != nil && p.claim.UID == op.Claim:
		p.lookAgain(time.Second)
		return nil
	}
	return p.finishOperation(ctx, op)
}

// retireClaim deletes the claim once what it holds is in a snapshot.
func (p *pass) retireClaim(ctx context.Context, op *v1alpha1.DiskOperation) error {
	obstacle, err := p.obstacleTo(ctx, op)
	if err != nil {
		return err
	}
	if obstacle != "" {
		return p.abandon(ctx, obstacle)
	}
	if p.hasVolume() {
		s, err := p.take(ctx, p.claim.Name, occasionOf(op), snapshotReasons[op.Action])
		if err != nil {
			return err
		}
		fault := p.faultOf(s)
		if fault != "" && !op.Automatic {
			return p.abandon(ctx, "its snapshot failed: "+fault)
		}
		if !isReady(s) {
			p.disk.Status.Message += ": " + cmp.Or(fault, "taking a snapshot")
			return nil
		}
	}
	held, err := p.isHeldNow(ctx)
	if err != nil {
		return err
	}
	if held {
		return p.abandon(ctx, takenFirst)
	}
	if p.hasVolume() {
		if err := p.setVolumeAside(ctx); err != nil {
			return err
		}
	}
	return p.deleteClaim(ctx, "the disk "+describe(op))
}

// obstacleTo returns why an operation must not go on, or "".
func (p *pass) obstacleTo(ctx context.Context, op *v1alpha1.DiskOperation) (string, error) {
	switch {
	case p.holder != nil, p.lastUse.UID != op.After && p.lastUse.UID != "":
		return takenFirst, nil
	case p.snapshots.unavailable:
		return noSnapshotAPI, nil
	case op.Action == v1alpha1.Restore && p.target(&op.DiskRequest) == nil:
		return fmt.Sprintf("it has no snapshot %q", op.Snapshot), nil
	case op.Automatic && op.Action == v1alpha1.Archive && len(p.waiting) > 0:
		return "it is wanted again", nil
	case !op.Automatic || op.Action != v1alpha1.Move:
		return "", nil
	}
	zone, err := p.zoneWanted(ctx)
	if err != nil || zone == op.Zone {
		return "", err
	}
	return "it is no longer wanted in zone " + op.Zone, nil
}

// isHeldNow looks past the cache, which could be behind a box that has just been bound.
func (p *pass) isHeldNow(ctx context.Context) (bool, error) {
	var pods corev1.PodList
	if err := p.API.List(ctx, &pods, client.InNamespace(p.disk.Namespace), client.MatchingLabels{keys.DiskID: p.disk.Name}); err != nil {
		return false, fmt.Errorf("listing the boxes of disk %s: %w", p.disk.Name, err)
	}
	for i := range pods.Items {
		if holdsDisk(&pods.Items[i]) {
			return true, nil
		}
	}
	return false, nil
}

// finishOperation says what the next claim is made from, now that the old one is gone.
func (p *pass) finishOperation(ctx context.Context, op *v1alpha1.DiskOperation) error {
	status := &p.disk.Status
	// A disk that had no volume took no snapshot, and its newest work is in an earlier one.
	newestWork := p.snapshotInUse()
	if taken := p.snapshots.find(p.snapshotName(occasionOf(op))); taken != nil {
		newestWork = taken.Name
	}
	base := newestWork
	if op.Action == v1alpha1.Restore {
		if err := p.markReplaced(ctx, newestWork); err != nil {
			return err
		}
		base = p.disk.Name + "-" + op.Snapshot
	}
	status.Base, status.BaseZone, status.Archived, status.Zone = base, op.Zone, op.Action == v1alpha1.Archive, ""
	return p.end(ctx, "")
}
