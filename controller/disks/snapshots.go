package disks

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/reservation"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
)

// Annotations on a snapshot.
const (
	reasonKey = keys.Prefix + "reason"
	// takenKey orders snapshots more finely than the second of their creation.
	takenKey = keys.Prefix + "taken-at"
)

// Reasons for a snapshot. Those taken by hand are never pruned, and those from
// before a restore are counted apart, so that routine ones cannot push them out.
const (
	byHand        = "by hand"
	beforeRestore = "before restore"
)

// maxByHand keeps one disk from filling the cloud's quota.
const maxByHand = 50

const noSnapshotAPI = "this cluster has no VolumeSnapshot API; an admin must install the snapshot controller and its CRDs"

// snapshots are one disk's, oldest first. They are not watched, so that the API
// can be absent, or be installed later.
type snapshots struct {
	items       []snapshotv1.VolumeSnapshot
	unavailable bool
}

func isUnavailable(err error) bool { return meta.IsNoMatchError(err) || apierrors.IsNotFound(err) }

func (p *pass) readSnapshots(ctx context.Context, key client.ObjectKey) error {
	var list snapshotv1.VolumeSnapshotList
	err := p.API.List(ctx, &list, client.InNamespace(key.Namespace), client.MatchingLabels{keys.DiskID: key.Name})
	if p.snapshots.unavailable = isUnavailable(err); p.snapshots.unavailable {
		return nil
	}
	p.snapshots.items = slices.DeleteFunc(list.Items, func(s snapshotv1.VolumeSnapshot) bool {
		return s.DeletionTimestamp != nil || !reservation.IsOfDisk(&s, key.Name)
	})
	slices.SortFunc(p.snapshots.items, func(a, b snapshotv1.VolumeSnapshot) int {
		return keys.ParseTime(a.Annotations[takenKey]).Compare(keys.ParseTime(b.Annotations[takenKey]))
	})
	for i := range p.snapshots.items {
		p.follow(&p.snapshots.items[i])
	}
	return err
}

// follow looks again at a snapshot that is being taken, less often as it ages.
func (p *pass) follow(s *snapshotv1.VolumeSnapshot) {
	if !isReady(s) {
		p.lookAgain(min(p.Clock.Since(s.CreationTimestamp.Time)/10, time.Minute))
	}
}

func isReady(s *snapshotv1.VolumeSnapshot) bool {
	return s != nil && s.Status != nil && s.Status.ReadyToUse != nil && *s.Status.ReadyToUse
}

// faultOf returns the error of a snapshot that has had time to get over it.
func (p *pass) faultOf(s *snapshotv1.VolumeSnapshot) string {
	if isReady(s) || s.Status == nil || s.Status.Error == nil || s.Status.Error.Message == nil || p.Clock.Since(s.CreationTimestamp.Time) < 10*time.Second {
		return ""
	}
	return *s.Status.Error.Message
}

func (s *snapshots) find(name string) *snapshotv1.VolumeSnapshot {
	if i := slices.IndexFunc(s.items, func(item snapshotv1.VolumeSnapshot) bool { return item.Name == name }); i >= 0 {
		return &s.items[i]
	}
	return nil
}

// latest returns the newest that is ready, or nil.
func (s *snapshots) latest() *snapshotv1.VolumeSnapshot {
	for i := range slices.Backward(s.items) {
		if isReady(&s.items[i]) {
			return &s.items[i]
		}
	}
	return nil
}

func (s *snapshots) summary(id string) (summary []v1alpha1.Snapshot) {
	for _, item := range s.items {
		summary = append(summary, v1alpha1.Snapshot{
			Name: strings.TrimPrefix(item.Name, id+"-"), CreatedAt: item.CreationTimestamp, Reason: item.Annotations[reasonKey], Ready: isReady(&item),
		})
	}
	return summary
}

// snapshotName gives each occasion its own name.
func (p *pass) snapshotName(occasion string) string {
	return p.disk.Name + "-" + keys.Hash(occasion)[:8]
}

// take returns the snapshot of a claim for an occasion, and starts it if need be.
func (p *pass) take(ctx context.Context, claim, occasion, reason string) (*snapshotv1.VolumeSnapshot, error) {
	if existing := p.snapshots.find(p.snapshotName(occasion)); existing != nil {
		return existing, nil
	}
	s := &snapshotv1.VolumeSnapshot{ObjectMeta: p.identity(p.snapshotName(occasion))}
	s.Annotations[reasonKey], s.Annotations[takenKey] = reason, keys.FormatTime(p.Clock.Now())
	if s.Spec.Source.PersistentVolumeClaimName = &claim; p.policy.SnapshotClass != "" {
		s.Spec.VolumeSnapshotClassName = &p.policy.SnapshotClass
	}
	if err := p.Client.Create(ctx, s); err != nil {
		return nil, err
	}
	p.snapshots.items = append(p.snapshots.items, *s)
	p.follow(s)
	return s, nil
}

func (p *pass) keep() int { return *cmp.Or(p.disk.Spec.Keep, p.policy.KeepSnapshots) }

// snapshotAfterUse saves the disk once a box has stopped. The GPUs are free by then.
func (p *pass) snapshotAfterUse(ctx context.Context) error {
	if p.finished == nil || p.finished.UID == p.disk.Status.LastSaved {
		return nil
	}
	if p.hasVolume() && !p.snapshots.unavailable && p.keep() > 0 {
		if _, err := p.take(ctx, p.claim.Name, string(p.finished.UID), "after "+p.finished.Name); err != nil {
			return err
		}
	}
	p.disk.Status.LastSaved = p.finished.UID
	return nil
}

// prune deletes the oldest automatic snapshots, once enough newer ones are ready.
func (p *pass) prune(ctx context.Context) error {
	var old []snapshotv1.VolumeSnapshot
	newer := map[bool]int{}
	for _, s := range slices.Backward(p.snapshots.items) {
		reason := s.Annotations[reasonKey]
		if fault := p.faultOf(&s); fault != "" && newer[false] == 0 {
			p.disk.Status.Warning = "a snapshot failed: " + fault
		}
		if reason == byHand {
			continue
		}
		if newer[reason == beforeRestore] >= max(p.keep(), 1) {
			old = append(old, s)
		} else if isReady(&s) {
			newer[reason == beforeRestore]++
		}
	}
	if p.disk.Status.Operation != nil {
		return nil
	}
	return p.deleteSnapshots(ctx, old)
}

// deleteSnapshots spares any that a disk has yet to be made from.
func (p *pass) deleteSnapshots(ctx context.Context, doomed []snapshotv1.VolumeSnapshot) error {
	if len(doomed) == 0 {
		return nil
	}
	var disks v1alpha1.DiskList
	if err := p.API.List(ctx, &disks, client.InNamespace(p.disk.Namespace)); err != nil {
		return err
	}
	purging := p.disk.Spec.Deleted && len(doomed) == len(p.snapshots.items)
	var err error
	for _, s := range slices.Clone(doomed) {
		if slices.ContainsFunc(disks.Items, func(d v1alpha1.Disk) bool {
			if d.Name == p.disk.Name {
				return !purging && p.disk.Status.Base == s.Name
			}
			return d.Status.Base == s.Name || d.Spec.Source != nil && d.Spec.Source.Disk == p.disk.Name && !d.Status.HasData && d.Status.ObservedGeneration == 0
		}) {
			continue
		}
		err = errors.Join(err, client.IgnoreNotFound(p.Client.Delete(ctx, &s)))
		p.snapshots.items = slices.DeleteFunc(p.snapshots.items, func(item snapshotv1.VolumeSnapshot) bool { return item.Name == s.Name })
	}
	return err
}

// adoptArchives finds, at start-up, the disks of which only snapshots are left.
// No watch would bring those up.
func (c *Controller) adoptArchives(ctx context.Context) error {
	var list snapshotv1.VolumeSnapshotList
	if err := c.API.List(ctx, &list, client.HasLabels{keys.DiskID}); err != nil && !isUnavailable(err) {
		return err
	}
	for _, s := range list.Items {
		key := client.ObjectKey{Namespace: s.Namespace, Name: s.Labels[keys.DiskID]}
		if apierrors.IsNotFound(c.Client.Get(ctx, key, &v1alpha1.Disk{})) {
			if _, err := c.Reconcile(ctx, reconcile.Request{NamespacedName: key}); err != nil {
				klog.ErrorS(err, "Cannot adopt a disk", "disk", key)
			}
		}
	}
	return nil
}
