package cmd

import (
	"context"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/kubectl-gpu/kubectl-gpu/api/hardware"
	"github.com/kubectl-gpu/kubectl-gpu/api/human"
	"github.com/kubectl-gpu/kubectl-gpu/plugin/client"
	"github.com/kubectl-gpu/kubectl-gpu/plugin/usage"
)

func (a *app) usage() *cobra.Command {
	query, period := client.Query{Ended: true}, 30*24*time.Hour
	var typed string
	var output format
	cmd := &cobra.Command{
		Use: "usage", Args: cobra.NoArgs, Short: "Show GPU-hours, waits and promises kept",
		Long: "Show GPU-hours by user, type and day, the waits, and the promises kept.\nA slice counts as its share of a GPU. -o csv writes a trace for simulate.",
		Example: `  kubectl gpu usage --since 7d
  kubectl gpu usage -t h100 -o csv | kubectl gpu simulate - --nodes 12`,
		RunE: a.withClient(func(ctx context.Context, c *client.Client, _ []string) error {
			boxes, err := c.List(ctx, query)
			if err != nil {
				return err
			}
			if typed != "" {
				fleet, err := c.Fleet(ctx)
				if err != nil {
					return err
				}
				t, err := hardware.FindType(fleet.Types, typed)
				if err != nil {
					return err
				}
				boxes = slices.DeleteFunc(boxes, func(b *client.Box) bool { return b.Type != t.Name })
			}
			now := c.Now()
			if output == "csv" {
				return usage.WriteTrace(a.Out, boxes, now.Add(-period), now)
			}
			report := usage.Summarise(boxes, now.Add(-period), now)
			return output.print(a.Out, report, func() error { return writeUsage(a.Out, report) })
		}),
	}
	addFlag(cmd, &period, "since", "", "D", "how far back to look (default 30d)", func(text string) (time.Duration, error) { return human.ParseDuration(text, 24*time.Hour) })
	cmd.Flags().StringVar(&query.Owner, "owner", client.Everyone, "count one user's only")
	cmd.Flags().StringVarP(&typed, "gpu-type", "t", "", "count one `TYPE` only")
	addFlag(cmd, &output, "output", "o", "json|yaml|csv", "print for a script", oneOf[format]("json", "yaml", "csv"))
	return cmd
}

const barWidth = 30

func writeUsage(w io.Writer, r *usage.Report) error {
	wait := func(seconds float64) string { return human.Rough(time.Duration(seconds * float64(time.Second))) }
	fmt.Fprintf(w, "Since %s: %s, %.1f GPU-hours.\nWaits: mean %s, 95th percentile %s, longest %s. Promises kept: %d of %d.\n",
		r.From.Format("Jan 2 15:04"), human.Count(r.Reservations, "reservation"), r.GPUHours,
		wait(r.MeanWaitSeconds), wait(r.P95WaitSeconds), wait(r.LongestWaitSeconds), r.PromisesKept, r.PromisesKept+r.PromisesMissed)
	for i, shares := range [][]usage.Share{r.ByUser, r.ByType, r.ByDay} {
		if len(shares) == 0 {
			continue
		}
		most := math.SmallestNonzeroFloat64
		for _, share := range shares {
			most = max(most, share.GPUHours)
		}
		t := newTable([]string{"USER", "TYPE", "DAY"}[i], "GPU-HOURS", "")
		for _, share := range shares {
			bar := strings.Repeat("#", int(math.Ceil(share.GPUHours/most*barWidth)))
			if share.IdleGPUHours > 0 {
				bar += fmt.Sprintf(" (%.1f idle)", share.IdleGPUHours)
			}
			t.add(share.Name, fmt.Sprintf("%.1f", share.GPUHours), bar)
		}
		fmt.Fprintln(w)
		if err := t.write(w, false); err != nil {
			return err
		}
	}
	return nil
}
