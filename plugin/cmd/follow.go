package cmd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"sync/atomic"
	"syscall"
	"time"

	"al.essio.dev/pkg/shellescape"

	"github.com/kubectl-gpu/kubectl-gpu/api/human"
	"github.com/kubectl-gpu/kubectl-gpu/plugin/client"
	"github.com/kubectl-gpu/kubectl-gpu/plugin/remote"
)

const (
	// reconnectPatience is how long a lost connection to a job is tried again.
	reconnectPatience = 2 * time.Minute
	// releasePatience is far longer than a job's box takes to end once nothing holds it.
	releasePatience = 10 * time.Second
	mostFetches     = 3
	// bySignal is added to the number of the signal that ended a process.
	bySignal = 128
)

// follower sees a job to its end. submit, logs -f and results are all this, so they agree on its outcome.
type follower struct {
	*app
	client *client.Client
	job    *client.Box
	// upload is sent first, if it is set.
	upload *os.File
	// log takes the job's output, if it is set.
	log io.Writer
	// into is the folder for the results, if they are wanted.
	into string

	printed  int64
	printErr error
	// status is set once the job itself has given it.
	status  *int
	fetches int
	// fetchErr is how the last fetch went.
	fetchErr error
}

// Write takes the job's log.
func (f *follower) Write(data []byte) (int, error) {
	f.printed += int64(len(data))
	if f.log == nil {
		return len(data), nil
	}
	_, err := f.log.Write(data)
	// A reader that has gone, as head does, is no reason to lose the results.
	if f.into == "" {
		f.printErr = err
	}
	return len(data), f.printErr
}

// follow returns the job's exit status.
func (f *follower) follow(ctx context.Context) (int, error) {
	if !f.client.MayEnter(f.job) && !f.job.State.Final() {
		return 0, f.client.NotShared(f.job)
	}
	if f.into != "" {
		// Otherwise a closed standard output would end this process.
		signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	}
	watching, stopWatching := context.WithCancel(ctx)
	defer stopWatching()
	ended := make(chan struct{})
	var outcome *client.Box
	var outcomeErr error
	go func(job *client.Box) {
		outcome, outcomeErr = f.client.WaitForOutcome(watching, job)
		close(ended)
		stopWatching()
	}(f.job)

	if err := f.stayConnected(ctx, watching); err != nil {
		return 0, f.goesOn(ctx, err)
	}
	if f.status != nil && f.fetchErr != nil && f.job.AwaitsFetch() {
		return 0, f.goesOn(ctx, f.fetchErr)
	}
	// Waiting for the end also means that the next job finds the GPUs and the disk free.
	if f.status != nil && f.lingers(ctx, ended) {
		return *f.status, f.fetchErr
	}
	<-ended
	if outcomeErr != nil {
		return 0, f.goesOn(ctx, outcomeErr)
	}
	f.job = outcome
	return *outcome.ExitStatus, f.catchUp(ctx)
}

// lingers reports whether the box of a job that has finished is staying up, and says why.
func (f *follower) lingers(ctx context.Context, ended <-chan struct{}) bool {
	select {
	case <-ended:
		return false
	case <-time.After(releasePatience):
	}
	now, err := f.client.Refresh(ctx, f.job)
	if err != nil || now.State.Final() {
		return false
	}
	if now.AwaitsFetch() && f.fetches == 0 {
		f.notef("%s", f.fetchOrLose())
	} else {
		f.notef("%s has finished, and its box is still up. `kubectl gpu cancel %[1]s` ends it.", f.client.Ref(now))
	}
	return true
}

// stayConnected returns when the job has given all that is wanted of it, or has gone.
// Connecting stops with the second context, which ends when the job has.
func (f *follower) stayConnected(ctx, running context.Context) error {
	var lostAt time.Time
	for f.job.IsRunningJob() && running.Err() == nil {
		conn, err := remote.Dial(running, f.client, f.job, 0)
		if err == nil {
			lostAt = time.Time{}
			err = f.converse(ctx, conn)
			conn.Close()
		}
		switch {
		case err == nil, f.fetches == mostFetches:
			return nil
		case ctx.Err() != nil, f.printErr != nil, errors.Is(err, errNotUploaded):
			return err
		case lostAt.IsZero():
			lostAt = time.Now()
		case time.Since(lostAt) > reconnectPatience:
			return err
		}
		select {
		case <-running.Done():
		case <-time.After(500 * time.Millisecond):
		}
		if now, err := f.client.Refresh(running, f.job); err == nil {
			f.job = now
		}
		if !f.client.MayEnter(f.job) {
			return f.client.NotShared(f.job)
		}
	}
	return nil
}

var errNotUploaded = errors.New("its files could not be copied")

// converse does, over one connection, whatever is still to do.
func (f *follower) converse(ctx context.Context, conn *remote.Conn) error {
	hold := conn.HoldJob(ctx)
	defer hold.Close()
	if f.upload != nil {
		if err := f.sendInput(ctx, f.client, conn, hold, f.job, f.upload); err != nil {
			return err
		}
		f.upload = nil
	}
	status, err := conn.FollowJob(ctx, f, f.printed)
	if err == nil && status > bySignal {
		// It may be the follower that was killed, and not the job.
		status, err = conn.FollowJob(ctx, f, f.printed)
	}
	if err != nil {
		return err
	}
	f.status = &status
	if f.into == "" {
		return nil
	}
	f.fetches++
	f.fetchErr = f.fetchResults(ctx, f.client, conn, f.job, f.into)
	if errors.Is(f.fetchErr, errIncomplete) {
		return nil // Trying again would not help.
	}
	return f.fetchErr
}

// sendInput uploads a job's files, or else cancels it.
func (a *app) sendInput(ctx context.Context, c *client.Client, conn *remote.Conn, hold remote.Hold, job *client.Box, packed *os.File) error {
	err := a.withByteCount("Sent", func(sent *atomic.Int64) error { return conn.UploadJob(ctx, hold, packed, sent) })
	if err == nil {
		return nil
	}
	cancelErr := c.Cancel(context.WithoutCancel(ctx), job, errNotUploaded.Error())
	return errors.Join(fmt.Errorf("%s was cancelled, because %w: %w", job.Name, errNotUploaded, err), cancelErr)
}

// catchUp gets from storage what a job that has ended did not give itself, and says why it failed.
func (f *follower) catchUp(ctx context.Context) error {
	job := f.job
	switch {
	case f.log == nil || f.status != nil || job.StartedAt == nil:
	case f.printed == 0:
		if err := f.printPastLog(ctx, f.client, job, 0); err != nil {
			return err
		}
	case job.StoresJob():
		f.notef("The end of the log may be missing. For all of it: %s", logCommand(job))
	default:
		f.notef("The end of the log may be missing. To see it: kubectl gpu logs %s", job.Name)
	}
	if *job.ExitStatus != 0 {
		f.notef("%v", f.client.NotUp(job))
	}
	isTried := f.fetches > 0 && (f.fetchErr == nil || errors.Is(f.fetchErr, errIncomplete))
	if f.into == "" || isTried {
		return f.fetchErr
	}
	return f.fetchStored(ctx, f.client, job, f.into)
}

// goesOn tells someone who is no longer following how to get back to the job.
func (f *follower) goesOn(ctx context.Context, cause error) error {
	if errors.Is(cause, errNotUploaded) || f.printErr != nil {
		return cause
	}
	why := client.Explain(cause).Error()
	if ctx.Err() != nil {
		why = "stopped following"
	}
	if f.status != nil && f.job.AwaitsFetch() {
		return fmt.Errorf("%s\n%s", why, f.fetchOrLose())
	}
	name := f.client.Ref(f.job)
	text := fmt.Sprintf("%s; the job %s goes on.\nTo follow it: kubectl gpu logs -f %[2]s\nTo end it:    kubectl gpu cancel %[2]s", why, name)
	if f.into != "" {
		text += "\nTo fetch its results: " + resultsCommand(name, f.into)
	}
	if f.job.AwaitsFetch() {
		text += fmt.Sprintf("\nIt has no disk, so do that before %s, when they go with its box.", f.endOfJob())
	}
	return errors.New(text)
}

func (f *follower) fetchOrLose() string {
	name := f.client.Ref(f.job)
	return fmt.Sprintf("%s has no disk, so its box keeps its results and its GPUs until %s. ", name, f.endOfJob()) +
		fmt.Sprintf("Fetch them with `%s`, or give them up with `kubectl gpu cancel %s`.", resultsCommand(name, f.into), name)
}

func (f *follower) endOfJob() string { return human.Moment(f.job.ExpiresAt.Time, f.client.Now()) }

func resultsCommand(name, folder string) string {
	if folder == "" || folder == "." {
		return "kubectl gpu results " + name
	}
	return "kubectl gpu results " + name + " " + shellescape.Quote(folder)
}
