package cmd

import (
	"cmp"
	"context"
	"fmt"
	"strconv"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-gpu/kubectl-gpu/api/human"
	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
	"github.com/kubectl-gpu/kubectl-gpu/plugin/client"
	"github.com/kubectl-gpu/kubectl-gpu/plugin/remote"
)

// diskView is a disk as scripts see it.
type diskView struct {
	Name  string `json:"name"`
	ID    string `json:"id"`
	Owner string `json:"owner"`
	Size  string `json:"size"`
	Zone  string `json:"zone"`
	// State is Idle, InUse, Working, Archived or Deleted.
	State     string              `json:"state"`
	Reason    string              `json:"reason"`
	Holder    string              `json:"holder,omitempty"`
	LastUsed  *metav1.Time        `json:"lastUsed,omitempty"`
	DeletedAt *metav1.Time        `json:"deletedAt,omitempty"`
	Snapshots []v1alpha1.Snapshot `json:"snapshots"`
}

func viewOf(disk *v1alpha1.Disk) diskView {
	status, state := disk.Status, "Idle"
	switch {
	case disk.Spec.Deleted:
		state = "Deleted"
	case status.Message != "":
		state = "Working"
	case status.Holder != "":
		state = "InUse"
	case status.Archived:
		state = "Archived"
	}
	return diskView{
		Name: disk.Spec.Name, ID: disk.Name, Owner: disk.Spec.Owner, Size: human.Size(status.Size.Value()), Zone: status.Zone, State: state,
		Reason: cmp.Or(status.Message, status.Warning), Holder: status.Holder, LastUsed: status.LastUsed, DeletedAt: status.DeletedAt,
		Snapshots: append([]v1alpha1.Snapshot{}, status.Snapshots...),
	}
}

func (a *app) diskList() *cobra.Command {
	var owner string
	var all bool
	var output format
	cmd := &cobra.Command{
		Use: "list [NAME]", Aliases: []string{"ls"}, Args: cobra.MaximumNArgs(1), Short: "List your disks, or one disk's snapshots",
		Example: "  kubectl gpu disk list\n  kubectl gpu disk list default",
		RunE: a.withClient(func(ctx context.Context, c *client.Client, args []string) error {
			if len(args) == 1 {
				return a.listSnapshots(ctx, c, args[0], output)
			}
			disks, err := c.Disks(ctx, owner)
			if err != nil {
				return err
			}
			views := []diskView{}
			for _, disk := range disks {
				if all || !disk.Spec.Deleted {
					views = append(views, viewOf(&disk))
				}
			}
			return output.print(a.Out, items[diskView]{views}, func() error { return a.writeDisks(c, views) })
		}),
	}
	cmd.Flags().StringVar(&owner, "owner", "", "list another user's, or all")
	cmd.Flags().BoolVarP(&all, "all", "a", false, "include deleted disks")
	output.addFlag(cmd)
	return cmd
}

func (a *app) writeDisks(c *client.Client, views []diskView) error {
	if len(views) == 0 {
		a.notef("No disks in namespace %s. Your first reservation makes one.", c.Namespace)
		return nil
	}
	t := newTable("NAME", "SIZE", "ZONE", "STATE", "LAST USED", "SNAPSHOTS")
	for _, view := range views {
		name, used := view.Name, "never"
		if view.Owner != c.User {
			name = view.Owner + "/" + name
		}
		if view.Holder != "" {
			used = "now, by " + view.Holder
		} else if view.LastUsed != nil {
			used = human.Relative(view.LastUsed.Time, c.Now())
		}
		t.add(name, view.Size, dash(view.Zone), view.State, used, strconv.Itoa(len(view.Snapshots)))
		if view.Reason != "" {
			t.note(name + ": " + view.Reason)
		}
	}
	return t.write(a.Out, false)
}

func (a *app) listSnapshots(ctx context.Context, c *client.Client, ref string, output format) error {
	disk, err := c.FindDisk(ctx, ref)
	if err != nil {
		return err
	}
	snapshots := viewOf(disk).Snapshots
	return output.print(a.Out, items[v1alpha1.Snapshot]{snapshots}, func() error {
		t := newTable("SNAPSHOT", "TAKEN", "READY", "WHY")
		for _, s := range snapshots {
			ready := "no"
			if s.Ready {
				ready = "yes"
			}
			why := s.Reason
			if s.KeptUntil != nil {
				why += "; kept until " + human.Moment(s.KeptUntil.Time, c.Now())
			}
			t.add(s.Name, human.Moment(s.CreatedAt.Time, c.Now()), ready, why)
		}
		return t.write(a.Out, false)
	})
}

func (a *app) diskContents() *cobra.Command {
	var output format
	cmd := &cobra.Command{
		Use: "contents NAME [FOLDER]", Args: cobra.RangeArgs(1, 2), Short: "List the files on a disk, with no GPU",
		Example: "  kubectl gpu disk contents default checkpoints",
		RunE: a.withClient(func(ctx context.Context, c *client.Client, args []string) error {
			disk, err := c.FindDisk(ctx, args[0])
			if err != nil {
				return err
			}
			listing := keys.Listing{Items: []keys.File{}, TotalBytes: disk.Status.Size.Value()}
			if disk.Status.HasData || disk.Status.Holder != "" {
				box, done, err := a.openDisk(ctx, c, disk)
				if err != nil {
					return err
				}
				defer done()
				if err := eachRank(ctx, c, box, 0, func(_ int, conn *remote.Conn) (err error) {
					listing, err = conn.List(ctx, optional(args[1:]))
					return err
				}); err != nil {
					return err
				}
			}
			return output.print(a.Out, listing, func() error {
				t := newTable("MODE", "SIZE", "MODIFIED", "NAME")
				for _, file := range listing.Items {
					t.add(file.Mode, human.Size(file.Bytes), human.Clock(file.Modified, c.Now()), file.Name)
				}
				t.note(fmt.Sprintf("%s of %s used.", human.Size(listing.UsedBytes), human.Size(listing.TotalBytes)))
				return t.write(a.Out, false)
			})
		}),
	}
	output.addFlag(cmd)
	return cmd
}
