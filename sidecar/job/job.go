// Package job runs what `submit` asks for. Rank 0 does it all: it hands the files
// to the other ranks, runs the command on each, and writes one log to the disk.
// Nothing depends on the plugin staying connected.
package job

import (
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/ranked"
	"github.com/kubectl-gpu/kubectl-gpu/api/tree"
	"github.com/kubectl-gpu/kubectl-gpu/sidecar/podinfo"
	"github.com/kubectl-gpu/kubectl-gpu/sidecar/wire"
)

// Files by which the job and the plugin's helpers meet.
const (
	// holdFile is locked for as long as the plugin wants the box to stay.
	holdFile     = wire.UserDir + "/job-hold"
	attachedFile = wire.UserDir + "/job-attached"
	uploadedFile = wire.UserDir + "/job-uploaded"
	// startedFile is as old as the newest file that is not a result.
	startedFile = wire.UserDir + "/job-started"
	statusFile  = wire.UserDir + "/job-status"
)

const (
	pollInterval = 20 * time.Millisecond
	// clientPatience is how long an attached plugin gets to connect.
	clientPatience = 30 * time.Second
	// outputPatience is how long a process that the command left behind may hold its output open.
	outputPatience = 2 * time.Second
)

// Status is a command's exit status, as an error.
type Status int

func (s Status) Error() string { return "exit status " + strconv.Itoa(int(s)) }

func statusOf(err error) Status {
	var status Status
	var exit *exec.ExitError
	switch {
	case err == nil, errors.Is(err, exec.ErrWaitDelay):
		return 0
	case errors.As(err, &status):
		return status
	case errors.Is(err, exec.ErrNotFound):
		return 127
	case !errors.As(err, &exit):
		return 1
	}
	if wait, ok := exit.Sys().(syscall.WaitStatus); ok && wait.Signaled() {
		return Status(128 + int(wait.Signal()))
	}
	return Status(exit.ExitCode())
}

type job struct {
	keys.Job
	*podinfo.Info
	dir string
}

func open() (*job, error) {
	info, err := podinfo.Read(keys.PodInfoDir)
	if err != nil {
		return nil, err
	}
	return &job{Info: info, dir: filepath.Join(keys.Home, keys.JobDir(info.ID))}, nil
}

func (j *job) work() string { return filepath.Join(j.dir, keys.JobWork) }

// Run is the pod's command, with a keys.Job. With a second argument it is rank 0
// asking another rank for its part.
func Run(args []string) error {
	j, err := open()
	if err != nil || len(args) == 0 {
		return errors.Join(err, errors.New("no job was given"))
	}
	if err := errors.Join(json.Unmarshal([]byte(args[0]), &j.Job), os.MkdirAll(j.work(), 0o755)); err != nil || len(j.Words) == 0 {
		return errors.Join(err, errors.New("the job cannot start"))
	}
	// At the end of the box the command gets its own SIGTERM, and its last words belong in the log.
	ending, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	switch {
	case len(args) > 1:
		interrupted, stop := signal.NotifyContext(context.Background(), syscall.SIGUSR1)
		defer stop()
		return statusOf(j.runHere(interrupted, os.Stdout))
	case j.Rank > 0:
		<-ending.Done()
		return nil
	}
	began := time.Now()
	log, err := os.Create(filepath.Join(j.dir, keys.JobLog))
	if err != nil {
		return err
	}
	status := j.lead(ending, io.MultiWriter(os.Stdout, log), args[0])
	if err := errors.Join(log.Close(), os.WriteFile(statusFile+".new", []byte(strconv.Itoa(int(status))), 0o600), os.Rename(statusFile+".new", statusFile)); err != nil {
		return err
	}
	for j.Attached && !exists(attachedFile) && time.Since(began) < clientPatience && ending.Err() == nil {
		time.Sleep(pollInterval)
	}
	// The runner kills what is left when the grace is over.
	for isHeld() {
		time.Sleep(pollInterval)
	}
	return status
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// lead runs the job on every rank, and returns the status of the first to fail.
func (j *job) lead(ending context.Context, log io.Writer, spec string) Status {
	report := func(to io.Writer, err error) Status {
		if !errors.As(err, new(Status)) && !errors.As(err, new(*exec.ExitError)) && statusOf(err) != 0 {
			fmt.Fprintf(to, "kubectl gpu: %v\n", err)
		}
		return statusOf(err)
	}
	if err := j.receiveFiles(ending); err != nil {
		return report(log, err)
	}
	if j.Terms.Members == 1 {
		return report(log, j.runHere(context.Background(), log))
	}
	members, err := j.prepareMembers()
	if err != nil {
		return report(log, err)
	}
	failed, fail := context.WithCancelCause(context.Background())
	var ranks sync.WaitGroup
	var mu sync.Mutex
	for rank := range j.Terms.Members {
		ranks.Go(func() {
			output := ranked.NewWriter(log, &mu, rank)
			defer output.Flush()
			var err error
			if rank == 0 {
				err = j.runHere(failed, output)
			} else {
				err = members[rank].run(failed, nil, output, output, "job", spec, "part")
			}
			if status := report(output, err); status != 0 {
				fail(status)
			}
		})
	}
	ranks.Wait()
	// The other ranks' homes are temporary, so what they wrote comes to the disk.
	for rank, member := range members[1:] {
		if status := report(log, member.collect(filepath.Join(j.work(), "rank-"+strconv.Itoa(rank+1)))); status != 0 {
			fail(status)
		}
	}
	fail(Status(0))
	return statusOf(context.Cause(failed))
}

func (j *job) receiveFiles(ending context.Context) error {
	for began := time.Now(); j.Upload && !exists(uploadedFile); time.Sleep(pollInterval) {
		if !isHeld() && time.Since(began) > clientPatience || ending.Err() != nil {
			return errors.New("the job's files never came: submit must keep running until they are copied")
		}
	}
	if !j.Packed {
		return nil
	}
	var parts []io.Reader
	for {
		part, err := os.Open(filepath.Join(keys.JobInputDir, strconv.Itoa(len(parts))))
		if err != nil {
			break
		}
		defer part.Close()
		parts = append(parts, part)
	}
	stream, err := gzip.NewReader(io.MultiReader(parts...))
	if err != nil {
		return err
	}
	return tree.Unpack(stream, tree.Target{Path: j.work(), Name: "."})
}

// runHere runs the command. When ctx ends, it gets SIGTERM and the grace period.
func (j *job) runHere(ctx context.Context, output io.Writer) error {
	if err := os.WriteFile(startedFile, nil, 0o600); err != nil {
		return err
	}
	// File times are coarse, and a result must be newer than the mark.
	time.Sleep(pollInterval)
	argv := j.Words
	if len(argv) == 1 {
		argv = []string{os.Getenv("SHELL"), "-c", argv[0]}
	}
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Dir, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = j.work(), output, output, outputPatience
	// Python holds back its output when that is not a terminal.
	cmd.Env, cmd.SysProcAttr = append([]string{"PYTHONUNBUFFERED=1"}, append(os.Environ(), "PWD="+j.work())...), &syscall.SysProcAttr{Setpgid: true}
	if err := cmd.Start(); err != nil {
		return err
	}
	done := make(chan struct{})
	defer close(done)
	defer context.AfterFunc(ctx, func() {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGTERM) // It has just exited.
		select {
		case <-time.After(j.Terms.Grace.D()):
			_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
		case <-done:
		}
	})()
	return cmd.Wait()
}
