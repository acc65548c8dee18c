package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/wait"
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
		return fmt.Errorf("the disk name %s is taken; give another", name)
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
	before, wanted := disk.Spec, *disk.Spec.DeepCopy()
	change(&wanted)
	if wanted.Name != before.Name || wanted.Owner != before.Owner || before.Deleted && !wanted.Deleted {
		others, err := c.Disks(ctx, wanted.Owner)
		if err != nil {
			return nil, err
		}
		if err := checkDiskName(others, wanted.Owner, wanted.Name); err != nil {
			return nil, err
		}
	}
	disks := c.Custom.Disks(c.Namespace)
	var edited *v1alpha1.Disk
	err := retry.RetryOnConflict(conflictRetry, func() error {
		current, err := disks.Get(ctx, disk.Name, metav1.GetOptions{})
		if err != nil {
			return fmt.Errorf("reading disk %s: %w", before.Name, err)
		}
		if current.Status.Purging {
			return fmt.Errorf("it is too late for disk %s: its time is up, and it is being destroyed", before.Name)
		}
		change(&current.Spec)
		current.Labels = reservation.UserLabels(current.Spec.Owner, nil)
		edited, err = disks.Update(ctx, current, metav1.UpdateOptions{})
		return err
	})
	return edited, err
}

// LastDeletedDisk returns the most recently deleted of the disks that NAME or OWNER/NAME meant.
func (c *Client) LastDeletedDisk(ctx context.Context, ref string) (*v1alpha1.Disk, error) {
	owner, name := SplitRef(ref)
	disks, err := c.Disks(ctx, owner)
	if err != nil {
		return nil, err
	}
	// An object's age says nothing, for it may have been made again.
	deletedAt := func(disk *v1alpha1.Disk) time.Time {
		if disk.Status.DeletedAt == nil {
			return c.Now()
		}
		return disk.Status.DeletedAt.Time
	}
	var last *v1alpha1.Disk
	for i := range disks {
		disk := &disks[i]
		if disk.Spec.Deleted && disk.Spec.Name == name && (last == nil || !deletedAt(disk).Before(deletedAt(last))) {
			last = disk
		}
	}
	if last == nil {
		return nil, fmt.Errorf("there is no deleted disk %q; `kubectl gpu disk list --all` shows those that can be brought back", name)
	}
	return last, nil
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
	if request.Action == v1alpha1.Restore || request.Action == v1alpha1.Move {
		if err := c.awaitRelease(ctx, disk); err != nil {
			return nil, err
		}
	}
	request.ID = rand.String(16)
	return c.EditDisk(ctx, disk, func(spec *v1alpha1.DiskSpec) { spec.Request = &request })
}

// releasePatience is longer than a box that has ended keeps its disk, with the usual grace.
const releasePatience = 3 * time.Minute

// awaitRelease waits for a disk whose holder has ended and has yet to let go, as one has just after it was read.
func (c *Client) awaitRelease(ctx context.Context, disk *v1alpha1.Disk) error {
	isSettled := func(ctx context.Context) (bool, error) {
		users, err := c.UsersOf(ctx, disk)
		if err != nil || slices.ContainsFunc(users, func(b *Box) bool { return b.StartedAt != nil }) {
			return true, err // The controller says who has it.
		}
		now, err := c.Custom.Disks(c.Namespace).Get(ctx, disk.Name, metav1.GetOptions{})
		return err == nil && now.Status.Holder == "", err
	}
	if disk.Status.Holder == "" {
		return nil
	}
	err := wait.PollUntilContextTimeout(ctx, 250*time.Millisecond, releasePatience, true, isSettled)
	if errors.Is(err, context.DeadlineExceeded) {
		return nil
	}
	return err
}

// WaitForDisk waits until the controller has done what a disk's spec asks,
// calling progress with what it is doing. If the disk cannot be used, it is
// returned with the error.
func (c *Client) WaitForDisk(ctx context.Context, disk *v1alpha1.Disk, progress func(string)) (*v1alpha1.Disk, error) {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	asked, answeredBefore := disk.Spec.Request, disk.Status.Answered
	changes := follow[v1alpha1.Disk](ctx, fail, c.Custom.Disks(c.Namespace), metav1.ListOptions{FieldSelector: "metadata.name=" + disk.Name})
	for {
		var found []v1alpha1.Disk
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case found = <-changes:
		}
		if len(found) == 0 && disk.Spec.Deleted {
			return disk, nil // The policy keeps deleted disks for no time at all.
		}
		if len(found) == 0 || found[0].UID != disk.UID {
			return nil, fmt.Errorf("the Disk object of %s was removed before the answer came, which loses no files; "+
				"see `kubectl gpu disk list` for whether this was done, and try again if not", disk.Spec.Name)
		}
		now := &found[0]
		status := now.Status
		observed := status.ObservedGeneration >= disk.Generation
		switch {
		case !observed && status.Message == "":
		case asked != nil && (now.Spec.Request == nil || now.Spec.Request.ID != asked.ID):
			return nil, errors.New("a later request took this one's place")
		case asked != nil && asked.ID != answeredBefore && status.Answered == asked.ID && status.Refusal != "":
			return nil, fmt.Errorf("disk %s was left as it is: %s", now.Spec.Name, status.Refusal)
		case observed && strings.HasPrefix(status.Message, "cannot") && !now.Spec.Deleted:
			return now, fmt.Errorf("disk %s %s", now.Spec.Name, status.Message)
		case observed && (asked == nil || status.Answered == asked.ID) && (status.Message == "" || now.Spec.Deleted):
			return now, nil
		default:
			progress("Disk " + now.Spec.Name + " " + cmp.Or(status.Message, "is being saved"))
		}
	}
}
