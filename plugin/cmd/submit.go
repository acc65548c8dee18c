package cmd

import (
	"cmp"
	"context"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/plugin/client"
	"github.com/kubectl-gpu/kubectl-gpu/plugin/gitfiles"
	"github.com/kubectl-gpu/kubectl-gpu/plugin/remote"
)

type submitOptions struct {
	reserveOptions
	sync   string
	detach bool
}

func (a *app) submit() *cobra.Command {
	var o submitOptions
	cmd := &cobra.Command{
		Use: "submit [NAME] -t TYPE [--sync DIR] -- COMMAND...", Args: nameThenCommand(&o.Name, &o.words),
		Short: "Run a job on every rank, and release the GPUs when it ends",
		Long: `Reserve GPUs, copy a folder up, run a command in it on every rank, copy back
what it made, release the GPUs, and exit with the command's status.

Once it has its files, the job goes on if this command is stopped. Its log and
files stay under jobs/, and "kubectl gpu results" fetches what it made.`,
		Example: `  kubectl gpu submit -t h100 -g 16 --sync . -- torchrun train.py
  kubectl gpu submit night -t h100 --hours 12 --sync . --detach -- ./run.sh`,
		PreRunE: func(*cobra.Command, []string) error {
			if len(o.words) == 0 {
				return usagef("give the command to run after --")
			}
			if info, err := os.Stat(o.sync); o.sync != "" && (err != nil || !info.IsDir()) {
				return usagef("--sync %s is not a folder", o.sync)
			}
			if o.output != "" && !o.detach && o.dryRun == "" {
				return usagef("-o needs --detach, since the job's output goes to standard output")
			}
			return a.parseRequest(&o.requestFlags)
		},
		RunE: a.withClient(func(ctx context.Context, c *client.Client, _ []string) error { return a.runSubmit(ctx, c, &o) }),
	}
	o.addSharedFlags(cmd)
	cmd.Flags().StringVar(&o.sync, "sync", "", "copy `DIR` up, less what git ignores, and the results back into it")
	cmd.Flags().BoolVarP(&o.detach, "detach", "d", false, "return at once, and leave the results to be fetched later")
	cmd.Flags().BoolVar(&o.detach, "no-wait", false, "the same as --detach")
	return cmd
}

func (a *app) runSubmit(ctx context.Context, c *client.Client, o *submitOptions) error {
	request, err := a.resolve(ctx, c, &o.requestFlags)
	if err != nil {
		return err
	}
	request.Job = &keys.Job{Words: o.words, Attached: !o.detach, ResultsWanted: o.sync != ""}
	upload, err := a.addInput(ctx, &request, o.sync)
	if err != nil {
		return err
	}
	if upload != nil {
		defer os.Remove(upload.Name())
		defer upload.Close()
	}
	if o.isDryRun() {
		return a.dryRun(ctx, c, request, &o.reserveOptions)
	}
	if upload != nil {
		a.notef("%s is too large to go with the request, so keep this running until the box is up and has it.", o.sync)
	}
	o.noWait = o.detach && upload == nil
	job, err := a.start(ctx, c, request, &o.reserveOptions)
	// A job that is over before it was seen to be up has an outcome too.
	isOver := job != nil && job.State.Final()
	if !o.detach && (err == nil || isOver && job.StartedAt != nil) {
		f := &follower{app: a, client: c, job: job, upload: upload, log: a.Out, into: o.sync}
		return statusOf(f.follow(ctx))
	}
	if err != nil && upload != nil && job != nil && !isOver {
		cancelErr := c.Cancel(context.WithoutCancel(ctx), job, "submit was stopped before its files were copied")
		return cmp.Or(cancelErr, fmt.Errorf("stopped waiting, so %s was cancelled: it cannot run without its files", job.Name))
	}
	if err != nil {
		return err
	}
	if upload != nil {
		err := eachRank(ctx, c, job, 0, func(_ int, conn *remote.Conn) error {
			hold := conn.HoldJob(ctx)
			defer hold.Close()
			return a.sendInput(ctx, c, conn, hold, job, upload)
		})
		if err != nil {
			return err
		}
	}
	a.notef("To follow it: kubectl gpu logs -f %s", job.Name)
	if job.StoresJob() {
		a.notef("To fetch its results: %s", resultsCommand(job.Name, o.sync))
	}
	return o.printName(a.Out, job)
}

// addInput gives a job the files of a folder. A small one travels with the request, so that the
// job needs nothing more from here. A larger one is packed now, and returned to be sent when the box is up.
func (a *app) addInput(ctx context.Context, request *client.Request, folder string) (upload *os.File, err error) {
	if folder == "" {
		return nil, nil
	}
	names, err := gitfiles.List(ctx, folder)
	if err != nil {
		return nil, err
	}
	links := gitfiles.LinksOut(folder, names)
	for _, link := range links[:min(len(links), mostNamed)] {
		a.notef("Note: %q is a link to %q. The link is sent, and what it leads to is not.", link.Name, link.Target)
	}
	if more := len(links) - mostNamed; more > 0 {
		a.notef("Note: %d more links lead to what is not sent.", more)
	}
	input := remote.Input{Folder: folder, Names: names}
	request.Input, err = input.Compress(client.MaxInput)
	if err != nil {
		return nil, err
	}
	if request.Input != nil {
		request.Job.Packed = true
		return nil, nil
	}
	request.Job.Upload = true
	return input.Store()
}
