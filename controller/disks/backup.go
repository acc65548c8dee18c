package disks

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/reservation"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
)

// backupKey is the annotation that holds a backup, as JSON.
const backupKey = keys.Prefix + "disk-backup"

// backup is a copy of a Disk object. The claim and every snapshot carry one, so
// that the object can be made again from whichever are left.
//
// Backups are written and read in one order: the claim, then the snapshots from
// newest to oldest. So the first that is found is the latest, even after a crash.
type backup struct {
	// UID is that of the object that was copied. It is empty in a guessed backup.
	UID    types.UID           `json:"uid"`
	Spec   v1alpha1.DiskSpec   `json:"spec"`
	Status v1alpha1.DiskStatus `json:"status"`
}

// marks returns the annotations that the claim and the snapshots should have.
func (p *pass) marks() (map[string]string, error) {
	status := p.disk.Status
	// Every pass works these out afresh.
	status.ObservedGeneration, status.Snapshots = 0, nil
	status.Message, status.Warning, status.Holder, status.Zone = "", "", "", ""
	data, err := json.Marshal(backup{UID: p.disk.UID, Spec: p.disk.Spec, Status: status})
	if err != nil {
		return nil, fmt.Errorf("encoding disk %s: %w", p.disk.Name, err)
	}
	return map[string]string{keys.Owner: p.disk.Spec.Owner, keys.Disk: p.disk.Spec.Name, backupKey: string(data)}, nil
}

// newMeta returns the metadata of a new claim or snapshot.
func (p *pass) newMeta(name string) (metav1.ObjectMeta, error) {
	marks, err := p.marks()
	labels := map[string]string{keys.DiskID: p.disk.Name}
	return metav1.ObjectMeta{Namespace: p.disk.Namespace, Name: name, Labels: labels, Annotations: marks}, err
}

func (p *pass) writeBackups(ctx context.Context) error {
	marks, err := p.marks()
	if err != nil {
		return err
	}
	if p.claim != nil && !hasAnnotations(p.claim, marks) {
		// The lock keeps the claim as this pass judged it, which a later deletion relies on.
		patch := client.MergeFromWithOptions(p.claim.DeepCopy(), client.MergeFromWithOptimisticLock{})
		maps.Copy(p.claim.Annotations, marks)
		if err := p.Client.Patch(ctx, p.claim, patch); client.IgnoreNotFound(err) != nil {
			return fmt.Errorf("annotating claim %s: %w", p.claim.Name, err)
		}
	}
	for i := range slices.Backward(p.snapshots.items) {
		if err := p.annotateSnapshot(ctx, &p.snapshots.items[i], marks); err != nil {
			return err
		}
	}
	return nil
}

func hasAnnotations(object metav1.Object, wanted map[string]string) bool {
	for key, value := range wanted {
		if object.GetAnnotations()[key] != value {
			return false
		}
	}
	return true
}

// backupOn returns the backup that a claim or snapshot carries, or nil.
func backupOn(object metav1.Object) *backup {
	var found backup
	if err := json.Unmarshal([]byte(object.GetAnnotations()[backupKey]), &found); err != nil {
		return nil
	}
	return &found
}

// latestBackup returns nil if nothing of the disk is stored, or soon will not be.
func (p *pass) latestBackup() *backup {
	if len(p.snapshots.items) == 0 && (p.claim == nil || p.claim.DeletionTimestamp != nil) {
		return nil
	}
	var carriers []metav1.Object
	if p.claim != nil {
		carriers = append(carriers, p.claim)
	}
	for i := range slices.Backward(p.snapshots.items) {
		carriers = append(carriers, &p.snapshots.items[i])
	}
	for _, carrier := range carriers {
		if found := backupOn(carrier); found != nil {
			return found
		}
	}
	return p.guessBackup(carriers[0].GetAnnotations())
}

// guessBackup is for storage from the first release, which carries only an owner and a name.
func (p *pass) guessBackup(annotations map[string]string) *backup {
	guess := &backup{Spec: v1alpha1.DiskSpec{Name: annotations[keys.Disk], Owner: annotations[keys.Owner]}}
	// How many snapshots its owner wanted is not known, so keep those that there are.
	automatic := 0
	for _, s := range p.snapshots.items {
		if s.Annotations[reasonKey] != byHand {
			automatic++
		}
	}
	if automatic > *p.policy.KeepSnapshots {
		guess.Spec.Keep = new(min(automatic, maxKeep))
	}
	if p.claim == nil {
		return guess
	}
	guess.Status.Size = *p.claim.Spec.Resources.Requests.Storage()
	if base := pendingBase(p.claim); base != "" {
		guess.Status.Base, guess.Status.HasData = base, true
	}
	if p.claim.Status.Phase != corev1.ClaimBound {
		guess.Spec.Size = new(guess.Status.Size)
	}
	return guess
}

// createDisk makes the Disk for storage that has none, or for a first use. Its
// status cannot be set at once, and is left to recoverStatus.
func (p *pass) createDisk(ctx context.Context, key client.ObjectKey) error {
	disk := &v1alpha1.Disk{ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name}}
	found := p.latestBackup()
	switch {
	case found != nil:
		disk.Spec = found.Spec
	case len(p.waiting) > 0 && p.waiting[0].Disk == reservation.DefaultDisk:
		// No other disk is made on first use, so an empty one would pass for what is missing.
		disk.Spec = v1alpha1.DiskSpec{Name: reservation.DefaultDisk, Owner: p.waiting[0].Owner}
	default:
		return nil
	}
	disk.Labels = reservation.UserLabels(disk.Spec.Owner, nil)
	if err := p.Client.Create(ctx, disk); client.IgnoreAlreadyExists(err) != nil {
		return fmt.Errorf("making disk %s: %w", key.Name, err)
	}
	return nil
}

// backupToRecover returns what an earlier Disk with this id left, if this one has yet to take it over.
func (p *pass) backupToRecover() *backup {
	if !equality.Semantic.DeepEqual(p.stored, v1alpha1.DiskStatus{}) {
		return nil
	}
	found := p.latestBackup()
	if found == nil || found.UID == p.disk.UID {
		return nil
	}
	return found
}

// isUsurper reports whether the Disk is a new one that has taken the id of a stored
// disk whose object was missing. Ids come from the maker's name and the disk's
// first name, so that happens by accident too.
func (p *pass) isUsurper() bool {
	found, spec := p.backupToRecover(), p.disk.Spec
	switch {
	case found == nil:
		return false
	case found.Spec.Owner != spec.Owner, found.Status.Purging && !spec.Deleted:
		return true
	case found.UID == "", p.disk.Generation > 1:
		// A guessed spec proves nothing, and the owner may have edited what createDisk made.
		return false
	}
	return !equality.Semantic.DeepEqual(found.Spec, spec)
}

// removeUsurper makes way for the stored disk, which the next pass brings back.
func (p *pass) removeUsurper(ctx context.Context) error {
	ctrl.LoggerFrom(ctx).Info("Removing a new Disk that has the id of a stored one", "owner", p.disk.Spec.Owner)
	return p.deleteDisk(ctx)
}

func (p *pass) deleteDisk(ctx context.Context) error {
	if err := p.Client.Delete(ctx, p.disk, client.Preconditions{UID: &p.disk.UID}); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("deleting disk %s: %w", p.disk.Name, err)
	}
	return nil
}

// recoverStatus gives a Disk that was made again the status that it had.
func (p *pass) recoverStatus(ctx context.Context) error {
	found := p.backupToRecover()
	if found == nil {
		return nil
	}
	ctrl.LoggerFrom(ctx).Info("Recovering a Disk from its storage", "owner", found.Spec.Owner)
	p.disk.Status = found.Status
	if p.disk.Status.Operation != nil && !p.isReplacing() {
		// With no status to keep it off, a box may have written since the snapshot was cut.
		p.disk.Status.Operation.Attempt = p.newAttempt()
	}
	// The backups must name the earlier object until this has been stored.
	return p.writeStatus(ctx)
}
