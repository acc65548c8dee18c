package cmd

import (
	"context"
	"slices"

	"github.com/spf13/cobra"

	"github.com/kubectl-gpu/kubectl-gpu/plugin/client"
	"github.com/kubectl-gpu/kubectl-gpu/plugin/doctor"
)

func (a *app) doctor() *cobra.Command {
	var output format
	cmd := &cobra.Command{
		Use: "doctor", Args: cobra.NoArgs, Short: "Check the cluster and your access, and give the fix for each fault",
		Long: "Check the cluster and your access, and give the fix for each fault.\nIt changes nothing. It exits with 1 on a fault, and not on a warning.",
		Example: `  kubectl gpu doctor
  kubectl gpu doctor --as user2 --as-group researchers`,
		PreRun: func(*cobra.Command, []string) { a.fresh = true },
		RunE: a.withClient(func(ctx context.Context, c *client.Client, _ []string) error {
			findings, err := doctor.Examine(ctx, c)
			if err != nil {
				return err
			}
			err = output.print(a.Out, items[doctor.Finding]{findings}, func() error {
				t := newTable("CHECK", "STATUS", "FINDING")
				for _, f := range findings {
					t.add(f.Check, string(f.Status), f.Message)
					if t.paint(1, map[doctor.Status]colour{doctor.OK: green, doctor.Warning: yellow, doctor.Fault: red}[f.Status]); f.Fix != "" {
						t.add("", "", "Fix: "+f.Fix)
					}
				}
				return t.write(a.Out, a.coloured())
			})
			if err == nil && slices.ContainsFunc(findings, func(f doctor.Finding) bool { return f.Status == doctor.Fault }) {
				return exitStatus(1)
			}
			return err
		}),
	}
	output.addFlag(cmd)
	return cmd
}
