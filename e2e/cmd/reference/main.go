// Command reference prints docs/commands.md from the plugin's own help.
package main

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericiooptions"

	"github.com/kubectl-gpu/kubectl-gpu/plugin/cmd"
)

func main() {
	fmt.Print("# Commands\n\n<!-- Written by `make generate` from the commands' own help. -->\n\n" +
		"Every command also takes kubectl's own flags, such as `--context` and `-n`. The exit status is 0, 1 for a\n" +
		"failure, 2 for wrong usage, or a remote command's own.\n")
	describe(cmd.NewRoot(genericiooptions.IOStreams{}))
}

func describe(parent *cobra.Command) {
	for _, command := range parent.Commands() {
		if command.Hidden {
			continue
		}
		fmt.Printf("\n## %s\n\n%s\n\n```\n%s\n", strings.TrimPrefix(command.CommandPath(), "kubectl gpu "), cmp.Or(command.Long, command.Short+"."), strings.TrimSuffix(command.UseLine(), " [flags]"))
		if flags := cmd.FlagHelp(command); flags != "" {
			fmt.Printf("\n%s", flags)
		}
		if command.Example != "" {
			fmt.Printf("\nExamples:\n%s\n", command.Example)
		}
		fmt.Println("```")
		describe(command)
	}
}
