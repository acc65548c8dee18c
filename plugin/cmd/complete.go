package cmd

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/kubectl-gpu/kubectl-gpu/api/reservation"
	"github.com/kubectl-gpu/kubectl-gpu/plugin/client"
)

// completionTimeout keeps the Tab key from hanging on a cluster that is away.
const completionTimeout = 3 * time.Second

func (a *app) completeWith(names func(context.Context, *client.Client) []string) cobra.CompletionFunc {
	return func(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
		ctx, cancel := context.WithTimeout(context.Background(), completionTimeout)
		defer cancel()
		c, err := a.client(ctx)
		if err != nil {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return names(ctx, c), cobra.ShellCompDirectiveNoFileComp
	}
}

// addCompletions gives live names to each command, by the word in its usage line.
// When the cluster does not answer there are simply none.
func (a *app) addCompletions(root *cobra.Command) {
	types := a.completeWith(func(ctx context.Context, c *client.Client) (names []string) {
		fleet, _ := c.Fleet(ctx)
		for _, t := range fleet.Types {
			names = append(names, t.Name)
		}
		return names
	})
	boxes := func(query client.Query) cobra.CompletionFunc {
		return a.completeWith(func(ctx context.Context, c *client.Client) (names []string) {
			found, _ := c.List(ctx, query)
			for _, box := range found {
				names = append(names, c.Ref(box))
			}
			return slices.Compact(slices.Sorted(slices.Values(names)))
		})
	}
	disks := func(more ...string) cobra.CompletionFunc {
		return a.completeWith(func(ctx context.Context, c *client.Client) []string {
			found, _ := c.Disks(ctx, "")
			for _, disk := range found {
				if !disk.Spec.Deleted {
					more = append(more, disk.Spec.Name)
				}
			}
			return more
		})
	}
	first := func(complete cobra.CompletionFunc) cobra.CompletionFunc {
		return func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
			if len(args) > 0 && !strings.Contains(cmd.Use, "NAME...") {
				return nil, cobra.ShellCompDirectiveNoFileComp
			}
			return complete(cmd, args, typed)
		}
	}
	for _, cmd := range root.Commands() {
		switch {
		case cmd.Name() == "disk":
			for _, sub := range cmd.Commands() {
				if sub.Name() != "create" && sub.Name() != "import" {
					sub.ValidArgsFunction = first(disks())
				}
			}
		case cmd.Flags().Lookup("gpu-type") != nil:
			cmd.ValidArgsFunction = cobra.NoFileCompletions
			for flag, complete := range map[string]cobra.CompletionFunc{"gpu-type": types, "disk": disks(reservation.NoDisk), "like": boxes(client.Query{Ended: true})} {
				_ = cmd.RegisterFlagCompletionFunc(flag, complete) // Not every command has each flag.
			}
		case strings.Contains(cmd.Use, "[TYPE]"):
			cmd.ValidArgsFunction = first(types)
		case strings.Contains(cmd.Use, "NAME"):
			cmd.ValidArgsFunction = first(boxes(client.Query{Ended: slices.Contains([]string{"show", "debug", "logs", "results"}, cmd.Name())}))
		}
	}
}
