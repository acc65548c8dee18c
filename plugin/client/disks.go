package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/util/retry"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/reservation"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
)

// Disks returns the disks of an owner or of Everyone, or with "" the user's, deleted ones too.
func (c *Client) Disks(ctx context.Context, owner string) ([]v1alpha1.Disk, error) {
	options := metav1.ListOptions{LabelSelector: keys.UserLabel(cmp.Or(owner, c.User))}
	if owner == Everyone {
		options = metav1.ListOptions{}
	}
	list, err := c.Custom.Disks(c.Namespace).List(ctx, options)
	if err != nil {
		return nil, err
	}
	slices.SortFunc(list.Items, func(a, b v1alpha1.Disk) int {
		return cmp.Or(cmp.Compare(a.Spec.Owner, b.Spec.Owner), cmp.Compare(a.Spec.Name, b.Spec.Name), a.CreationTimestamp.Compare(b.CreationTimestamp.Time))
	})
	return list.Items, nil
}

// SplitRef reads NAME or OWNER/NAME. An owner's name can hold slashes itself.
func SplitRef(ref string) (owner, name string) {
	ref = strings.TrimSpace(ref)
	i := strings.LastIndex(ref, "/")
	return ref[:max(i, 0)], strings.ToLower(ref[i+1:])
}

// FindDisk returns the disk that NAME or OWNER/NAME means.
func (c *Client) FindDisk(ctx context.Context, ref string) (*v1alpha1.Disk, error) {
	owner, name := SplitRef(ref)
	disks, err := c.Disks(ctx, owner)
	if err != nil {
		return nil, err
	}
	return reservation.FindDisk(disks, name)
}

// CreateDisk makes a disk. Its owner is the user, unless the spec names another.
func (c *Client) CreateDisk(ctx context.Context, spec v1alpha1.DiskSpec) (*v1alpha1.Disk, error) {
	spec.Name, spec.Owner = strings.ToLower(strings.TrimSpace(spec.Name)), cmp.Or(spec.Owner, c.User)
	disks, err := c.Disks(ctx, Everyone)
	if err := cmp.Or(err, checkDiskName(disks, spec.Owner, spec.Name)); err != nil {
		return nil, err
	}
	return c.Custom.Disks(c.Namespace).Create(ctx, &v1alpha1.Disk{
		ObjectMeta: metav1.ObjectMeta{Name: reservation.NewDiskID(spec.Owner, spec.Name, disks), Labels: reservation.UserLabels(spec.Owner, nil)}, Spec: spec,
	}, metav1.CreateOptions{})
}

// checkDiskName is for admins, whom the webhook does not check, and gives
// everyone a better message than the schema's.
func checkDiskName(disks []v1alpha1.Disk, owner, name string) error {
	if name == reservation.NoDisk {
		return errors.New("a disk cannot be named none, which means no disk")
	}
	if slices.ContainsFunc(disks, func(d v1alpha1.Disk) bool { return d.Spec.Owner == owner && d.Spec.Name == name && !d.Spec.Deleted }) {
		return fmt.Errorf("the disk name %s is taken", name)
	}
	return reservation.CheckName(name)
}

// CloneDisk makes a copy of a disk as it is now. With no name, it picks one.
func (c *Client) CloneDisk(ctx context.Context, original *v1alpha1.Disk, name string) (*v1alpha1.Disk, error) {
	stem := original.Spec.Name[:min(len(original.Spec.Name), reservation.MaxNameLength-5)]
	return c.CreateDisk(ctx, v1alpha1.DiskSpec{
		Name: cmp.Or(name, stem+"-"+rand.String(4)), Owner: original.Spec.Owner, Size: original.Spec.Size, Source: &v1alpha1.DiskSource{Disk: original.Name},
	})
}

// EditDisk changes a disk's spec.
func (c *Client) EditDisk(ctx context.Context, disk *v1alpha1.Disk, change func(*v1alpha1.DiskSpec)) (*v1alpha1.Disk, error) {
	disks, before := c.Custom.Disks(c.Namespace), disk.Spec
	wanted := *before.DeepCopy()
	if change(&wanted); wanted.Name != before.Name || wanted.Owner != before.Owner || before.Deleted && !wanted.Deleted {
		others, err := c.Disks(ctx, wanted.Owner)
		if err := cmp.Or(err, checkDiskName(others, wanted.Owner, wanted.Name)); err != nil {
			return nil, err
		}
	}
	id := disk.Name
	err := retry.RetryOnConflict(conflictRetry, func() (err error) {
		if disk, err = disks.Get(ctx, id, metav1.GetOptions{}); err != nil {
			return err
		}
		change(&disk.Spec)
		disk.Labels = reservation.UserLabels(disk.Spec.Owner, nil)
		disk, err = disks.Update(ctx, disk, metav1.UpdateOptions{})
		return err
	})
	return disk, err
}

// UsersOf returns the reservations that have a disk or wait for it.
func (c *Client) UsersOf(ctx context.Context, disk *v1alpha1.Disk) ([]*Box, error) {
	pods, err := c.Pods().List(ctx, metav1.ListOptions{LabelSelector: keys.UserLabel(disk.Spec.Owner)})
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(merge(pods.Items, nil), func(b *Box) bool { return b.DiskID != disk.Name || b.State.Final() }), nil
}

// Ask has the controller do something to a disk. WaitForDisk gets the answer.
func (c *Client) Ask(ctx context.Context, disk *v1alpha1.Disk, request v1alpha1.DiskRequest) (*v1alpha1.Disk, error) {
	request.ID = rand.String(16)
	return c.EditDisk(ctx, disk, func(spec *v1alpha1.DiskSpec) { spec.Request = &request })
}

// WaitForDisk waits until the controller has done what a disk's spec asks,
// calling progress with what it is doing.
func (c *Client) WaitForDisk(ctx context.Context, disk *v1alpha1.Disk, progress func(string)) (*v1alpha1.Disk, error) {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	asked, answeredBefore := disk.Spec.Request, disk.Status.Answered
	changes := follow[v1alpha1.Disk](ctx, fail, c.Custom.Disks(c.Namespace), metav1.ListOptions{FieldSelector: "metadata.name=" + disk.Name})
	for {
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case found := <-changes:
			if len(found) == 0 {
				return disk, nil
			}
			now := &found[0]
			switch status := now.Status; {
			case status.ObservedGeneration < disk.Generation && status.Message == "":
			case asked != nil && (now.Spec.Request == nil || now.Spec.Request.ID != asked.ID):
				return nil, errors.New("a later request took this one's place")
			case asked != nil && asked.ID != answeredBefore && status.Answered == asked.ID && status.Refusal != "":
				return nil, fmt.Errorf("disk %s was left as it is: %s", now.Spec.Name, status.Refusal)
			case strings.HasPrefix(status.Message, "cannot") && !now.Spec.Deleted:
				return now, fmt.Errorf("disk %s %s", now.Spec.Name, status.Message)
			case status.ObservedGeneration >= disk.Generation && (asked == nil || status.Answered == asked.ID) && (status.Message == "" || now.Spec.Deleted):
				return now, nil
			default:
				progress("Disk " + now.Spec.Name + " " + cmp.Or(status.Message, "is being saved"))
			}
		}
	}
}
