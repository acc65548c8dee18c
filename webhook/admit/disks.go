package admit

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/kubectl-gpu/kubectl-gpu/api/human"
	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/reservation"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
)

// admitDisk checks what a user does to a Disk. It is not called for admins.
func (h *Handler) admitDisk(ctx context.Context, request admission.Request) (changes, error) {
	disk, before, err := decode[v1alpha1.Disk](request)
	if err != nil {
		return changes{}, err
	}
	facts, err := h.gather(ctx, request)
	if err != nil {
		return changes{}, err
	}
	if err := checkDisk(disk, before, facts); err != nil {
		return changes{}, err
	}
	grows := before.Name == "" || before.Spec.Deleted || !equality.Semantic.DeepEqual(disk.Spec.Size, before.Spec.Size)
	if disk.Spec.Deleted || !grows && disk.Spec.Name == before.Spec.Name {
		return changes{}, nil
	}
	return changes{}, h.inTurn(ctx, request, facts, disk, func() error {
		if err := checkBesideOthers(disk, before, facts); err != nil || !grows {
			return err
		}
		// A clone that has yet to be made grows with what it copies.
		facts.Disks = upsert(facts.Disks, *disk, func(disk v1alpha1.Disk) string { return disk.Name })
		return checkDiskQuota(facts, disk)
	})
}

// admitFirstDisk takes a turn for the default disk that the controller will make for a box.
func (h *Handler) admitFirstDisk(ctx context.Context, request admission.Request, facts *Facts, id string) error {
	if id == "" || slices.ContainsFunc(facts.Disks, func(disk v1alpha1.Disk) bool { return disk.Name == id }) {
		return nil
	}
	disk := &v1alpha1.Disk{ObjectMeta: metav1.ObjectMeta{Name: id, Generation: 1}}
	return h.inTurn(ctx, request, facts, disk, func() error {
		if found, missing := reservation.FindDisk(facts.ownDisks(), reservation.DefaultDisk); missing == nil && found.Name != id {
			return errors.New("another disk of yours was named default a moment ago; try again")
		}
		return checkDiskQuota(facts, disk)
	})
}

// Limits on what a user writes to a Disk.
const (
	maxDiskID              = 50
	maxDiskAnnotationBytes = 16 << 10
)

// checkDisk checks a new disk, when before is empty, or a change to one.
func checkDisk(disk, before *v1alpha1.Disk, facts *Facts) error {
	spec, isNew := disk.Spec, before.Name == ""
	resized := !equality.Semantic.DeepEqual(spec.Size, before.Spec.Size)
	annotationBytes := 0
	for key, value := range disk.Annotations {
		annotationBytes += len(key) + len(value)
	}
	switch {
	case spec.Owner != facts.Owner || !isNew && before.Spec.Owner != facts.Owner:
		return errors.New("only its owner can use or change a disk, and only an admin can hand one over")
	case isNew && !strings.HasPrefix(disk.Name, keys.PrivateName(facts.Owner, "")):
		return fmt.Errorf("the id of a disk of yours must begin with %s", keys.PrivateName(facts.Owner, ""))
	case len(disk.Name) > maxDiskID || !maps.Equal(disk.Labels, reservation.UserLabels(facts.Owner, nil)) ||
		len(disk.OwnerReferences) > 0 || !slices.Equal(disk.Finalizers, before.Finalizers):
		return errors.New("a disk's id and labels are not for setting by hand; use `kubectl gpu disk`")
	case annotationBytes > maxDiskAnnotationBytes:
		return fmt.Errorf("a disk's annotations can be at most %s", human.Size(maxDiskAnnotationBytes))
	case spec.Name == reservation.NoDisk:
		return errors.New("a disk cannot be named none, which means no disk")
	case spec.Deleted && (isNew || resized):
		return errors.New("a deleted disk cannot be made or resized; undelete it first")
	case resized && spec.Size != nil && exceeds(*spec.Size, v1alpha1.LargestDisk):
		return fmt.Errorf("the largest disk is %s", human.Size(v1alpha1.LargestDisk.Value()))
	case resized && spec.Size != nil && spec.Size.Cmp(v1alpha1.SmallestDisk) < 0:
		return fmt.Errorf("the smallest disk is %s", human.Size(v1alpha1.SmallestDisk.Value()))
	case resized && !isNew && (spec.Size == nil || spec.Size.Value() < leastSize(before, facts)):
		return fmt.Errorf("a disk can only grow, and %s is %s", before.Spec.Name, human.Size(leastSize(before, facts)))
	case !isNew:
		return nil
	case spec.Source != nil && (spec.Source.Claim != "" || spec.Source.Snapshot != ""):
		return errors.New("only an admin can import a claim or a snapshot")
	}
	if _, err := reservation.StorageClass(facts.Policy.Disks, facts.StorageClasses); err != nil {
		return fmt.Errorf("a disk cannot be made: %w", err)
	}
	return nil
}

// leastSize returns the size that a disk has or is growing to. Its status lags behind
// its volume, so a size can be taken back only once the storage has refused it.
func leastSize(disk *v1alpha1.Disk, facts *Facts) int64 {
	if disk.Status.ObservedGeneration == disk.Generation && strings.HasPrefix(disk.Status.Warning, reservation.CannotResize) {
		return disk.Status.Size.Value()
	}
	return facts.sizeOf(disk)
}

// checkBesideOthers checks what depends on the owner's other disks.
func checkBesideOthers(disk, before *v1alpha1.Disk, facts *Facts) error {
	isNew := before.Name == ""
	others := slices.DeleteFunc(facts.ownDisks(), func(other v1alpha1.Disk) bool { return !isNew && other.Name == disk.Name })
	if _, missing := reservation.FindDisk(others, disk.Spec.Name); missing == nil {
		return fmt.Errorf("you already have a disk named %s", disk.Spec.Name)
	}
	if !isNew {
		return nil
	}
	// A disk that was handed over keeps its maker's id, and its claim outlasts its Disk.
	if facts.HasClaim(disk.Name) {
		return fmt.Errorf("the id %s is taken; try again", disk.Name)
	}
	if source := disk.Spec.Source; source != nil && !slices.ContainsFunc(others, func(other v1alpha1.Disk) bool { return other.Name == source.Disk }) {
		return errors.New("you can clone only a disk of your own")
	}
	return nil
}
