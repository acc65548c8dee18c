package cmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync/atomic"

	"github.com/gofrs/flock"
	"github.com/spf13/cobra"

	"github.com/kubectl-gpu/kubectl-gpu/api/results"
	"github.com/kubectl-gpu/kubectl-gpu/api/tree"
	"github.com/kubectl-gpu/kubectl-gpu/plugin/client"
	"github.com/kubectl-gpu/kubectl-gpu/plugin/remote"
)

func (a *app) results() *cobra.Command {
	return &cobra.Command{
		Use: "results NAME [DIR]", Args: cobra.RangeArgs(1, 2), Short: "Fetch what a job made or changed",
		Long: `Fetch what a job made or changed into DIR, or this folder, as submit --sync does.
It waits for a job that has not ended, and needs no GPU for one that has.

A result replaces a file only if that is still as it was sent. Otherwise both
are kept, and the result gets the job's name in its own.`,
		Example: "  kubectl gpu results night",
		RunE: a.withClient(func(ctx context.Context, c *client.Client, args []string) error {
			into := cmp.Or(optional(args[1:]), ".")
			if info, err := os.Stat(into); err == nil && !info.IsDir() {
				return usagef("%s is not a folder", into)
			}
			job, err := c.Find(ctx, args[0])
			if err != nil {
				return err
			}
			if !job.Options.Job {
				return fmt.Errorf("%s is not a job; `kubectl gpu cp` copies its files", c.Ref(job))
			}
			job, err = a.awaitStart(ctx, c, job)
			if err != nil {
				return err
			}
			if job.State.Up() {
				a.notef("Waiting for %s to finish.", c.Ref(job))
			}
			f := &follower{app: a, client: c, job: job, into: into}
			_, err = f.follow(ctx)
			return err
		}),
	}
}

// fetchStored fetches the results of a job that has ended.
func (a *app) fetchStored(ctx context.Context, c *client.Client, job *client.Box, into string) error {
	switch {
	case job.StartedAt == nil:
		return fmt.Errorf("%s never ran, so it has no results", c.Ref(job))
	case !job.StoresJob():
		return fmt.Errorf("%s had no disk, so there is nothing to fetch now that its box has gone", c.Ref(job))
	}
	box, done, err := a.openJob(ctx, c, job)
	if err != nil {
		return err
	}
	defer done()
	return eachRank(ctx, c, box, 0, func(_ int, conn *remote.Conn) error { return a.fetchResults(ctx, c, conn, job, into) })
}

// errIncomplete means that all that could arrive did, and something could not.
var errIncomplete = errors.New("the other results have arrived")

// mostNamed is how many renamed results or links are listed.
const mostNamed = 50

// fetchResults copies a job's results into a folder, and names each that did not get its own place.
func (a *app) fetchResults(ctx context.Context, c *client.Client, conn *remote.Conn, job *client.Box, into string) error {
	if fault := checkWritable(into); fault != nil {
		spare := c.Home.Path(filepath.Join("results", job.ID))
		a.notef("The results go to %s, because %s cannot be written: %v", spare, into, fault)
		into = spare
		if err := os.MkdirAll(into, 0o700); err != nil {
			return err
		}
	}
	lock := flock.New(c.Home.Path("results.lock"))
	defer lock.Close()
	locked := func() (func(), error) { return func() { _ = lock.Unlock() }, lock.Lock() } // Closing it unlocks it too.

	folder := &results.Folder{}
	err := a.withByteCount("Received", func(received *atomic.Int64) error {
		return conn.FetchResults(ctx, job.ID, received, func(stream io.Reader) (_ *results.Folder, err error) {
			folder, err = results.Receive(stream, into, job.Name, locked)
			return folder, err
		})
	})
	for _, renamed := range folder.Renamed[:min(len(folder.Renamed), mostNamed)] {
		a.notef("The job's %q is kept as %q, and nothing of yours was replaced.", renamed.Name, filepath.Join(into, renamed.KeptAs))
	}
	if more := len(folder.Renamed) - mostNamed; more > 0 {
		a.notef("So are %d more, each with .%s in its name.", more, job.Name)
	}
	if err != nil || len(folder.Left) == 0 {
		return err
	}
	if job.StoresJob() {
		return fmt.Errorf("%w\n%w, and the job's folder still has all: %s", folder.Left.Err(), errIncomplete, folderCommand(job))
	}
	return fmt.Errorf("%w\n%w", folder.Left.Err(), errIncomplete)
}

func checkWritable(folder string) error {
	if err := os.MkdirAll(folder, 0o755); err != nil {
		return err
	}
	file, err := os.CreateTemp(folder, tree.PartialPrefix)
	if err != nil {
		return err
	}
	file.Close()
	return os.Remove(file.Name())
}
