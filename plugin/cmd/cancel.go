package cmd

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kubectl-gpu/kubectl-gpu/plugin/client"
)

type cancelOptions struct {
	all, yes bool
	reason   string
	output   format
}

func (a *app) cancel() *cobra.Command {
	var o cancelOptions
	cmd := &cobra.Command{
		Use:   "cancel [NAME...]",
		Short: "End reservations and give their GPUs back",
		Long:  "End reservations and give their GPUs back. Programs in a box get SIGTERM, and the grace period to save their work.",
		Example: `  kubectl gpu cancel train
  kubectl gpu cancel --all --yes`,
		Args: func(_ *cobra.Command, args []string) error {
			if o.all && len(args) > 0 {
				return errors.New("give names or --all, not both")
			}
			if slices.ContainsFunc(args, func(name string) bool { return strings.TrimSpace(name) == "" }) {
				return errors.New("a name is empty")
			}
			return nil
		},
		RunE: a.withClient(func(ctx context.Context, c *client.Client, args []string) error { return a.runCancel(ctx, c, args, &o) }),
	}
	cmd.Flags().BoolVar(&o.all, "all", false, "cancel all of your reservations")
	cmd.Flags().BoolVarP(&o.yes, "yes", "y", false, "do not ask")
	cmd.Flags().StringVar(&o.reason, "reason", "", "`TEXT` for the record, and for anyone in the box")
	o.output.addFlag(cmd)
	return cmd
}

func (a *app) runCancel(ctx context.Context, c *client.Client, names []string, o *cancelOptions) error {
	boxes, err := toCancel(ctx, c, names, o.all)
	if err != nil {
		return err
	}
	// Ask unless the user has spelled out each name.
	var unsure []string
	for _, box := range boxes {
		if !box.State.Final() && !slices.ContainsFunc(names, func(name string) bool { return strings.EqualFold(name, c.Ref(box)) || name == box.ID }) {
			unsure = append(unsure, c.Ref(box))
		}
	}
	if len(unsure) > 0 && !o.yes && a.interactive() && !a.confirm(ctx, "Cancel "+strings.Join(unsure, ", ")+"?") {
		return errors.New("nothing was cancelled")
	}
	var failed error
	var report strings.Builder
	for i, box := range boxes {
		if box.State.Final() {
			a.notef("%s has already ended (%s).", c.Ref(box), box.State)
			continue
		}
		if err := c.Cancel(ctx, box, o.reason); err != nil {
			failed = errors.Join(failed, errors.New(client.Explain(err).Error()))
			continue
		}
		fmt.Fprintf(&report, "%s cancelled\n", c.Ref(box))
		if o.output != "" {
			boxes[i], err = c.Wait(ctx, box, func(client.Progress) bool { return false })
			failed = errors.Join(failed, err)
		}
	}
	if len(boxes) == 0 {
		a.notef("You have no reservations to cancel.")
	}
	return errors.Join(failed, o.output.print(a.Out, items[*client.Box]{boxes}, func() error {
		_, err := fmt.Fprint(a.Out, report.String())
		return err
	}))
}

// toCancel finds every reservation before any is cancelled, so that a typing mistake ends none.
func toCancel(ctx context.Context, c *client.Client, names []string, all bool) ([]*client.Box, error) {
	if all {
		boxes, err := c.List(ctx, client.Query{Owner: c.User})
		return slices.DeleteFunc(boxes, func(b *client.Box) bool { return b.State.Final() }), err
	}
	if len(names) == 0 {
		box, err := c.FindLive(ctx, "")
		return []*client.Box{box}, err
	}
	var boxes []*client.Box
	for _, name := range names {
		box, err := c.Find(ctx, name)
		if err != nil {
			return nil, err
		}
		if !slices.ContainsFunc(boxes, func(b *client.Box) bool { return b.UID == box.UID }) {
			boxes = append(boxes, box)
		}
	}
	return boxes, nil
}
