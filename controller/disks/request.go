package disks

import (
	"context"
	"fmt"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"

	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
)

// These keep one user from filling the cloud's quotas.
const (
	// maxOldVolumes is how many volumes a disk can have set aside.
	maxOldVolumes = 3
	// maxByHand is how many snapshots of a disk can have been taken by hand.
	maxByHand = 50
	// maxReplaced is how many snapshots of a disk can be kept because a restore replaced them.
	maxReplaced = 50
)

const noVolume = "it has no volume: it has not been used since it was made, restored or archived"

func (p *pass) answer(id, refusal string) {
	p.disk.Status.Answered, p.disk.Status.Refusal = id, refusal
}

// answerRequest carries out the owner's request, or begins to.
func (p *pass) answerRequest(ctx context.Context) error {
	request, status := p.disk.Spec.Request, &p.disk.Status
	if request == nil || request.ID == status.Answered {
		return nil
	}
	if op := status.Operation; op != nil {
		// A newer request replaces one that is still only taking its snapshot.
		if op.ID == request.ID || p.isReplacing() {
			return nil
		}
		if err := p.abandon(ctx, "a later request took its place"); err != nil {
			return err
		}
	}
	refusal := p.checkRequest(request)
	if refusal != "" {
		p.answer(request.ID, refusal)
		return nil
	}
	switch request.Action {
	case v1alpha1.TakeSnapshot:
		return p.snapshotByHand(ctx, request)
	case v1alpha1.DeleteSnapshot:
		return p.deleteByHand(ctx, request)
	case v1alpha1.Move:
		return p.moveByHand(ctx, request)
	default:
		return p.begin(ctx, v1alpha1.DiskOperation{DiskRequest: *request})
	}
}

// target returns the snapshot that a request names, or nil.
func (p *pass) target(request *v1alpha1.DiskRequest) *snapshotv1.VolumeSnapshot {
	return p.snapshots.find(p.disk.Name + "-" + request.Snapshot)
}

func (p *pass) snapshotByHand(ctx context.Context, request *v1alpha1.DiskRequest) error {
	s, err := p.take(ctx, p.claim.Name, request.ID, byHand)
	if err != nil {
		return err
	}
	fault := p.faultOf(s)
	if isReady(s) || fault != "" {
		p.answer(request.ID, fault)
	}
	return nil
}

func (p *pass) deleteByHand(ctx context.Context, request *v1alpha1.DiskRequest) error {
	// One that is gone is no refusal: a pass may have deleted it, and been killed before it answered.
	if err := p.deleteSnapshots(ctx, []string{p.disk.Name + "-" + request.Snapshot}, "its owner asked"); err != nil {
		return err
	}
	refusal := ""
	if p.target(request) != nil {
		refusal = "a disk has yet to be made from that snapshot"
	}
	p.answer(request.ID, refusal)
	return nil
}

func (p *pass) moveByHand(ctx context.Context, request *v1alpha1.DiskRequest) error {
	node, err := p.nodeIn(ctx, request.Zone)
	if err != nil {
		return err
	}
	if node == "" {
		p.answer(request.ID, "no node is in zone "+request.Zone)
		return nil
	}
	return p.begin(ctx, v1alpha1.DiskOperation{DiskRequest: *request})
}

// checkRequest returns why a request is refused, or "".
func (p *pass) checkRequest(request *v1alpha1.DiskRequest) string {
	action, target := request.Action, p.target(request)
	switch {
	case p.snapshots.unavailable:
		return noSnapshotAPI
	case action == v1alpha1.Restore && target == nil:
		return fmt.Sprintf("it has no snapshot %q", request.Snapshot)
	case action == v1alpha1.DeleteSnapshot:
		return ""
	case action == v1alpha1.TakeSnapshot:
		return p.checkSnapshotByHand(request)
	case action == v1alpha1.Restore && !isReady(target):
		return "that snapshot is not ready"
	case action == v1alpha1.Archive && !p.hasVolume():
		return noVolume
	case p.holder != nil:
		return "it is in use by " + p.holder.Name
	case action != v1alpha1.Archive && len(p.disk.Status.OldVolumes) >= maxOldVolumes:
		return fmt.Sprintf("it still keeps the %d volumes that it was last moved from; run a box on it once, which frees them", maxOldVolumes)
	case action == v1alpha1.Move && request.Zone == p.disk.Status.Zone:
		return "it is in that zone already"
	case action == v1alpha1.Restore:
		return p.checkRoomToRestore(target)
	}
	return ""
}

func (p *pass) checkSnapshotByHand(request *v1alpha1.DiskRequest) string {
	if !p.hasVolume() {
		return noVolume
	}
	others := 0
	for _, s := range p.snapshots.items {
		if s.Annotations[reasonKey] == byHand && s.Name != p.snapshotName(request.ID) {
			others++
		}
	}
	if others >= maxByHand {
		return fmt.Sprintf("it has %d snapshots taken by hand, which is the limit", maxByHand)
	}
	return ""
}

func (p *pass) checkRoomToRestore(target *snapshotv1.VolumeSnapshot) string {
	kept, oldest := 0, ""
	for i := range p.snapshots.items {
		s := &p.snapshots.items[i]
		if p.keptUntil(s) == nil {
			continue
		}
		kept++
		if oldest == "" && s.Name != target.Name && s.Name != p.disk.Status.Base {
			oldest = p.shortName(s)
		}
	}
	if kept < maxReplaced {
		return ""
	}
	return fmt.Sprintf("it keeps %d snapshots of what restores replaced, which is the limit; "+
		"to delete the oldest, run: kubectl gpu disk snapshot %s --delete %s", maxReplaced, p.disk.Spec.Name, oldest)
}
