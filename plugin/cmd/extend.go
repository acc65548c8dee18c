package cmd

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/kubectl-gpu/kubectl-gpu/api/human"
	"github.com/kubectl-gpu/kubectl-gpu/plugin/client"
)

func (a *app) extend() *cobra.Command {
	var more time.Duration
	var until time.Time
	var output format
	cmd := &cobra.Command{
		Use: "extend [NAME] --hours H|--duration D|--until TIME|--max", Args: cobra.MaximumNArgs(1),
		Short: "Keep a box for longer",
		Long:  "Keep a box for longer. It is granted if it breaks no promise to anyone who waits;\notherwise you are told the longest that is possible.",
		Example: `  kubectl gpu extend --hours 2
  kubectl gpu extend train --max`,
		RunE: a.withClient(func(ctx context.Context, c *client.Client, args []string) error {
			box, err := c.FindLive(ctx, optional(args))
			if err != nil {
				return err
			}
			if more > 0 {
				box, err = c.ExtendBy(ctx, box, more)
			} else {
				box, err = c.Extend(ctx, box, until)
			}
			if err != nil {
				return err
			}
			return output.print(a.Out, box, func() error {
				_, err := fmt.Fprintf(a.Out, "%s now ends at %s\n", c.Ref(box), human.Moment(box.ExpiresAt.Time, c.Now()))
				return err
			})
		}),
	}
	addDurationFlags(cmd, &more, "how much longer")
	addFlag(cmd, &until, "until", "", "TIME", "the new end, in local time", func(text string) (time.Time, error) { return human.ParseTime(text, a.now(), a.now()) })
	cmd.Flags().Bool("max", false, "take the longest that is possible")
	cmd.MarkFlagsOneRequired("hours", "duration", "until", "max")
	cmd.MarkFlagsMutuallyExclusive("hours", "duration", "until", "max")
	output.addFlag(cmd)
	return cmd
}
