package cmd

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/reservation"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
	"github.com/kubectl-gpu/kubectl-gpu/plugin/client"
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

The job goes on if this command is stopped. Its log and files stay on your
disk, under jobs/.`,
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
	cmd.Flags().StringVar(&o.sync, "sync", "", "copy `DIR` up, less what .gitignore names, and the results back into it")
	cmd.Flags().BoolVarP(&o.detach, "detach", "d", false, "return at once, and leave the results on the disk")
	cmd.Flags().BoolVar(&o.detach, "no-wait", false, "the same as --detach")
	return cmd
}

func (a *app) runSubmit(ctx context.Context, c *client.Client, o *submitOptions) error {
	request, err := a.resolve(ctx, c, &o.requestFlags)
	if err != nil {
		return err
	}
	job, began := &keys.Job{Words: o.words, Attached: !o.detach}, c.Now()
	if request.Job = job; o.sync != "" {
		// Small folders travel with the request, so that the job needs nothing more from here.
		if request.Input, err = remote.PackJob(o.sync, client.MaxInput); err != nil {
			return err
		}
		job.Packed, job.Upload = request.Input != nil, request.Input == nil
	}
	if o.isDryRun() {
		return a.dryRun(ctx, c, request, &o.reserveOptions)
	}
	if job.Upload {
		a.notef("%s is too large to go with the request, so keep this running until the box is up and has it.", o.sync)
	}
	o.noWait = o.detach && !job.Upload
	box, err := a.start(ctx, c, request, &o.reserveOptions)
	if err == nil && !o.noWait {
		err = eachRank(ctx, c, box, 0, func(_ int, conn *remote.Conn) error { return a.attach(ctx, c, conn, box, o, job.Upload, began) })
	}
	if err != nil || !o.detach {
		return err
	}
	a.notef("To follow it: kubectl gpu logs -f %s", box.Name)
	if box.DiskID != "" {
		a.notef("To fetch its files: %s", fetchCommand(box, keys.JobWork))
	}
	return o.printName(a.Out, box)
}

func fetchCommand(box *client.Box, what string) string {
	return fmt.Sprintf("kubectl gpu cp %s:%s .", box.Name, path.Join(keys.JobDir(box.ID), what))
}

// attach sees a job through from the moment that its box is up.
func (a *app) attach(ctx context.Context, c *client.Client, conn *remote.Conn, box *client.Box, o *submitOptions, upload bool, began time.Time) error {
	hold := conn.HoldJob(ctx)
	defer hold.Close()
	if upload {
		if err := a.withByteCount("Sent", func(sent *atomic.Int64) error { return conn.UploadJob(ctx, hold, o.sync, sent) }); err != nil {
			return errors.Join(err, c.Cancel(context.WithoutCancel(ctx), box, "its files could not be copied"))
		}
	}
	if o.detach {
		return nil
	}
	status, err := conn.JobLog(ctx, a.Out, a.ErrOut, true)
	if ctx.Err() != nil {
		return fmt.Errorf("stopped following; the job %s goes on.\nTo follow it: kubectl gpu logs -f %[1]s\nTo end it:    kubectl gpu cancel %[1]s", box.Name)
	}
	if err == nil && o.sync != "" {
		var spared []string
		err = a.withByteCount("Received", func(received *atomic.Int64) (err error) {
			spared, err = conn.FetchResults(ctx, o.sync, began, received)
			return err
		})
		if len(spared) > 0 {
			a.notef("Kept your newer %s.", strings.Join(spared[:min(len(spared), 10)], ", "))
		}
		if (err != nil || len(spared) > 0) && box.DiskID != "" {
			a.notef("The job's own files are on your disk: %s", fetchCommand(box, keys.JobWork))
		}
	}
	if err != nil {
		return err
	}
	// Waiting for the end means that the next job finds the GPUs and the disk free.
	hold.Close()
	ended, err := c.Wait(ctx, box, func(client.Progress) bool { return false })
	if _, ranToItsEnd := jobStatus(ended); err == nil && !ranToItsEnd {
		a.notef("%v", c.NotUp(ended))
		status = max(status, 1)
	}
	return statusOf(status, err)
}

// jobStatus returns the exit status of a job that ended by itself.
func jobStatus(box *client.Box) (status int, known bool) {
	text, failed := strings.CutPrefix(box.Reason, reservation.CommandFailed)
	status, _ = strconv.Atoi(text)
	return status, failed || box.State == v1alpha1.Completed
}
