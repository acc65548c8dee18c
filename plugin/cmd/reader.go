package cmd

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/kubectl-gpu/kubectl-gpu/api/reservation"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
	"github.com/kubectl-gpu/kubectl-gpu/plugin/client"
)

// readerTime is far longer than a copy takes. A reader is cancelled when it is done.
const readerTime = 4 * time.Hour

// openDisk returns a box that has a disk: its holder, or else a small one that
// only reads it, which done ends.
func (a *app) openDisk(ctx context.Context, c *client.Client, disk *v1alpha1.Disk) (box *client.Box, done func(), err error) {
	if disk.Spec.Owner != c.User || disk.Spec.Deleted {
		return nil, nil, fmt.Errorf("only its owner can read disk %s, and only while it is not deleted", disk.Spec.Name)
	}
	users, err := c.UsersOf(ctx, disk)
	if err != nil {
		return nil, nil, err
	}
	if i := slices.IndexFunc(users, func(b *client.Box) bool { return b.StartedAt != nil && b.Type != v1alpha1.ReaderType }); i >= 0 {
		box, err = c.WaitUntilUp(ctx, users[i])
		return box, func() {}, err
	}
	return a.startReader(ctx, c, disk.Spec.Name)
}

// openJob returns a box that has the folder of a job which has ended.
func (a *app) openJob(ctx context.Context, c *client.Client, job *client.Box) (box *client.Box, done func(), err error) {
	if !c.Owns(job) {
		return nil, nil, fmt.Errorf("%s has ended, and only its owner can read its files", c.Ref(job))
	}
	if job.Options.SharedFolder {
		return a.startReader(ctx, c, reservation.NoDisk)
	}
	disks, err := c.Disks(ctx, "")
	if err != nil {
		return nil, nil, err
	}
	i := slices.IndexFunc(disks, func(disk v1alpha1.Disk) bool { return disk.Name == job.DiskID })
	if i < 0 {
		return nil, nil, fmt.Errorf("the files of %s were on the disk %s, which you no longer have", job.Name, job.Disk)
	}
	return a.openDisk(ctx, c, &disks[i])
}

func (a *app) startReader(ctx context.Context, c *client.Client, disk string) (box *client.Box, done func(), err error) {
	policy, err := c.Policy(ctx)
	if err != nil {
		return nil, nil, err
	}
	duration := min(readerTime, policy.MaxCPUDuration.D())
	reader, err := c.Reserve(ctx, client.Request{Type: v1alpha1.ReaderType, Disk: disk, WaitForDisk: true, Duration: duration})
	if err != nil {
		return nil, nil, err
	}
	done = func() {
		if err := c.Cancel(context.WithoutCancel(ctx), reader, "finished reading"); err != nil {
			a.notef("%v", stillStands(reader, err))
		}
	}
	line := statusLine{w: a.ErrOut}
	defer line.clear()
	box, err = c.Wait(ctx, reader, func(p client.Progress) bool {
		isSlow := p.ExpectedStart != nil && p.ExpectedStart.After(c.Now().Add(time.Minute))
		if isSlow || p.Reason+p.Activity != "" {
			line.show(progressOf(p, c.Now(), 0))
		}
		return p.State.Up()
	})
	if err == nil && !box.State.Up() {
		err = c.NotUp(box)
	}
	if err != nil {
		done()
	}
	return box, done, err
}
