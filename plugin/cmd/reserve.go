package cmd

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kubectl-gpu/kubectl-gpu/api/human"
	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/reservation"
	"github.com/kubectl-gpu/kubectl-gpu/plugin/client"
)

type reserveOptions struct {
	requestFlags
	words             []string
	noWait, noConnect bool
	timeout           time.Duration
	dryRun            string
	output            format
}

func (a *app) reserve() *cobra.Command {
	var o reserveOptions
	cmd := &cobra.Command{
		Use: "reserve [NAME] -t TYPE [-- COMMAND...]", Args: nameThenCommand(&o.Name, &o.words),
		Short: "Reserve GPUs, wait for them, and open a shell",
		Long: `Reserve GPUs, wait for them, and open a shell. If they are busy, you are told
when you are expected to start, and promised a latest start.

With a command, it is run instead of the shell, and the box is kept. One word
after -- is a shell command line; several are a program and its arguments.`,
		Example: `  kubectl gpu reserve -t h100 -g 2 --hours 4
  kubectl gpu reserve train -t h100 -g 16 --at "tomorrow 9:00" --until 18:00 --no-wait
  kubectl gpu reserve --gpu-memory 20Gi -- nvidia-smi -L`,
		PreRunE: func(*cobra.Command, []string) error { return o.check(a.now()) },
		RunE: a.withClient(func(ctx context.Context, c *client.Client, _ []string) error {
			return a.runReserve(ctx, c, &o)
		}),
	}
	o.requestFlags.add(cmd)
	cmd.Flags().BoolVar(&o.noWait, "no-wait", false, "return as soon as it has a start time")
	cmd.Flags().BoolVar(&o.noConnect, "no-connect", false, "wait, but open no shell")
	addTimeoutFlag(cmd, &o.timeout)
	addFlag(cmd, &o.dryRun, "dry-run", "", "client|server", "create nothing: print the pod as sent, or as the cluster would make it", oneOf("client", "server", "none"))
	cmd.Flags().Lookup("dry-run").NoOptDefVal = "client"
	cmd.MarkFlagsMutuallyExclusive("no-wait", "timeout")
	o.output.addFlag(cmd)
	return cmd
}

func addTimeoutFlag(cmd *cobra.Command, into *time.Duration) {
	addFlag(cmd, into, "timeout", "", "D", "cancel it if it is not up within this time", func(text string) (time.Duration, error) { return human.ParseDuration(text, 0) })
}

func (o *reserveOptions) check(now time.Time) error {
	switch {
	case o.Type == "" && o.like == "" && o.gpuMemory == 0:
		return usagef("name a type with -t; `kubectl gpu availability` lists them")
	case len(o.words) > 0 && (o.noWait || o.noConnect):
		return usagef("a command needs a connection, so it cannot go with --no-wait or --no-connect")
	case len(o.words) > 0 && o.output != "" && o.dryRun == "":
		return usagef("-o and a command would both write to standard output")
	case o.dryRun == "client" && (o.Name == "server" || o.Name == "client"):
		return usagef("write --dry-run=%s, with the equals sign", o.Name)
	}
	return o.parse(now)
}

func (a *app) runReserve(ctx context.Context, c *client.Client, o *reserveOptions) error {
	request, err := a.resolve(ctx, c, &o.requestFlags)
	if err != nil {
		return err
	}
	if o.dryRun == "client" || o.dryRun == "server" {
		return a.dryRun(ctx, c, request, o)
	}
	box, err := a.create(ctx, c, request)
	if err != nil {
		return err
	}
	if o.noWait {
		box, err = a.awaitPlan(ctx, c, box)
	} else {
		box, err = a.awaitUp(ctx, c, box, o.timeout)
	}
	if err != nil {
		return err
	}
	connects := !o.noWait && !o.noConnect && o.output == ""
	switch {
	case connects && len(o.words) > 0:
		return a.run(ctx, c, box, &connectOptions{words: o.words})
	case connects && request.Jupyter && a.interactive():
		return a.runJupyter(ctx, c, box, 0)
	case connects && a.interactive() && isTerminal(a.Out):
		err := a.run(ctx, c, box, &connectOptions{})
		if now, findErr := c.Find(context.WithoutCancel(ctx), box.ID); findErr == nil && !now.State.Final() {
			a.notef("%s is still yours. `kubectl gpu connect %[1]s` goes back in, and `kubectl gpu cancel %[1]s` gives it up.", box.Name)
		}
		return err
	case request.Jupyter && !o.noWait:
		if err := a.checkJupyter(ctx, c, box); err != nil {
			return err
		}
	}
	return o.output.print(a.Out, box, func() error {
		_, err := fmt.Fprintln(a.Out, box.Name)
		return err
	})
}

// create makes the reservation, and says what the user should know about it.
func (a *app) create(ctx context.Context, c *client.Client, request client.Request) (*client.Box, error) {
	box, err := c.Reserve(ctx, request)
	if err != nil {
		return nil, err
	}
	if box.Disk == reservation.NoDisk {
		a.notef("Note: %s is temporary, so copy out what you want to keep before the end.", keys.Home)
	}
	if box.GPUs > 1 && strings.Contains(box.Type, "-mig-") {
		a.notef("Note: NCCL cannot span MIG slices, so use each of the %d from its own process.", box.GPUs)
	}
	return box, nil
}

func (a *app) dryRun(ctx context.Context, c *client.Client, request client.Request, o *reserveOptions) error {
	pod, err := c.Pod(request)
	if err == nil && o.dryRun == "server" {
		kind := pod.TypeMeta
		if pod, err = c.Admit(ctx, pod); err == nil {
			pod.TypeMeta, pod.ManagedFields = kind, nil
		}
	}
	if err != nil {
		return err
	}
	var printed any = pod
	if secret := c.EnvSecret(request, pod); secret != nil {
		printed = map[string]any{"apiVersion": "v1", "kind": "List", "items": []runtime.Object{secret, pod}}
	}
	return cmp.Or(o.output, "yaml").print(a.Out, printed, nil)
}
