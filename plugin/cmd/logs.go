package cmd

import (
	"context"
	"strings"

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
			if err == nil && follow && !box.State.Final() && !box.State.Up() {
				if _, err := a.awaitUp(ctx, c, box, 0); ctx.Err() != nil {
					return err
				}
				box, err = c.Find(ctx, box.Owner+"/"+box.ID)
			}
			if err != nil {
				return err
			}
			return a.runLogs(ctx, c, box, max(rank, 0), follow)
		}),
	}
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "keep printing")
	addRankFlag(cmd, &rank)
	return cmd
}

func (a *app) runLogs(ctx context.Context, c *client.Client, box *client.Box, rank int, follow bool) error {
	if !box.State.Final() && !box.State.Up() {
		return c.NotUp(box)
	}
	if box.Options.Job && box.State.Up() {
		// The log on the disk is whole, where Kubernetes' is cut when it grows large.
		reached := false
		err := eachRank(ctx, c, box, 0, func(_ int, conn *remote.Conn) error {
			reached = true
			defer conn.HoldJob(ctx).Close()
			return statusOf(conn.JobLog(ctx, a.Out, a.ErrOut, follow))
		})
		if reached {
			return err
		}
		// A short job can end while the connection is being made.
		if box, _ = c.Find(ctx, box.Owner+"/"+box.ID); box == nil || !box.State.Final() {
			return err
		}
	}
	var saved strings.Builder
	output := a.Out
	if box.State.Final() {
		output = &saved
	}
	whole, err := c.Log(ctx, box, rank, corev1.PodLogOptions{Follow: follow && !box.State.Final()}, output)
	if err != nil || !box.State.Final() {
		return err
	}
	switch _, _ = a.Out.Write([]byte(saved.String())); {
	case box.Options.Job && box.DiskID != "" && box.StartedAt != nil && !whole:
		a.notef("That was the end of the log. For all of it: %s", fetchCommand(box, keys.JobLog))
	case saved.Len() == 0:
		a.notef("No log was kept for your login: %v", c.NotUp(box))
	}
	status, ranToItsEnd := jobStatus(box)
	if !follow || !box.Options.Job {
		return nil
	}
	if !ranToItsEnd {
		return c.NotUp(box)
	}
	return statusOf(status, nil)
}
