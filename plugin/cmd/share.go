package cmd

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kubectl-gpu/kubectl-gpu/api/human"
	"github.com/kubectl-gpu/kubectl-gpu/plugin/client"
)

func (a *app) share() *cobra.Command {
	cmd := a.sharing((*client.Client).Share, "%s is now open to %s\n")
	cmd.Use, cmd.Short = "share NAME [USER] [--ssh-key FILE|github:NAME]", "Let someone into your box"
	cmd.Long = `Let someone into your box, by their Kubernetes user name, which they can get from
` + "`kubectl auth whoami`" + `. They get the same shell and files as you.

--ssh-key adds keys for that user, or with no user, for you.`
	cmd.Example = `  kubectl gpu share train user2
  kubectl gpu share train --ssh-key ~/.ssh/id_ed25519.pub`
	return cmd
}

func (a *app) unshare() *cobra.Command {
	cmd := a.sharing((*client.Client).Unshare, "%s is no longer open to %s\n")
	cmd.Use, cmd.Short = "unshare NAME [USER] [--ssh-key FILE|github:NAME]", "Put a guest out of your box, and end their connections"
	cmd.Example = "  kubectl gpu unshare train user2"
	return cmd
}

func (a *app) sharing(change func(*client.Client, context.Context, *client.Box, string, []string) error, report string) *cobra.Command {
	var keySources []string
	cmd := &cobra.Command{
		Args: cobra.MatchAll(cobra.RangeArgs(1, 2), func(_ *cobra.Command, args []string) error {
			if strings.TrimSpace(optional(args[1:])) == "" && len(keySources) == 0 {
				return errors.New("give the reservation's name and then a user, or --ssh-key")
			}
			return nil
		}),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, args []string) error {
			sshKeys, err := readKeys(ctx, keySources)
			if err != nil {
				return err
			}
			box, err := c.FindLive(ctx, args[0])
			if err != nil {
				return err
			}
			guest := strings.TrimSpace(optional(args[1:]))
			if err := change(c, ctx, box, guest, sshKeys); err != nil {
				return err
			}
			if guest == "" {
				guest = human.Count(len(sshKeys), "key")
			}
			_, err = fmt.Fprintf(a.Out, report, c.Ref(box), human.Plain(guest))
			return err
		}),
	}
	cmd.Flags().StringArrayVar(&keySources, "ssh-key", nil, "the public keys in `FILE`, or those of github:NAME")
	return cmd
}
