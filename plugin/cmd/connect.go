package cmd

import (
	"cmp"
	"context"
	"os"
	"sync"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/kubectl-gpu/kubectl-gpu/api/ranked"
	"github.com/kubectl-gpu/kubectl-gpu/plugin/client"
	"github.com/kubectl-gpu/kubectl-gpu/plugin/remote"
)

type connectOptions struct {
	name        string
	words       []string
	rank        int
	agent, noRC bool
	// tty forces a terminal on or off. Unset, there is one if the user has one.
	tty *bool
}

func (a *app) connect() *cobra.Command {
	var o connectOptions
	var tty bool
	cmd := &cobra.Command{
		Use: "connect [NAME] [-- COMMAND...]", Aliases: []string{"ssh"}, Args: nameThenCommand(&o.name, &o.words),
		Short: "Open a shell in a box, or run a command there",
		Long: `Open a shell in a box, or run a command there and exit with its status.
One word after -- is a shell command line; several are a program and its arguments.`,
		Example: `  kubectl gpu connect
  kubectl gpu connect train -- 'nvidia-smi | head'
  kubectl gpu connect train --rank all -- torchrun train.py`,
		PreRunE: func(cmd *cobra.Command, _ []string) error {
			if cmd.Flags().Changed("tty") {
				o.tty = &tty
			}
			if o.rank == allRanks && len(o.words) == 0 {
				return usagef("--rank all needs a command after --")
			}
			return nil
		},
		RunE: a.withClient(func(ctx context.Context, c *client.Client, _ []string) error {
			box, err := c.FindUp(ctx, o.name)
			if err != nil {
				return err
			}
			return a.run(ctx, c, box, &o)
		}),
	}
	addRankFlag(cmd, &o.rank)
	cmd.Flags().BoolVarP(&o.agent, "forward-agent", "A", false, "let the box use your SSH agent while you are connected")
	cmd.Flags().BoolVar(&o.noRC, "no-rc", false, "skip the shell's start-up files, to get past a broken one")
	cmd.Flags().BoolVarP(&tty, "tty", "t", false, "force a terminal on, or off with --tty=false (default: if you have one)")
	return cmd
}

// run runs a shell or command in a box that is up.
func (a *app) run(ctx context.Context, c *client.Client, box *client.Box, o *connectOptions) error {
	command := remote.Command{Words: o.words, Stdin: a.In, Stdout: a.Out, Stderr: a.ErrOut, NoRC: o.noRC, ForwardAgent: o.agent}
	if o.rank == allRanks {
		return a.runOnAll(ctx, c, box, command)
	}
	conn, err := remote.Dial(ctx, c, box, o.rank)
	if err != nil {
		return err
	}
	defer conn.Close()
	if *cmp.Or(o.tty, new(a.interactive() && isTerminal(a.Out))) {
		out, _ := terminalOf(a.Out)
		command.Terminal = &remote.Terminal{Name: cmp.Or(os.Getenv("TERM"), "xterm"), Size: func() (int, int) {
			columns, rows, _ := term.GetSize(out)
			return cmp.Or(max(columns, 0), 80), cmp.Or(max(rows, 0), 24)
		}}
		if in, ok := terminalOf(a.In); ok {
			before, err := term.MakeRaw(in)
			if err != nil {
				return err
			}
			defer func() { _ = term.Restore(in, before) }() // The terminal has gone.
		}
	}
	return statusOf(conn.Run(ctx, command))
}

func statusOf(status int, err error) error {
	if err == nil && status != 0 {
		return exitStatus(status)
	}
	return err
}

// eachRank calls f at once for one rank or all, and returns the failure of the lowest.
func eachRank(ctx context.Context, c *client.Client, box *client.Box, which int, f func(rank int, conn *remote.Conn) error) error {
	var calls []func() error
	for rank := range max(len(box.Live.Pods), which+1) {
		if which != allRanks && which != rank {
			continue
		}
		calls = append(calls, func() error {
			conn, err := remote.Dial(ctx, c, box, rank)
			if err != nil {
				return err
			}
			defer conn.Close()
			return f(rank, conn)
		})
	}
	return client.Parallel(calls...)
}

func (a *app) runOnAll(ctx context.Context, c *client.Client, box *client.Box, command remote.Command) error {
	var mu sync.Mutex
	return eachRank(ctx, c, box, allRanks, func(rank int, conn *remote.Conn) error {
		stdout, stderr := ranked.NewWriter(a.Out, &mu, rank), ranked.NewWriter(a.ErrOut, &mu, rank)
		defer stdout.Flush()
		defer stderr.Flush()
		own := command
		own.Stdin, own.Stdout, own.Stderr = nil, stdout, stderr
		return statusOf(conn.Run(ctx, own))
	})
}
