package cmd

import (
	"fmt"
	"runtime"

	"github.com/spf13/cobra"

	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
	"github.com/kubectl-gpu/kubectl-gpu/api/version"
)

func (a *app) version() *cobra.Command {
	var output format
	cmd := &cobra.Command{
		Use: "version", Args: cobra.NoArgs, Short: "Print the plugin's version",
		RunE: func(*cobra.Command, []string) error {
			info := map[string]string{"version": version.String(), "api": v1alpha1.GroupVersion.String(), "platform": runtime.GOOS + "/" + runtime.GOARCH}
			return output.print(a.Out, info, func() error {
				_, err := fmt.Fprintf(a.Out, "kubectl gpu %s (%s, %s)\n", info["version"], info["api"], info["platform"])
				return err
			})
		},
	}
	output.addFlag(cmd)
	return cmd
}
