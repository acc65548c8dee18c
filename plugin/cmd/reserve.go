package cmd

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kubectl-gpu/kubectl-gpu/api/human"
	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/reservation"
	"github.com/kubectl-gpu/kubectl-gpu/plugin/client"
	"github.com/kubectl-gpu/kubectl-gpu/plugin/remote"
)

type reserveOptions struct {
	requestFlags
	words                    []string
	noWait, noConnect, trace bool
	timeout                  time.Duration
	dryRun                   string
	output                   format
}

func (a *app) reserve() *cobra.Command {
	var o reserveOptions
	cmd := &cobra.Command{
		Use: "reserve [NAME] [-t TYPE] [-- COMMAND...]", Args: nameThenCommand(&o.Name, &o.words),
		Short: "Reserve GPUs, wait for them, and open a shell",
		Long: `Reserve GPUs, wait for them, and open a shell. If they are busy, you are told
when you are expected to start, and promised a latest start.

With no type, on a terminal, it asks.

With a command, it is run instead of the shell, and the box is kept. One word
after -- is a shell command line; several are a program and its arguments.`,
		Example: `  kubectl gpu reserve -t h100 -g 2 --hours 4
  kubectl gpu reserve train -t h100 -g 16 --at "tomorrow 9:00" --until 18:00 --no-wait
  kubectl gpu reserve --gpu-memory 20Gi -- nvidia-smi -L`,
		PreRunE: func(*cobra.Command, []string) error { return o.check(a) },
		RunE: a.withClient(func(ctx context.Context, c *client.Client, _ []string) error {
			return a.runReserve(ctx, c, &o)
		}),
	}
	o.addSharedFlags(cmd)
	cmd.Flags().BoolVar(&o.noWait, "no-wait", false, "return as soon as it has a start time")
	cmd.Flags().BoolVar(&o.noConnect, "no-connect", false, "wait, but open no shell")
	cmd.MarkFlagsMutuallyExclusive("no-wait", "trace")
	cmd.MarkFlagsMutuallyExclusive("no-wait", "timeout")
	return cmd
}

// addSharedFlags adds the flags that submit has too.
func (o *reserveOptions) addSharedFlags(cmd *cobra.Command) {
	o.add(cmd)
	addFlag(cmd, &o.timeout, "timeout", "", "D", "cancel it if it is not up within this time", func(text string) (time.Duration, error) { return human.ParseDuration(text, 0) })
	cmd.Flags().BoolVar(&o.trace, "trace", false, "show where the time of the start went")
	addFlag(cmd, &o.dryRun, "dry-run", "", "client|server", "create nothing: print the pod as sent, or as the cluster would make it", oneOf("client", "server", "none"))
	cmd.Flags().Lookup("dry-run").NoOptDefVal = "client"
	o.output.addFlag(cmd)
}

func (o *reserveOptions) isDryRun() bool { return o.dryRun == "client" || o.dryRun == "server" }

func (o *reserveOptions) printName(w io.Writer, box *client.Box) error {
	return o.output.print(w, box, func() error {
		_, err := fmt.Fprintln(w, box.Name)
		return err
	})
}

func (o *reserveOptions) check(a *app) error {
	switch {
	case len(o.words) > 0 && (o.noWait || o.noConnect):
		return usagef("a command needs a connection, so it cannot go with --no-wait or --no-connect")
	case len(o.words) > 0 && o.output != "" && o.dryRun == "":
		return usagef("-o and a command would both write to standard output")
	case o.dryRun == "client" && (o.Name == "server" || o.Name == "client"):
		return usagef("write --dry-run=%s, with the equals sign", o.Name)
	}
	return a.parseRequest(&o.requestFlags)
}

func (a *app) runReserve(ctx context.Context, c *client.Client, o *reserveOptions) error {
	request, err := a.resolve(ctx, c, &o.requestFlags)
	if err != nil {
		return err
	}
	if o.isDryRun() {
		return a.dryRun(ctx, c, request, o)
	}
	box, err := a.start(ctx, c, request, o)
	if err != nil {
		return err
	}
	if !o.noWait && request.Repo != "" {
		if err := a.awaitClone(ctx, c, box); err != nil {
			return err
		}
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
	return o.printName(a.Out, box)
}

// start makes the reservation, and waits for as much as the flags ask.
func (a *app) start(ctx context.Context, c *client.Client, request client.Request, o *reserveOptions) (*client.Box, error) {
	if o.dockerfile != "" {
		var err error
		if request.Image, err = a.build(ctx, c, request, o.source); err != nil {
			return nil, err
		}
	}
	began := c.Now()
	box, err := a.create(ctx, c, request, o.ifDiskBusy)
	if err != nil {
		return nil, err
	}
	admission := c.Now().Sub(began)
	if o.noWait {
		return a.awaitPlan(ctx, c, box)
	}
	if box, err = a.awaitUp(ctx, c, box, o.timeout); err != nil || !o.trace {
		return box, err
	}
	return box, writeTrace(a.ErrOut, remote.Trace(ctx, c, box, admission))
}

// create makes the reservation, and says what the user should know about it.
func (a *app) create(ctx context.Context, c *client.Client, request client.Request, ifDiskBusy string) (*client.Box, error) {
	box, err := c.Reserve(ctx, request)
	if apierrors.ReasonForError(err) == reservation.DiskBusy {
		if request, err = a.avoidBusyDisk(ctx, c, request, ifDiskBusy, err); err == nil {
			box, err = c.Reserve(ctx, request)
		}
	}
	if err != nil {
		return nil, err
	}
	keepsResults := request.Job != nil && request.Job.ResultsWanted || box.StoresJob()
	if box.Disk == reservation.NoDisk && !keepsResults {
		a.notef("Note: %s is temporary, so copy out what you want to keep before the end.", keys.Home)
	}
	if box.GPUs > 1 && strings.Contains(box.Type, "-mig-") {
		a.notef("Note: NCCL cannot span MIG slices, so use each of the %d from its own process.", box.GPUs)
	}
	return box, nil
}

// awaitClone waits for every rank's clone of --repo.
func (a *app) awaitClone(ctx context.Context, c *client.Client, box *client.Box) error {
	err := eachRank(ctx, c, box, allRanks, func(rank int, conn *remote.Conn) error {
		var result strings.Builder
		err := conn.Helper(ctx, nil, &result, "repo")
		if err == nil && rank == 0 {
			a.notef("%s", strings.TrimSpace(result.String()))
		}
		return err
	})
	if err != nil {
		return stillStands(box, err)
	}
	return nil
}

func (a *app) dryRun(ctx context.Context, c *client.Client, request client.Request, o *reserveOptions) error {
	if o.dockerfile != "" {
		return usagef("a dry run builds nothing, so it has no image for --dockerfile; leave one of them out")
	}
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
	// The pod comes first, because only a Secret that one names can be created.
	objects := []runtime.Object{pod}
	for _, secret := range c.Secrets(request, pod) {
		objects = append(objects, secret)
	}
	if len(objects) > 1 {
		printed = map[string]any{"apiVersion": "v1", "kind": "List", "items": objects}
	}
	return cmp.Or(o.output, "yaml").print(a.Out, printed, nil)
}
