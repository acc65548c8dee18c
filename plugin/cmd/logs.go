package cmd

import (
	"bytes"
	"context"
	"fmt"
	"path"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/plugin/client"
	"github.com/kubectl-gpu/kubectl-gpu/plugin/remote"
)

func (a *app) logs() *cobra.Command {
	var follow bool
	var rank int
	cmd := &cobra.Command{
		Use: "logs [NAME]", Args: cobra.MaximumNArgs(1), Short: "Print a job's output, or a box's own log",
		Long:    "Print a job's output, or a box's own log. With -f, wait for it to start, follow\nit to its end, and exit with the job's status.",
		Example: "  kubectl gpu logs -f night",
		RunE: a.withClient(func(ctx context.Context, c *client.Client, args []string) error {
			box, err := c.Find(ctx, optional(args))
			if err == nil && follow {
				box, err = a.awaitStart(ctx, c, box)
			}
			if err != nil {
				return err
			}
			if follow && box.Options.Job {
				f := &follower{app: a, client: c, job: box, log: a.Out}
				return statusOf(f.follow(ctx))
			}
			if box.Options.Job {
				rank = 0 // Its log has every rank's lines.
			}
			return a.printLog(ctx, c, box, max(rank, 0), follow)
		}),
	}
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "keep printing")
	addRankFlag(cmd, &rank)
	return cmd
}

// awaitStart returns a reservation once it is up or over.
func (a *app) awaitStart(ctx context.Context, c *client.Client, box *client.Box) (*client.Box, error) {
	if box.State.Final() || box.State.Up() {
		return box, nil
	}
	box, err := a.awaitUp(ctx, c, box, 0)
	if box != nil && box.State.Final() {
		return box, nil
	}
	return box, err
}

func (a *app) printLog(ctx context.Context, c *client.Client, box *client.Box, rank int, follow bool) error {
	if !box.State.Final() && !box.State.Up() {
		return c.NotUp(box)
	}
	if box.IsRunningJob() {
		// The job's own log is whole, where Kubernetes' is cut when it grows large.
		counted := &follower{log: a.Out}
		err := eachRank(ctx, c, box, 0, func(_ int, conn *remote.Conn) error { return conn.JobLog(ctx, counted) })
		if err == nil || counted.printed > 0 {
			return err
		}
		// A job can end while the connection is being made.
		box, _ = c.Refresh(ctx, box)
		if box == nil || !box.State.Final() {
			return err
		}
	}
	if box.State.Final() {
		return a.printPastLog(ctx, c, box, rank)
	}
	_, err := c.Log(ctx, box, rank, corev1.PodLogOptions{Follow: follow}, a.Out)
	return err
}

// printPastLog prints what is kept of the log of a reservation that has ended.
func (a *app) printPastLog(ctx context.Context, c *client.Client, box *client.Box, rank int) error {
	var saved bytes.Buffer
	whole, err := c.Log(ctx, box, rank, corev1.PodLogOptions{}, &saved)
	if err != nil {
		return err
	}
	if _, err := a.Out.Write(saved.Bytes()); err != nil {
		return err
	}
	switch {
	case box.StoresJob() && box.StartedAt != nil && !whole:
		a.notef("That was the end of the log. For all of it: %s", logCommand(box))
	case saved.Len() == 0:
		a.notef("No log was kept for your login: %v", c.NotUp(box))
	}
	return nil
}

func logCommand(job *client.Box) string {
	return fmt.Sprintf("kubectl gpu cp %s:%s .", job.Name, path.Join(keys.JobDir(job.ID), keys.JobLog))
}

func folderCommand(job *client.Box) string {
	return fmt.Sprintf("kubectl gpu cp %s:%s .", job.Name, keys.JobDir(job.ID))
}
