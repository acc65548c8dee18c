// Package job runs what `submit` asks for. Rank 0 leads: it hands the files to the
// other ranks, runs the command on each, writes one log, and gathers one tree of
// results. Nothing depends on the plugin staying connected.
package job

import (
	"io/fs"
	"os"
	"os/signal"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/results"
	"github.com/kubectl-gpu/kubectl-gpu/api/tree"
	"github.com/kubectl-gpu/kubectl-gpu/sidecar/podinfo"
	"github.com/kubectl-gpu/kubectl-gpu/sidecar/wire"
)

// Files by which the job and its tools meet. They outlast a restart of the workspace.
const (
	// holdFile is locked for as long as the plugin or rank 0 wants the box to stay.
	holdFile = wire.UserDir + "/job-hold"
	// fetchingFile is locked while results are being sent.
	fetchingFile = wire.UserDir + "/job-fetching"
	// strandedFile says that some rank has files which could not be put in the job's folder.
	strandedFile = wire.UserDir + "/job-stranded"
	attachedFile = wire.UserDir + "/job-attached"
	uploadedFile = wire.UserDir + "/job-uploaded"
	fetchedFile  = wire.UserDir + "/job-fetched"
	// startedFile is made just before the command is run.
	startedFile = wire.UserDir + "/job-started"
	// statusFile is made once the log and the results are complete.
	statusFile = wire.UserDir + "/job-status"
)

const (
	pollInterval = 20 * time.Millisecond
	// clientPatience is how long a plugin gets to connect once every rank is up, and to read the end of the log.
	clientPatience = 30 * time.Second
	// exitTime is kept back from the runner's deadline, so that it hears the job's status.
	exitTime = 500 * time.Millisecond
)

// Status is a command's exit status, as an error.
type Status int

func (s Status) Error() string { return "exit status " + strconv.Itoa(int(s)) }

type job struct {
	keys.Job
	*podinfo.Info
	dir string
	// allUp is when the plugin could first have connected.
	allUp time.Time
}

func open() (*job, error) {
	// A user's pkill, or a reader that has gone, must not cut a job off from its output.
	// Signals that are ignored would be ignored by the command too, so these are caught.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE, syscall.SIGUSR1, syscall.SIGUSR2)
	info, err := podinfo.Read(keys.PodInfoDir)
	if err != nil {
		return nil, err
	}
	return &job{Info: info, dir: info.Terms.JobDir(info.ID), allUp: time.Now()}, nil
}

func (j *job) work() string { return filepath.Join(j.dir, keys.JobWork) }

func (j *job) sentFile() string { return filepath.Join(j.dir, keys.JobSent) }

// Run is the pod's command, with a keys.Job.
func Run(args []string) error {
	_ = os.Remove(wire.JobDoneFile) // It is there only after a restart.
	// Without it the runner only tries again.
	defer func() { _ = os.WriteFile(wire.JobDoneFile, nil, 0o600) }()
	j, err := open()
	if err != nil {
		return err
	}
	j.Job, err = keys.ParseJob(args)
	if err != nil {
		return err
	}
	if j.Rank > 0 {
		// Rank 0 runs this rank's part, and holds the box until it has the files.
		waitWhile(func() bool { return !isEnding() || isLocked(holdFile) })
		return nil
	}
	log := openLog(filepath.Join(j.dir, keys.JobLog), overflowFile, os.Stdout)
	defer log.close()
	status, done := readStatus()
	if !done {
		status = j.lead(log, args[0])
		if err := wire.WriteWhole(statusFile, []byte(strconv.Itoa(int(status)))); err != nil {
			log.notef("its status could not be stored: %v", err)
			return status
		}
	}
	j.linger(log)
	return status
}

func readStatus() (status Status, done bool) {
	text, err := os.ReadFile(statusFile)
	if err != nil {
		return 0, false
	}
	number, err := strconv.Atoi(string(text))
	return Status(number), err == nil
}

// linger keeps the box for as long as it has something that the user wants.
func (j *job) linger(log *jobLog) {
	finished := time.Now()
	isInUse := func() bool {
		// A reader that has paused, as a pager does, must not keep the GPUs.
		isRead := isLocked(holdFile) && time.Since(finished) < clientPatience
		yetToConnect := j.Attached && !exists(attachedFile) && time.Since(j.allUp) < clientPatience
		return isRead || isLocked(fetchingFile) || yetToConnect && !isEnding()
	}
	waitWhile(isInUse)

	// With no disk, this box has the only copy.
	mustBeFetched := j.ResultsWanted && !j.Terms.StoresJob() && !exists(fetchedFile) && exists(startedFile) && j.hasResults()
	isUnfetched := func() bool { return mustBeFetched && !exists(fetchedFile) }
	waitWhile(func() bool { return isLocked(fetchingFile) || (isUnfetched() || exists(strandedFile)) && !isEnding() })
	if isUnfetched() {
		log.notef("its results were never fetched, and go with its box.")
	}
}

func (j *job) hasResults() bool {
	sent, err := results.Load(j.sentFile())
	found := err != nil
	tree.Walk(j.work(), func(name string, info fs.FileInfo) bool {
		found = found || sent.IsResult(j.work(), name, info)
		return !found
	})
	return found
}

// waitWhile polls a condition, until the box is about to go whatever holds.
func waitWhile(holds func() bool) {
	began := time.Now()
	for holds() && !isPast(exitTime) {
		time.Sleep(min(pollInterval+time.Since(began)/100, 10*pollInterval))
	}
}

func isEnding() bool { return exists(wire.EndingFile) }

// isPast reports whether the box has less than a margin left before it goes.
func isPast(margin time.Duration) bool {
	ending, isEnding := wire.ReadEnding()
	return isEnding && time.Until(ending.Deadline) < margin
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
