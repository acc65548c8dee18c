package cmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/kubectl-gpu/kubectl-gpu/api/human"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
	"github.com/kubectl-gpu/kubectl-gpu/plugin/client"
)

func (a *app) disk() *cobra.Command {
	cmd := &cobra.Command{
		Use: "disk", Aliases: []string{"disks"}, Args: cobra.NoArgs, Short: "Manage the disks that hold your home",
		Long: "A disk is your /home/dev. It stays between reservations, and a snapshot is taken after each.",
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(a.diskList(), a.diskContents(), a.diskCreate(), a.diskClone(), a.diskImport(), a.diskRename(), a.diskResize(),
		a.diskSnapshot(), a.diskRestore(), a.diskMove(), a.diskGive(), a.diskDelete(), a.diskUndelete())
	return cmd
}

// diskChange makes a change, and returns the disk as it then is.
type diskChange func(ctx context.Context, c *client.Client, args []string) (*v1alpha1.Disk, error)

// changesDisk completes a command that changes a disk and waits for the controller.
func (a *app) changesDisk(cmd *cobra.Command, done string, change diskChange) *cobra.Command {
	var output format
	output.addFlag(cmd)
	cmd.RunE = a.withClient(func(ctx context.Context, c *client.Client, args []string) error {
		disk, err := change(ctx, c, args)
		if err == nil {
			disk, err = a.awaitDisk(ctx, c, disk)
		}
		if err != nil {
			return err
		}
		if strings.HasPrefix(disk.Status.Warning, "it cannot be resized") && cmd.Name() == "resize" {
			return fmt.Errorf("disk %s: %s", disk.Spec.Name, disk.Status.Warning)
		}
		return output.print(a.Out, viewOf(disk), func() error {
			_, err := fmt.Fprintf(a.Out, "disk %s %s\n", disk.Spec.Name, done)
			return err
		})
	})
	return cmd
}

func (a *app) awaitDisk(ctx context.Context, c *client.Client, disk *v1alpha1.Disk) (*v1alpha1.Disk, error) {
	line := statusLine{w: a.ErrOut}
	defer line.clear()
	done, err := c.WaitForDisk(ctx, disk, func(text string) { line.show(text, text) })
	switch {
	case errors.Is(err, context.Canceled):
		return nil, errors.New("stopped waiting; the work goes on, and `kubectl gpu disk list` shows it")
	case err == nil || done == nil || !wasNeverMade(disk, done):
		return done, err
	}
	// A disk that could not be made should not keep its name.
	_, dropErr := c.EditDisk(ctx, done, func(spec *v1alpha1.DiskSpec) { spec.Deleted = true })
	if dropErr != nil {
		return nil, fmt.Errorf("%w; and deleting it failed: %w", err, dropErr)
	}
	return nil, err
}

// wasNeverMade reports whether a disk that a command has just made never came to hold anything.
// A Disk that the controller made again is in its first generation too, but has storage.
func wasNeverMade(asked, now *v1alpha1.Disk) bool {
	justMade := asked.Generation == 1 && asked.Status.ObservedGeneration == 0
	hasSnapshot := slices.ContainsFunc(now.Status.Snapshots, func(s v1alpha1.Snapshot) bool { return s.Ready })
	return justMade && now.Status.Size.IsZero() && !hasSnapshot
}

// onDisk looks up the disk that the first argument names.
func onDisk(change func(ctx context.Context, c *client.Client, disk *v1alpha1.Disk, rest []string) (*v1alpha1.Disk, error)) diskChange {
	return func(ctx context.Context, c *client.Client, args []string) (*v1alpha1.Disk, error) {
		disk, err := c.FindDisk(ctx, args[0])
		if err != nil {
			return nil, err
		}
		return change(ctx, c, disk, args[1:])
	}
}

func parseDiskSize(text string) (*resource.Quantity, error) {
	bytes, err := human.ParseSize(text)
	// Volumes come in whole GiB.
	return resource.NewQuantity((bytes+1<<30-1)>>30<<30, resource.BinarySI), err
}

func addKeepFlag(cmd *cobra.Command, into **int, usage string) {
	addFlag(cmd, into, "keep", "", "N", usage, func(text string) (*int, error) {
		n, err := strconv.Atoi(strings.TrimSpace(text))
		if err != nil || n < 0 || n > 50 {
			return nil, errors.New("give a number from 0 to 50")
		}
		return &n, nil
	})
}

func (a *app) diskCreate() *cobra.Command {
	var spec v1alpha1.DiskSpec
	cmd := &cobra.Command{Use: "create NAME", Args: cobra.ExactArgs(1), Short: "Make an empty disk", Example: "  kubectl gpu disk create data --size 500Gi"}
	addFlag(cmd, &spec.Size, "size", "", "SIZE", "its size (default: the cluster's, usually 100Gi)", parseDiskSize)
	addKeepFlag(cmd, &spec.Keep, "how many automatic snapshots to keep (default: the cluster's, usually 5)")
	return a.changesDisk(cmd, "created", func(ctx context.Context, c *client.Client, args []string) (*v1alpha1.Disk, error) {
		spec.Name = args[0]
		return c.CreateDisk(ctx, spec)
	})
}

func (a *app) diskClone() *cobra.Command {
	cmd := &cobra.Command{Use: "clone NAME NEW", Args: cobra.ExactArgs(2), Short: "Copy a disk, even one in use", Example: "  kubectl gpu disk clone default experiment"}
	return a.changesDisk(cmd, "created", onDisk(func(ctx context.Context, c *client.Client, disk *v1alpha1.Disk, rest []string) (*v1alpha1.Disk, error) {
		return c.CloneDisk(ctx, disk, rest[0])
	}))
}

func (a *app) diskImport() *cobra.Command {
	spec := v1alpha1.DiskSpec{Source: &v1alpha1.DiskSource{}}
	cmd := &cobra.Command{
		Use: "import NAME --owner USER --claim CLAIM|--snapshot SNAPSHOT", Args: cobra.ExactArgs(1), Short: "Give a user a copy of a claim or snapshot (admins)",
		Long:    "Give a user a copy of a PersistentVolumeClaim or VolumeSnapshot in this namespace.\nThe original is not changed. Keep a snapshot until the disk has been used once.",
		Example: "  kubectl gpu disk import default --owner user1 --snapshot old-home",
	}
	cmd.Flags().StringVar(&spec.Owner, "owner", "", "the `USER` who gets it (default: you)")
	cmd.Flags().StringVar(&spec.Source.Claim, "claim", "", "the PersistentVolumeClaim's `NAME`")
	cmd.Flags().StringVar(&spec.Source.Snapshot, "snapshot", "", "the VolumeSnapshot's `NAME`")
	cmd.MarkFlagsOneRequired("claim", "snapshot")
	cmd.MarkFlagsMutuallyExclusive("claim", "snapshot")
	return a.changesDisk(cmd, "imported", func(ctx context.Context, c *client.Client, args []string) (*v1alpha1.Disk, error) {
		spec.Name = args[0]
		return c.CreateDisk(ctx, spec)
	})
}

func (a *app) diskRename() *cobra.Command {
	cmd := &cobra.Command{Use: "rename NAME NEW", Args: cobra.ExactArgs(2), Short: "Rename a disk", Example: "  kubectl gpu disk rename experiment paper"}
	return a.changesDisk(cmd, "renamed", onDisk(func(ctx context.Context, c *client.Client, disk *v1alpha1.Disk, rest []string) (*v1alpha1.Disk, error) {
		return c.EditDisk(ctx, disk, func(spec *v1alpha1.DiskSpec) { spec.Name = strings.ToLower(strings.TrimSpace(rest[0])) })
	}))
}

func (a *app) diskResize() *cobra.Command {
	var size *resource.Quantity
	cmd := &cobra.Command{Use: "resize NAME SIZE", Short: "Grow a disk, even one in use", Example: "  kubectl gpu disk resize default 200Gi"}
	cmd.Args = cobra.MatchAll(cobra.ExactArgs(2), func(_ *cobra.Command, args []string) (err error) {
		size, err = parseDiskSize(args[1])
		return err
	})
	return a.changesDisk(cmd, "is growing", onDisk(func(ctx context.Context, c *client.Client, disk *v1alpha1.Disk, _ []string) (*v1alpha1.Disk, error) {
		return c.EditDisk(ctx, disk, func(spec *v1alpha1.DiskSpec) { spec.Size = size })
	}))
}

func (a *app) diskSnapshot() *cobra.Command {
	var remove string
	var keep *int
	cmd := &cobra.Command{
		Use: "snapshot NAME", Args: cobra.ExactArgs(1), Short: "Take a snapshot that is kept until you delete it",
		Long:    "Take a snapshot that is kept until you delete it. `kubectl gpu disk list NAME` shows them all.",
		Example: "  kubectl gpu disk snapshot default\n  kubectl gpu disk snapshot default --keep 10",
	}
	cmd.Flags().StringVar(&remove, "delete", "", "delete this `SNAPSHOT` instead")
	addKeepFlag(cmd, &keep, "instead, set how many automatic snapshots the disk keeps")
	cmd.MarkFlagsMutuallyExclusive("delete", "keep")
	return a.changesDisk(cmd, "has its snapshots as you asked", onDisk(func(ctx context.Context, c *client.Client, disk *v1alpha1.Disk, _ []string) (*v1alpha1.Disk, error) {
		switch {
		case keep != nil:
			return c.EditDisk(ctx, disk, func(spec *v1alpha1.DiskSpec) { spec.Keep = keep })
		case remove != "":
			if !slices.ContainsFunc(disk.Status.Snapshots, func(s v1alpha1.Snapshot) bool { return s.Name == remove }) {
				return nil, fmt.Errorf("disk %s has no snapshot %q; `kubectl gpu disk list %[1]s` shows them", disk.Spec.Name, remove)
			}
			return c.Ask(ctx, disk, v1alpha1.DiskRequest{Action: v1alpha1.DeleteSnapshot, Snapshot: remove})
		}
		return c.Ask(ctx, disk, v1alpha1.DiskRequest{Action: v1alpha1.TakeSnapshot})
	}))
}

func (a *app) diskRestore() *cobra.Command {
	cmd := &cobra.Command{
		Use: "restore NAME SNAPSHOT", Args: cobra.ExactArgs(2), Short: "Take a disk back to a snapshot",
		Long: "Take a disk back to one of the snapshots that `kubectl gpu disk list NAME` shows.\n" +
			"What it holds now is kept as a snapshot too, for as long as a deleted disk is: usually 30 days.",
		Example: "  kubectl gpu disk restore default 3fa85f64",
	}
	return a.changesDisk(cmd, "restored; what it replaced is kept as a snapshot", onDisk(func(ctx context.Context, c *client.Client, disk *v1alpha1.Disk, rest []string) (*v1alpha1.Disk, error) {
		return c.Ask(ctx, disk, v1alpha1.DiskRequest{Action: v1alpha1.Restore, Snapshot: strings.ToLower(strings.TrimSpace(rest[0]))})
	}))
}

func (a *app) diskMove() *cobra.Command {
	var zone string
	cmd := &cobra.Command{Use: "move NAME --zone ZONE", Short: "Move a disk to another zone", Example: "  kubectl gpu disk move default --zone b"}
	cmd.Flags().StringVar(&zone, "zone", "", "the `ZONE` to move it to")
	cmd.Args = cobra.MatchAll(cobra.RangeArgs(1, 2), func(_ *cobra.Command, args []string) error {
		if zone = strings.TrimSpace(cmp.Or(zone, optional(args[1:]))); zone == "" {
			return errors.New("name a zone with --zone")
		}
		return nil
	})
	return a.changesDisk(cmd, "moved", onDisk(func(ctx context.Context, c *client.Client, disk *v1alpha1.Disk, _ []string) (*v1alpha1.Disk, error) {
		return c.Ask(ctx, disk, v1alpha1.DiskRequest{Action: v1alpha1.Move, Zone: zone})
	}))
}

func checkIdle(ctx context.Context, c *client.Client, disk *v1alpha1.Disk) error {
	users, err := c.UsersOf(ctx, disk)
	if err == nil && len(users) > 0 {
		return fmt.Errorf("disk %s is in use by %s; end that first, with: kubectl gpu cancel %[2]s", disk.Spec.Name, c.Ref(users[0]))
	}
	return err
}

func (a *app) diskGive() *cobra.Command {
	cmd := &cobra.Command{Use: "give OWNER/NAME USER", Args: cobra.ExactArgs(2), Short: "Hand a disk to another user (admins)", Example: "  kubectl gpu disk give user1/data user2"}
	return a.changesDisk(cmd, "handed over", onDisk(func(ctx context.Context, c *client.Client, disk *v1alpha1.Disk, rest []string) (*v1alpha1.Disk, error) {
		if err := checkIdle(ctx, c, disk); err != nil {
			return nil, err
		}
		return c.EditDisk(ctx, disk, func(spec *v1alpha1.DiskSpec) { spec.Owner = strings.TrimSpace(rest[0]) })
	}))
}

func (a *app) diskDelete() *cobra.Command {
	var yes bool
	cmd := &cobra.Command{
		Use: "delete NAME", Args: cobra.ExactArgs(1), Short: "Delete a disk",
		Long: "Delete a disk and its snapshots. It can be brought back for a time, usually 30 days.", Example: "  kubectl gpu disk delete experiment",
	}
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask")
	return a.changesDisk(cmd, "deleted; `kubectl gpu disk undelete` brings it back", onDisk(func(ctx context.Context, c *client.Client, disk *v1alpha1.Disk, _ []string) (*v1alpha1.Disk, error) {
		switch err := checkIdle(ctx, c, disk); {
		case err != nil:
			return nil, err
		case !yes && !a.interactive():
			return nil, errors.New("there is no terminal to ask on; add --yes to delete it")
		case !yes && !a.confirm(ctx, "Delete disk "+disk.Spec.Name+"?"):
			return nil, errors.New("nothing was deleted")
		}
		return c.EditDisk(ctx, disk, func(spec *v1alpha1.DiskSpec) { spec.Deleted = true })
	}))
}

func (a *app) diskUndelete() *cobra.Command {
	cmd := &cobra.Command{
		Use: "undelete NAME [NEW]", Args: cobra.RangeArgs(1, 2), Short: "Bring back a deleted disk",
		Long:    "Bring back the latest deleted disk of a name. If that has been taken since, give a NEW one.",
		Example: "  kubectl gpu disk undelete experiment",
	}
	return a.changesDisk(cmd, "is back", func(ctx context.Context, c *client.Client, args []string) (*v1alpha1.Disk, error) {
		disk, err := c.LastDeletedDisk(ctx, args[0])
		if err != nil {
			return nil, err
		}
		name := cmp.Or(strings.ToLower(optional(args[1:])), disk.Spec.Name)
		return c.EditDisk(ctx, disk, func(spec *v1alpha1.DiskSpec) { spec.Deleted, spec.Name = false, name })
	})
}
