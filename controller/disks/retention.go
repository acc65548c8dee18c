package disks

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
)

// maxKeep is the most that the Disk's schema allows for spec.keep.
const maxKeep = 50

func (p *pass) keep() int { return *cmp.Or(p.disk.Spec.Keep, p.policy.KeepSnapshots) }

// markReplaced begins the time for which a snapshot is kept, because a restore has replaced what it holds.
func (p *pass) markReplaced(ctx context.Context, name string) error {
	s := p.snapshots.find(name)
	if s == nil || s.Annotations[reasonKey] == byHand {
		return nil
	}
	return p.annotateSnapshot(ctx, s, map[string]string{replacedKey: keys.FormatTime(p.Clock.Now())})
}

// replacedAt returns when a restore replaced what a snapshot holds, or the zero time.
func replacedAt(s *snapshotv1.VolumeSnapshot) time.Time {
	marked := s.Annotations[replacedKey]
	// The first release marked none.
	if marked == "" && s.Annotations[reasonKey] == beforeRestore {
		return keys.ParseTime(s.Annotations[takenKey])
	}
	return keys.ParseTime(marked)
}

// keptUntil returns the time before which a snapshot must not be pruned, or nil if that is not ahead.
func (p *pass) keptUntil(s *snapshotv1.VolumeSnapshot) *metav1.Time {
	replaced := replacedAt(s)
	until := replaced.Add(p.policy.KeepDeleted.D())
	if replaced.IsZero() || p.reached(until) {
		return nil
	}
	// The status stores whole seconds.
	return new(metav1.NewTime(until.Truncate(time.Second)))
}

// prune deletes the oldest automatic snapshots, once enough newer ones are ready. Those
// that a restore replaced are counted apart, so that routine ones cannot push them out.
func (p *pass) prune(ctx context.Context) error {
	var old []string
	var newerRoutine, newerReplaced int
	for i := range slices.Backward(p.snapshots.items) {
		s := &p.snapshots.items[i]
		if fault := p.faultOf(s); fault != "" && newerRoutine == 0 {
			p.disk.Status.Warning = "a snapshot failed: " + fault
		}
		newer := &newerRoutine
		if !replacedAt(s).IsZero() {
			newer = &newerReplaced
		}
		switch {
		case s.Annotations[reasonKey] == byHand:
		case *newer >= max(p.keep(), 1) && p.keptUntil(s) == nil:
			old = append(old, s.Name)
		case isReady(s):
			*newer++
		}
	}
	if p.disk.Status.Operation != nil {
		return nil
	}
	return p.deleteSnapshots(ctx, old, "it is older than those that the disk keeps")
}

// deleteSnapshots is the only way that a snapshot goes. It spares any that a disk has yet to be made from.
func (p *pass) deleteSnapshots(ctx context.Context, names []string, why string) error {
	inUse := p.snapshotInUse()
	if p.disk.Status.Purging {
		inUse = ""
	}
	names = slices.DeleteFunc(names, func(name string) bool { return name == inUse || p.snapshots.find(name) == nil })
	if len(names) == 0 {
		return nil
	}
	// A clone that begins after the needs are read must find the base that is being spared.
	if p.disk.Status.Base != p.stored.Base {
		if err := p.save(ctx); err != nil {
			return err
		}
	}
	needs, err := p.readNeeds(ctx)
	if err != nil {
		return err
	}
	if needs.anySnapshot {
		p.lookAgain(adminPause)
		return nil
	}
	for _, name := range names {
		if needs.snapshots.Has(name) {
			continue
		}
		ctrl.LoggerFrom(ctx).Info("Deleting a snapshot", "snapshot", name, "why", why)
		if err := p.Client.Delete(ctx, p.snapshots.find(name)); client.IgnoreNotFound(err) != nil {
			return fmt.Errorf("deleting snapshot %s: %w", name, err)
		}
		p.snapshots.items = slices.DeleteFunc(p.snapshots.items, func(s snapshotv1.VolumeSnapshot) bool { return s.Name == name })
	}
	return nil
}

// needs are what other disks have yet to be made from.
type needs struct {
	// claim is set while a copy of this disk's claim may be under way.
	claim bool
	// anySnapshot is set while a clone of this disk has yet to choose its base.
	anySnapshot bool
	snapshots   sets.Set[string]
}

func (p *pass) readNeeds(ctx context.Context) (needs, error) {
	var disks v1alpha1.DiskList
	if err := p.API.List(ctx, &disks, client.InNamespace(p.disk.Namespace)); err != nil {
		return needs{}, fmt.Errorf("listing disks: %w", err)
	}
	var claims corev1.PersistentVolumeClaimList
	if err := p.API.List(ctx, &claims, client.InNamespace(p.disk.Namespace), client.HasLabels{keys.DiskID}); err != nil {
		return needs{}, fmt.Errorf("listing the claims of disks: %w", err)
	}
	found := needs{snapshots: sets.New[string]()}
	for i := range disks.Items {
		other := &disks.Items[i]
		if other.Name == p.disk.Name || other.Status.Purging {
			continue
		}
		found.snapshots.Insert(other.Status.Base)
		// A disk has no size until its claim is made, which is once its base is ready.
		if p.isCopiedBy(other) && other.Status.Size.IsZero() {
			found.claim = true
			found.anySnapshot = found.anySnapshot || !other.Status.HasData
		}
	}
	// A claim speaks for a disk whose object is missing.
	for i := range claims.Items {
		if claim := &claims.Items[i]; claim.Name != p.disk.Name {
			found.snapshots.Insert(pendingBase(claim))
		}
	}
	return found, nil
}

// isCopiedBy reports whether another disk is a clone or import of this one that is still wanted.
func (p *pass) isCopiedBy(other *v1alpha1.Disk) bool {
	source := other.Spec.Source
	if source == nil || other.Spec.Deleted {
		return false
	}
	isClone := source.Disk == p.disk.Name && other.Spec.Owner == p.disk.Spec.Owner
	return isClone || source.Claim == p.disk.Name && p.hasVolume()
}
