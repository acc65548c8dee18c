package main

import (
	"cmp"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericiooptions"

	"github.com/kubectl-gpu/kubectl-gpu/plugin/cmd"
)

func writeCommands(w io.Writer) error {
	fmt.Fprint(w, "# Commands\n\n<!-- Written by `make generate` from the commands' own help. -->\n\n"+
		"Every command also takes kubectl's own flags, such as `--context` and `-n`. The exit status is 0, 1 for a\n"+
		"failure, 2 for wrong usage, or a remote command's own.\n")
	describe(w, cmd.NewRoot(genericiooptions.IOStreams{}))
	return nil
}

func describe(w io.Writer, parent *cobra.Command) {
	for _, command := range parent.Commands() {
		if command.Hidden {
			continue
		}
		fmt.Fprintf(w, "\n## %s\n\n%s\n\n```\n%s\n", strings.TrimPrefix(command.CommandPath(), "kubectl gpu "), cmp.Or(command.Long, command.Short+"."), strings.TrimSuffix(command.UseLine(), " [flags]"))
		if flags := cmd.FlagHelp(command); flags != "" {
			fmt.Fprintf(w, "\n%s", flags)
		}
		if command.Example != "" {
			fmt.Fprintf(w, "\nExamples:\n%s\n", command.Example)
		}
		fmt.Fprintln(w, "```")
		describe(w, command)
	}
}
