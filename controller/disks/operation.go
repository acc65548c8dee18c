package disks

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/reservation"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
)

// maxOldVolumes keeps one user from filling the cloud's quota by moving a disk to and fro.
const maxOldVolumes = 3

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
		status.Operation = nil
	}
	target := p.snapshots.find(p.disk.Name + "-" + request.Snapshot)
	refusal := p.checkRequest(request, target)
	switch {
	case refusal != "":
	case request.Action == v1alpha1.TakeSnapshot:
		s, err := p.take(ctx, p.claim.Name, request.ID, byHand)
		if err != nil || !isReady(s) && p.faultOf(s) == "" {
			return err
		}
		refusal = p.faultOf(s)
	case request.Action == v1alpha1.DeleteSnapshot:
		name := target.Name
		if err := p.deleteSnapshots(ctx, []snapshotv1.VolumeSnapshot{*target}); err != nil {
			return err
		}
		if p.snapshots.find(name) != nil {
			refusal = "a disk has yet to be made from that snapshot"
		}
	default:
		if node, err := p.nodeIn(ctx, request.Zone); err != nil {
			return err
		} else if node == "" && request.Action == v1alpha1.Move {
			refusal = "no node is in zone " + request.Zone
			break
		}
		return p.begin(ctx, v1alpha1.DiskOperation{DiskRequest: *request})
	}
	p.answer(request.ID, refusal)
	return nil
}

func (p *pass) checkRequest(request *v1alpha1.DiskRequest, target *snapshotv1.VolumeSnapshot) string {
	action := request.Action
	byHandCount := len(slices.DeleteFunc(slices.Clone(p.snapshots.items), func(s snapshotv1.VolumeSnapshot) bool { return s.Annotations[reasonKey] != byHand }))
	switch {
	case p.snapshots.unavailable:
		return noSnapshotAPI
	case (action == v1alpha1.Restore || action == v1alpha1.DeleteSnapshot) && target == nil:
		return fmt.Sprintf("it has no snapshot %q", request.Snapshot)
	case action == v1alpha1.DeleteSnapshot:
	case action == v1alpha1.Restore && !isReady(target):
		return "that snapshot is not ready"
	case (action == v1alpha1.TakeSnapshot || action == v1alpha1.Archive) && !p.hasVolume():
		return "it has no volume: it has not been used since it was made, restored or archived"
	case action == v1alpha1.TakeSnapshot && byHandCount >= maxByHand && p.snapshots.find(p.snapshotName(request.ID)) == nil:
		return fmt.Sprintf("it has %d snapshots taken by hand, which is the limit", maxByHand)
	case action == v1alpha1.TakeSnapshot:
	case p.holder != nil:
		return "it is in use by " + p.holder.Name
	case action != v1alpha1.Archive && len(p.disk.Status.OldVolumes) >= maxOldVolumes:
		return fmt.Sprintf("it still keeps the %d volumes that it was last moved from; run a box on it once, which frees them", maxOldVolumes)
	case action == v1alpha1.Move && request.Zone == p.disk.Status.Zone:
		return "it is in that zone already"
	}
	return ""
}

// begin stores the operation, which is also what keeps the scheduler off the disk.
func (p *pass) begin(ctx context.Context, op v1alpha1.DiskOperation) error {
	if op.After = p.lastUse.UID; p.claim != nil {
		op.Claim = p.claim.UID
	}
	p.disk.Status.Operation = &op
	p.disk.Status.Message = describe(&op) + ": taking a snapshot"
	return p.save(ctx)
}

func describe(op *v1alpha1.DiskOperation) string {
	return map[v1alpha1.DiskAction]string{v1alpha1.Restore: "is being restored", v1alpha1.Move: "is moving to zone " + op.Zone, v1alpha1.Archive: "is being archived"}[op.Action]
}

// beginOwnOperation moves a disk to the GPUs that it is wanted with, or archives
// one that is long idle.
func (p *pass) beginOwnOperation(ctx context.Context) error {
	status := &p.disk.Status
	if status.Operation != nil || p.holder != nil || !p.hasVolume() || p.disk.Spec.Deleted {
		return nil
	}
	op := v1alpha1.DiskOperation{Automatic: true}
	op.ID = keys.Hash(string(p.claim.UID), string(p.lastUse.UID))
	if len(p.waiting) > 0 {
		zone, err := p.zoneWanted(ctx)
		if err != nil || zone == "" {
			return err
		}
		if op.Action, op.Zone = v1alpha1.Move, zone; p.snapshots.unavailable {
			status.Message = "is in zone " + status.Zone + ", away from these GPUs, and cannot move: " + noSnapshotAPI
			return nil
		}
		return p.begin(ctx, op)
	}
	idleSince := p.claim.CreationTimestamp.Time
	if status.LastUsed != nil && status.LastUsed.After(idleSince) {
		idleSince = status.LastUsed.Time
	}
	if op.Action = v1alpha1.Archive; p.policy.ArchiveAfter == "" || p.snapshots.unavailable || !p.reached(idleSince.Add(p.policy.ArchiveAfter.D())) {
		return nil
	}
	return p.begin(ctx, op)
}

// isReplacing reports whether the operation has got as far as deleting the old claim.
func (p *pass) isReplacing() bool {
	return p.claim == nil || p.claim.DeletionTimestamp != nil || p.claim.UID != p.disk.Status.Operation.Claim
}

// continueOperation takes a snapshot, sets the old volume aside, deletes its
// claim, and leaves ensureClaim to make the new one.
func (p *pass) continueOperation(ctx context.Context) error {
	status := &p.disk.Status
	op := status.Operation
	if op == nil {
		return nil
	}
	if !p.isReplacing() {
		return p.retireClaim(ctx, op)
	}
	if status.Message = describe(op); p.claim != nil && p.claim.UID == op.Claim {
		p.lookAgain(time.Second)
		return nil
	}
	switch saved := p.snapshots.find(p.snapshotName(op.ID)); {
	case op.Action == v1alpha1.Restore:
		status.Base = p.disk.Name + "-" + op.Snapshot
	case saved != nil:
		status.Base = saved.Name
	}
	status.BaseZone, status.Archived, status.Zone = op.Zone, op.Action == v1alpha1.Archive, ""
	if status.Operation, status.Message = nil, ""; !op.Automatic {
		p.answer(op.ID, "")
	}
	return p.save(ctx)
}

func (p *pass) retireClaim(ctx context.Context, op *v1alpha1.DiskOperation) error {
	status := &p.disk.Status
	abandon := func(why string) error {
		if status.Operation, status.Message = nil, ""; !op.Automatic {
			p.answer(op.ID, why)
		}
		if s := p.snapshots.find(p.snapshotName(op.ID)); s != nil {
			return p.deleteSnapshots(ctx, []snapshotv1.VolumeSnapshot{*s})
		}
		return nil
	}
	if p.holder != nil || p.lastUse.UID != op.After && p.lastUse.UID != "" {
		return abandon("a reservation took it first")
	}
	if zone, err := p.zoneWanted(ctx); err != nil {
		return err
	} else if op.Automatic && (op.Action == v1alpha1.Move && zone != op.Zone || op.Action == v1alpha1.Archive && len(p.waiting) > 0) {
		return abandon("")
	}
	if p.hasVolume() {
		s, err := p.take(ctx, p.claim.Name, op.ID, map[v1alpha1.DiskAction]string{v1alpha1.Restore: beforeRestore, v1alpha1.Move: "before move", v1alpha1.Archive: "archive"}[op.Action])
		if err != nil {
			return err
		}
		fault := p.faultOf(s)
		if fault != "" && !op.Automatic {
			return abandon("its snapshot failed: " + fault)
		}
		if status.Message = describe(op) + ": " + cmp.Or(fault, "taking a snapshot"); !isReady(s) {
			return nil
		}
		// The cache could be behind a box that has just been bound.
		var pods corev1.PodList
		if err := p.API.List(ctx, &pods, client.InNamespace(p.disk.Namespace), client.MatchingLabels{keys.DiskID: p.disk.Name}); err != nil {
			return err
		}
		if slices.ContainsFunc(pods.Items, func(pod corev1.Pod) bool { return pod.Spec.NodeName != "" && !reservation.Stopped(&pod) }) {
			return abandon("a reservation took it first")
		}
		if err := p.setVolumeAside(ctx); err != nil {
			return err
		}
	}
	status.Message = describe(op)
	return client.IgnoreNotFound(p.Client.Delete(ctx, p.claim, client.Preconditions{UID: &op.Claim}))
}

// setVolumeAside keeps the volume from going with its claim.
func (p *pass) setVolumeAside(ctx context.Context) error {
	status, pv := &p.disk.Status, &corev1.PersistentVolume{}
	if err := p.API.Get(ctx, client.ObjectKey{Name: p.claim.Spec.VolumeName}, pv); err != nil || pv.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimDelete {
		return err
	}
	if !slices.Contains(status.OldVolumes, pv.Name) {
		status.OldVolumes = append(status.OldVolumes, pv.Name)
	}
	if err := p.save(ctx); err != nil {
		return err
	}
	return p.setReclaimPolicy(ctx, pv.Name, corev1.PersistentVolumeReclaimRetain)
}

func (p *pass) setReclaimPolicy(ctx context.Context, name string, policy corev1.PersistentVolumeReclaimPolicy) error {
	pv := &corev1.PersistentVolume{}
	pv.Name = name
	return client.IgnoreNotFound(p.Client.Patch(ctx, pv, client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"spec": {"persistentVolumeReclaimPolicy": %q}}`, policy))))
}

// releaseOldVolumes lets the volumes that were set aside go, once a box has run
// on the new one. An archived disk is meant to be its snapshot alone.
func (p *pass) releaseOldVolumes(ctx context.Context) error {
	status := &p.disk.Status
	mounted := p.hasVolume() && p.holder != nil && reservation.HasRun(p.holder.First())
	if status.Operation != nil || !mounted && !status.Archived {
		return nil
	}
	if mounted && !p.holder.Terms.Reader {
		status.Base, status.BaseZone = "", ""
	}
	return p.dropOldVolumes(ctx)
}

func (p *pass) dropOldVolumes(ctx context.Context) (err error) {
	for _, name := range p.disk.Status.OldVolumes {
		err = errors.Join(err, p.setReclaimPolicy(ctx, name, corev1.PersistentVolumeReclaimDelete))
	}
	if err == nil {
		p.disk.Status.OldVolumes = nil
	}
	return err
}
