package job

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/tree"
	"github.com/kubectl-gpu/kubectl-gpu/sidecar/helper"
	"github.com/kubectl-gpu/kubectl-gpu/sidecar/wire"
)

// Statuses that a shell would give.
const (
	cannotExecute Status = 126
	notFound      Status = 127
	killed        Status = 128 + Status(syscall.SIGKILL)
)

const (
	// outputPatience is how long output may stay open after the programs have gone.
	outputPatience = 2 * time.Second
	// noticePatience is how long the runner can take to see that the kernel has killed a process.
	noticePatience = 1200 * time.Millisecond
)

// stranded is the status of Part when its rank has files that could not be put in the job's folder.
const stranded Status = 3

// report says how one rank's command ended.
type report struct {
	Rank   int
	Status Status
	// Ending is set if the rank's box was ending by then.
	Ending *wire.Ending
}

// runPart runs this rank's command and reports its end. What the command left
// running may be serving other ranks, so that is stopped only when the job is over.
func (j *job) runPart(output io.Writer, reports chan<- report, over <-chan struct{}) {
	failToStart := func(err error) {
		notef(output, "%v", err)
		reports <- report{Rank: j.Rank, Status: failed}
	}
	folder, err := os.Open(j.work())
	if err != nil {
		failToStart(err)
		return
	}
	defer folder.Close()
	reader, writer, err := os.Pipe()
	if err != nil {
		failToStart(err)
		return
	}
	defer reader.Close()
	copied := make(chan struct{})
	go func() {
		// A failed write must not close the pipe, which would kill the command.
		_, _ = io.Copy(unfailing{output}, reader)
		close(copied)
	}()

	status := make(chan Status, 1)
	cmd := j.command(writer)
	if err := j.start(cmd); err != nil {
		notef(writer, "%v", err)
		status <- statusOfStart(err)
	} else {
		go func() { status <- statusOf(cmd.Wait()) }()
	}
	stopped := make(chan error, 1)
	go func() {
		<-over
		stopped <- Stop(nil)
	}()

	r := report{Rank: j.Rank, Status: <-status}
	if ending, isEnding := wire.ReadEnding(); isEnding {
		r.Ending = &ending
	}
	explainKills(writer, r.Status == killed && r.Ending == nil && !isClosed(over))
	reports <- r
	if err := <-stopped; err != nil {
		notef(writer, "what the command left running could not be stopped: %v", err)
	}
	for _, text := range notices(helper.Outlasted) {
		notef(writer, "%s", text)
	}
	j.keepMoved(folder, writer)
	j.keepLinked(writer)
	writer.Close()
	_ = reader.SetReadDeadline(time.Now().Add(outputPatience)) // Only a prompt or tmux can still have it open.
	<-copied
}

func isClosed(signal <-chan struct{}) bool {
	select {
	case <-signal:
		return true
	default:
		return false
	}
}

func (j *job) command(output *os.File) *exec.Cmd {
	argv := j.Words
	if len(argv) == 1 {
		argv = []string{os.Getenv("SHELL"), "-c", argv[0]}
	}
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = j.work(), output, output
	// Python holds back its output when that is not a terminal.
	cmd.Env = append([]string{"PYTHONUNBUFFERED=1"}, os.Environ()...)
	cmd.Env = append(cmd.Env, "PWD="+j.work())
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	return cmd
}

func (j *job) start(cmd *exec.Cmd) error {
	if err := os.WriteFile(startedFile, nil, 0o600); err != nil {
		return err
	}
	return cmd.Start()
}

func statusOfStart(err error) Status {
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		return notFound
	}
	return cannotExecute
}

func statusOf(waited error) Status {
	if waited == nil {
		return 0
	}
	exit, exited := errors.AsType[*exec.ExitError](waited)
	if !exited {
		return failed
	}
	if wait, ok := exit.Sys().(syscall.WaitStatus); ok && wait.Signaled() {
		return Status(128 + int(wait.Signal()))
	}
	return Status(exit.ExitCode())
}

// explainKills puts in the output each process that was ended for want of memory.
func explainKills(output io.Writer, expected bool) {
	deadline := time.Now().Add(noticePatience)
	for expected && len(notices(helper.OutOfMemory)) == 0 && time.Now().Before(deadline) {
		time.Sleep(pollInterval)
	}
	for _, text := range notices(helper.OutOfMemory) {
		notef(output, "%s", text)
	}
}

// notices returns those of the runner's that are of one kind.
func notices(kind string) (found []string) {
	all, _ := os.ReadFile(wire.NoticesFile) // There is none until something happens.
	for _, line := range keys.Lines(string(all)) {
		if _, text, _ := strings.Cut(line, ": "); strings.HasPrefix(text, kind) {
			found = append(found, text)
		}
	}
	return found
}

// Stop has the runner end the user's programs, with their grace, and waits until they have gone.
func Stop([]string) error {
	conn, _, err := wire.Call(wire.Request{StopPrograms: true})
	if err != nil {
		return err
	}
	return conn.Close()
}

// Take is run by rank 0 on another rank. With an argument it takes the job's files
// from standard input. With none it only shows that the rank is up.
func Take(args []string) error {
	j, err := open()
	if err != nil || len(args) == 0 {
		return err
	}
	if err := tree.Unpack(os.Stdin, tree.Target{Path: j.work(), Name: "."}); err != nil {
		return err
	}
	return j.recordSent()
}

// Part is run by rank 0 on another rank, with a keys.Job. The command's output goes to
// standard output, and its report to standard error. The job is over when standard input closes.
func Part(args []string) error {
	j, release, err := openLocked(holdFile)
	if err != nil {
		return err
	}
	defer release()
	j.Job, err = keys.ParseJob(args)
	if err != nil {
		return err
	}
	over := make(chan struct{})
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		close(over)
	}()
	reports, sent := make(chan report), make(chan error)
	go func() { sent <- json.NewEncoder(os.Stderr).Encode(<-reports) }()
	j.runPart(os.Stdout, reports, over)
	if err := <-sent; err != nil {
		return fmt.Errorf("reporting to rank 0: %w", err)
	}
	if exists(strandedFile) {
		return stranded
	}
	return nil
}
