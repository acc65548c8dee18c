package cmd

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/kubectl-gpu/kubectl-gpu/api/human"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
	"github.com/kubectl-gpu/kubectl-gpu/plugin/client"
)

func (a *app) list() *cobra.Command {
	var query client.Query
	var watch bool
	var output format
	cmd := &cobra.Command{
		Use: "list", Aliases: []string{"ls"}, Args: cobra.NoArgs,
		Short: "List your reservations",
		Long:  "List your live reservations, those shared with you, and any that failed in the last hour.",
		Example: `  kubectl gpu list
  kubectl gpu list --owner all
  kubectl gpu list --all -o json`,
		RunE: a.withClient(func(ctx context.Context, c *client.Client, _ []string) error {
			if watch {
				redraw := a.redraw(output)
				return c.WatchList(ctx, query, func(boxes []*client.Box) error {
					return redraw(func(w io.Writer) error { return a.writeList(w, c, boxes, output) })
				})
			}
			boxes, err := c.List(ctx, query)
			if err != nil {
				return err
			}
			if len(boxes) == 0 && output == "" {
				a.notef("No reservations in namespace %s.", c.Namespace)
				return nil
			}
			return a.writeList(a.Out, c, boxes, output)
		}),
	}
	cmd.Flags().BoolVarP(&query.Ended, "all", "a", false, "include those that have ended")
	cmd.Flags().StringVar(&query.Owner, "owner", "", "list another user's, or all")
	cmd.Flags().BoolVarP(&watch, "watch", "w", false, "keep showing changes")
	output.addFlag(cmd)
	return cmd
}

var stateColours = map[v1alpha1.State]colour{
	v1alpha1.Active: green, v1alpha1.Queued: yellow, v1alpha1.Starting: yellow, v1alpha1.Degraded: red, v1alpha1.Failed: red,
}

func (a *app) writeList(w io.Writer, c *client.Client, boxes []*client.Box, output format) error {
	return output.print(w, items[*client.Box]{boxes}, func() error {
		withOwner := slices.ContainsFunc(boxes, func(b *client.Box) bool { return !c.Owns(b) })
		row := func(name, owner string, rest ...string) []string {
			if withOwner {
				return append([]string{name, owner}, rest...)
			}
			return append([]string{name}, rest...)
		}
		t := newTable(row("NAME", "OWNER", "TYPE", "GPUS", "STATE", "TIME")...)
		for _, box := range boxes {
			count := strconv.Itoa(box.GPUs)
			if box.CPUs > 0 {
				count = human.Count(box.CPUs, "CPU")
			}
			when := timeOf(box, c.Now())
			if box.IdleSince != nil && box.State.Up() {
				when += ", idle for " + human.Rough(c.Now().Sub(box.IdleSince.Time))
			}
			cells := row(box.Name, box.Owner, box.Type, count, string(box.State), when)
			t.add(cells...)
			t.paint(len(cells)-2, stateColours[box.State])
			if box.Reason != "" && (!box.State.Final() || box.State == v1alpha1.Failed) {
				t.note(box.Name + ": " + box.Reason)
			}
			for _, notice := range box.Notices {
				t.note(box.Name + ": " + notice)
			}
		}
		return t.write(w, a.coloured())
	})
}

// timeOf gives the time that matters most in a reservation's state.
func timeOf(box *client.Box, now time.Time) string {
	switch {
	case box.EndedAt != nil:
		return "ended " + human.Relative(box.EndedAt.Time, now)
	case box.State.Final():
		return "ended now"
	case box.ExpiresAt != nil:
		return "ends " + human.Relative(box.ExpiresAt.Time, now)
	case box.ExpectedStart != nil && box.StartBy != nil:
		return fmt.Sprintf("starts %s, by %s", human.Relative(box.ExpectedStart.Time, now), human.Clock(box.StartBy.Time, now))
	case box.Reason != "":
		return "no start foreseen"
	}
	return "being planned"
}

// sizeOf describes what a reservation holds: "2 x h100".
func sizeOf(box *client.Box) string { return fmt.Sprintf("%d x %s", box.GPUs+box.CPUs, box.Type) }
