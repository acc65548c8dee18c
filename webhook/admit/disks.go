package admit

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admission/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/kubectl-gpu/kubectl-gpu/api/human"
	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/reservation"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
)

// handleDisk checks what a user does to a Disk. It is not called for admins.
func (h *Handler) handleDisk(ctx context.Context, request admission.Request) admission.Response {
	var disk, before v1alpha1.Disk
	err := json.Unmarshal(request.Object.Raw, &disk)
	if request.Operation == admissionv1.Update {
		err = errors.Join(err, json.Unmarshal(request.OldObject.Raw, &before))
	}
	facts, gatherErr := h.gather(ctx, request)
	if err == nil && gatherErr == nil {
		gatherErr = h.refreshDisks(ctx, facts)
	}
	if err := errors.Join(err, gatherErr); err != nil {
		return admission.Errored(http.StatusInternalServerError, err)
	}
	if err := checkDisk(&disk, &before, facts); err != nil {
		return admission.Denied(err.Error())
	}
	return admission.Allowed("")
}

// checkDisk checks a new disk, when before is empty, or a change to one.
func checkDisk(disk, before *v1alpha1.Disk, facts *Facts) error {
	spec, isNew := disk.Spec, before.Name == ""
	others := slices.DeleteFunc(facts.ownDisks(), func(other v1alpha1.Disk) bool { return other.Name == disk.Name })
	_, nameIsFree := reservation.FindDisk(others, spec.Name)
	switch {
	case spec.Owner != facts.Owner || !isNew && before.Spec.Owner != facts.Owner:
		return errors.New("only its owner can use or change a disk, and only an admin can hand one over")
	case isNew && !strings.HasPrefix(disk.Name, keys.PrivateName(facts.Owner, "")):
		return fmt.Errorf("the id of a disk of yours must begin with %s", keys.PrivateName(facts.Owner, ""))
	case len(disk.Name) > 50 || !maps.Equal(disk.Labels, reservation.UserLabels(facts.Owner, nil)) ||
		len(disk.OwnerReferences) > 0 || !equality.Semantic.DeepEqual(disk.Finalizers, before.Finalizers):
		return errors.New("a disk's id and labels are not for setting by hand; use `kubectl gpu disk`")
	case spec.Name == reservation.NoDisk:
		return errors.New("a disk cannot be named none, which means no disk")
	case !spec.Deleted && nameIsFree == nil:
		return fmt.Errorf("you already have a disk named %s", spec.Name)
	case !isNew && spec.Size != nil && !equality.Semantic.DeepEqual(spec.Size, before.Spec.Size) && spec.Size.Cmp(before.Status.Size) < 0:
		return fmt.Errorf("a disk can only grow, and %s is %s", before.Spec.Name, human.Size(before.Status.Size.Value()))
	case spec.Size != nil && spec.Size.Value() < 1<<30:
		return errors.New("the smallest disk is 1Gi")
	}
	if source := spec.Source; isNew && source != nil {
		if source.Claim != "" || source.Snapshot != "" {
			return errors.New("only an admin can import a claim or a snapshot")
		}
		if !slices.ContainsFunc(others, func(other v1alpha1.Disk) bool { return other.Name == source.Disk }) {
			return errors.New("you can clone only a disk of your own")
		}
	}
	if _, err := reservation.StorageClass(facts.Policy.Disks, facts.StorageClasses); isNew && err != nil {
		return fmt.Errorf("a disk cannot be made: %w", err)
	}
	if !spec.Deleted && (isNew || before.Spec.Deleted || !equality.Semantic.DeepEqual(spec.Size, before.Spec.Size)) {
		return checkDiskQuota(facts, disk)
	}
	return nil
}
