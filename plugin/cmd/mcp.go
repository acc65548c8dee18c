package cmd

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/kubectl-gpu/kubectl-gpu/plugin/mcp"
)

func (a *app) mcp() *cobra.Command {
	return &cobra.Command{
		Use: "mcp", Args: cobra.NoArgs, Short: "Serve the Model Context Protocol, for a coding agent",
		Long: `Serve the Model Context Protocol on standard input and output, so that a coding
agent can check availability, reserve, run commands, copy files, extend, debug
and cancel, as you. Give your agent this as the server's command.`,
		Example: "  kubectl gpu mcp --context my-cluster",
		RunE: func(cmd *cobra.Command, _ []string) error {
			return mcp.Serve(cmd.Context(), a.client, os.Stdin, os.Stdout)
		},
	}
}
