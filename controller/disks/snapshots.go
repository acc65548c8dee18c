package disks

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/reservation"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
)

// Annotations on a snapshot.
const (
	reasonKey = keys.Prefix + "reason"
	// takenKey orders snapshots more finely than the second of their creation.
	takenKey = keys.Prefix + "taken-at"
	// replacedKey is when a restore last replaced what the snapshot holds.
	replacedKey = keys.Prefix + "replaced-at"
)

// The reasons for a snapshot that bear on how long it is kept.
const (
	byHand        = "by hand"
	beforeRestore = "before restore"
)

const noSnapshotAPI = "this cluster has no VolumeSnapshot API; an admin must install the snapshot controller and its CRDs"

// faultPatience is how long a snapshot has to get over an error.
const faultPatience = 10 * time.Second

// snapshots are one disk's, oldest first. They are not watched, so that the API
// can be absent, or be installed later.
type snapshots struct {
	items       []snapshotv1.VolumeSnapshot
	unavailable bool
}

func isUnavailable(err error) bool { return meta.IsNoMatchError(err) || apierrors.IsNotFound(err) }

func (c *Controller) listSnapshots(ctx context.Context, disk client.ObjectKey) (snapshots, error) {
	var list snapshotv1.VolumeSnapshotList
	err := c.API.List(ctx, &list, client.InNamespace(disk.Namespace), client.MatchingLabels{keys.DiskID: disk.Name})
	if isUnavailable(err) {
		return snapshots{unavailable: true}, nil
	}
	if err != nil {
		return snapshots{}, fmt.Errorf("listing the snapshots of disk %s: %w", disk.Name, err)
	}
	items := slices.DeleteFunc(list.Items, func(s snapshotv1.VolumeSnapshot) bool {
		return s.DeletionTimestamp != nil || !reservation.IsOfDisk(&s, disk.Name)
	})
	slices.SortStableFunc(items, func(a, b snapshotv1.VolumeSnapshot) int {
		return keys.ParseTime(a.Annotations[takenKey]).Compare(keys.ParseTime(b.Annotations[takenKey]))
	})
	return snapshots{items: items}, nil
}

func (p *pass) readSnapshots(ctx context.Context, key client.ObjectKey) (err error) {
	p.snapshots, err = p.listSnapshots(ctx, key)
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
	if isReady(s) || s.Status == nil || s.Status.Error == nil || s.Status.Error.Message == nil {
		return ""
	}
	if p.Clock.Since(s.CreationTimestamp.Time) < faultPatience {
		return ""
	}
	return *s.Status.Error.Message
}

func (s *snapshots) find(name string) *snapshotv1.VolumeSnapshot {
	i := slices.IndexFunc(s.items, func(item snapshotv1.VolumeSnapshot) bool { return item.Name == name })
	if i < 0 {
		return nil
	}
	return &s.items[i]
}

func (s *snapshots) names() (names []string) {
	for _, item := range s.items {
		names = append(names, item.Name)
	}
	return names
}

// newestSnapshot returns nil only if there is none. It prefers one that is still
// being taken to an older one, and any to one that has failed.
func (p *pass) newestSnapshot() *snapshotv1.VolumeSnapshot {
	items := p.snapshots.items
	if len(items) == 0 {
		return nil
	}
	for i := range slices.Backward(items) {
		if p.faultOf(&items[i]) == "" {
			return &items[i]
		}
	}
	return &items[len(items)-1]
}

// snapshotInUse names the snapshot that the disk depends on for its files, or is "".
func (p *pass) snapshotInUse() string {
	newest := p.newestSnapshot()
	if p.disk.Status.Base != "" || p.hasVolume() || newest == nil {
		return p.disk.Status.Base
	}
	return newest.Name
}

// shortName is what users call a snapshot.
func (p *pass) shortName(s *snapshotv1.VolumeSnapshot) string {
	return strings.TrimPrefix(s.Name, p.disk.Name+"-")
}

func (p *pass) summarizeSnapshots() (summary []v1alpha1.Snapshot) {
	for i := range p.snapshots.items {
		s := &p.snapshots.items[i]
		summary = append(summary, v1alpha1.Snapshot{
			Name: p.shortName(s), CreatedAt: s.CreationTimestamp, Reason: s.Annotations[reasonKey], Ready: isReady(s), KeptUntil: p.keptUntil(s),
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
	name := p.snapshotName(occasion)
	if existing := p.snapshots.find(name); existing != nil {
		return existing, nil
	}
	metadata, err := p.newMeta(name)
	if err != nil {
		return nil, err
	}
	s := &snapshotv1.VolumeSnapshot{ObjectMeta: metadata}
	s.Annotations[reasonKey], s.Annotations[takenKey] = reason, keys.FormatTime(p.Clock.Now())
	s.Spec.Source.PersistentVolumeClaimName = &claim
	if p.policy.SnapshotClass != "" {
		s.Spec.VolumeSnapshotClassName = &p.policy.SnapshotClass
	}
	if err := p.Client.Create(ctx, s); err != nil {
		return nil, fmt.Errorf("taking snapshot %s of claim %s: %w", name, claim, err)
	}
	p.snapshots.items = append(p.snapshots.items, *s)
	p.follow(s)
	return s, nil
}

func (p *pass) annotateSnapshot(ctx context.Context, s *snapshotv1.VolumeSnapshot, annotations map[string]string) error {
	if hasAnnotations(s, annotations) {
		return nil
	}
	// Patching a copy keeps the snapshot from becoming ready in the middle of a pass.
	changed := s.DeepCopy()
	maps.Copy(changed.Annotations, annotations)
	if err := p.Client.Patch(ctx, changed, client.MergeFrom(s)); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("annotating snapshot %s: %w", s.Name, err)
	}
	maps.Copy(s.Annotations, annotations)
	return nil
}

// snapshotAfterUse saves the disk once a box has stopped. The GPUs are free by then.
func (p *pass) snapshotAfterUse(ctx context.Context) error {
	status := &p.disk.Status
	if p.finished == nil || p.finished.UID == status.LastSaved {
		return nil
	}
	// If the snapshot cannot be begun, the pass ends and this is not stored.
	status.LastSaved = p.finished.UID
	if !p.hasVolume() {
		return nil
	}
	if !p.finished.StartedAt.Before(&p.claim.CreationTimestamp) {
		// The volume has moved on from its base, even if no pass saw the box run.
		status.Base, status.BaseZone = "", ""
	}
	if p.snapshots.unavailable || p.keep() == 0 {
		return nil
	}
	_, err := p.take(ctx, p.claim.Name, string(p.finished.UID), "after "+p.finished.Name)
	return err
}
