package cmd

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/kubectl-gpu/kubectl-gpu/api/human"
	"github.com/kubectl-gpu/kubectl-gpu/plugin/client"
	"github.com/kubectl-gpu/kubectl-gpu/plugin/remote"
)

func (a *app) debug() *cobra.Command {
	var output format
	cmd := &cobra.Command{
		Use: "debug [NAME]", Args: cobra.MaximumNArgs(1), Short: "Explain why a reservation waits, ended or cannot be reached",
		Example: "  kubectl gpu debug train",
		RunE: a.withClient(func(ctx context.Context, c *client.Client, args []string) error {
			d, err := remote.Diagnose(ctx, c, optional(args))
			if err != nil {
				return err
			}
			return output.print(a.Out, d, func() error { return describeDiagnosis(d, c.Now()).write(a.Out) })
		}),
	}
	output.addFlag(cmd)
	return cmd
}

func describeDiagnosis(d *remote.Diagnosis, now time.Time) (f fields) {
	// section gives the first of some lines a name.
	section := func(name string) func(format string, args ...any) {
		return func(format string, args ...any) {
			f.add(name, cmp.Or(fmt.Sprintf(format, args...), " "))
			name = ""
		}
	}
	f.add("Reservation", fmt.Sprintf("%s, %s, %s", d.Name, sizeOf(d.Box), timeOf(d.Box, now)))
	f.add("State", string(d.State))
	f.add("Why", d.Why)
	line := section("Out of memory")
	for _, kills := range d.OOMKills {
		line("%s in container %s of rank %d, last at %s", human.Count(kills.Count, "kill"), kills.Container, kills.Rank, human.Moment(kills.Last.Time, now))
	}
	line = section("Connecting")
	for _, check := range d.Checks {
		line("%s: %s", check.Step, cmp.Or(check.Fault, "ok"))
	}
	line = section("Timeline")
	for _, milestone := range d.Timeline {
		line("%s  %s", milestone.At.In(now.Location()).Format("Jan 2 15:04:05"), milestone.What)
	}
	line = section("Last log lines")
	for _, text := range d.Log {
		line("%s", text)
	}
	line = section("What to do")
	for _, advice := range d.Advice {
		line("To %s:", advice.To)
		line("  %s", advice.Command)
	}
	return f
}
