package reservation

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-gpu/kubectl-gpu/api/human"
	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
)

// DefaultDisk is the disk of a request that names none. It is made on first use.
const DefaultDisk = "default"

// Reasons of the webhook's refusals that the plugin acts on.
const (
	// DiskBusy means that another reservation has the disk.
	DiskBusy metav1.StatusReason = "DiskBusy"
	// LoginsMerged means that the policy's userNames would take the user for someone else.
	LoginsMerged metav1.StatusReason = "LoginsMerged"
)

// IsOfDisk reports whether the controller made a claim or snapshot for the disk
// with an id. Its name proves nothing: Kubernetes names a claim after any pod that
// has an ephemeral volume.
func IsOfDisk(object metav1.Object, id string) bool {
	return object.GetLabels()[keys.DiskID] == id && object.GetAnnotations()[keys.Owner] != "" &&
		strings.HasPrefix(object.GetName(), id) && metav1.GetControllerOf(object) == nil
}

// ForeignClaim reads on from "the disk", when a claim that is not the disk's has its name.
const ForeignClaim = "cannot be used: a claim that kubectl gpu did not make has its name, and an admin must remove that claim"

// CannotResize begins a disk's warning when the storage has refused its size.
const CannotResize = "it cannot be resized: "

// FindDisk returns the one of a user's disks that has a name and is not deleted.
func FindDisk(disks []v1alpha1.Disk, typed string) (*v1alpha1.Disk, error) {
	name := strings.ToLower(strings.TrimSpace(typed))
	var names []string
	var found *v1alpha1.Disk
	deleted := false
	for i := range disks {
		switch disk := &disks[i]; {
		case disk.Spec.Deleted:
			deleted = deleted || disk.Spec.Name == name
		case disk.Spec.Name != name:
			names = append(names, disk.Spec.Name)
		case found == nil || disk.CreationTimestamp.Before(&found.CreationTimestamp):
			found = disk
		}
	}
	switch near := human.Near(name, append(names, NoDisk)); {
	case found != nil:
		return found, nil
	case deleted:
		return nil, fmt.Errorf("your disk %s is deleted; to bring it back, run: kubectl gpu disk undelete %[1]s", name)
	case len(near) > 0:
		return nil, fmt.Errorf("you have no disk %q; did you mean %s?", name, strings.Join(near, " or "))
	}
	return nil, fmt.Errorf("you have no disk %q; `kubectl gpu disk list` shows yours, and `kubectl gpu disk create` makes one", name)
}

// NewDiskID returns the id for a new disk. It depends only on what the owner
// has, so that two requests that race for a name get the same disk.
func NewDiskID(owner, name string, disks []v1alpha1.Disk) string {
	for generation := 0; ; generation++ {
		id := keys.PrivateName(owner, keys.Hash(name, strconv.Itoa(generation))[:10])
		if !slices.ContainsFunc(disks, func(disk v1alpha1.Disk) bool { return disk.Name == id }) {
			return id
		}
	}
}

// StorageClass returns the class that disks are made in.
func StorageClass(policy v1alpha1.DiskPolicy, classes []storagev1.StorageClass) (*storagev1.StorageClass, error) {
	i := slices.IndexFunc(classes, func(class storagev1.StorageClass) bool {
		return class.Name == policy.StorageClass || policy.StorageClass == "" && class.Annotations["storageclass.kubernetes.io/is-default-class"] == "true"
	})
	problem := "the cluster has no default StorageClass"
	switch {
	case i >= 0 && !strings.HasPrefix(classes[i].Provisioner, "kubernetes.io/no-provisioner"):
		return &classes[i], nil
	case i >= 0:
		problem = "the StorageClass " + classes[i].Name + " cannot make volumes"
	case policy.StorageClass != "":
		problem = "the StorageClass " + policy.StorageClass + " does not exist"
	}
	return nil, fmt.Errorf("%s; an admin must create one with a CSI driver, and make it the default or name it in the GPUPolicy's disks.storageClass", problem)
}
