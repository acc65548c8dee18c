// Package supervise keeps the sandbox's programs running. A program runs for as
// long as its file is in the supervisor's folder, so any process can start or
// stop one.
package supervise

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

const pollInterval = 50 * time.Millisecond

// Program is something to keep running.
type Program struct {
	Argv []string
	Env  []string
	// Node gives it a network, mounts and host name of its own.
	Node bool
}

// Dir is a supervisor's folder. Each program's log is in it too.
type Dir string

func (d Dir) file(name, extension string) string { return filepath.Join(string(d), name+extension) }

// Log returns the path of a program's output.
func (d Dir) Log(name string) string { return d.file(name, ".log") }

// Add has the supervisor run a program.
func (d Dir) Add(name string, program Program) error {
	data, err := json.Marshal(program)
	if err := errors.Join(err, os.MkdirAll(string(d), 0o700), os.WriteFile(d.file(name, ".stopped"), data, 0o600)); err != nil {
		return err
	}
	return d.Start(name)
}

// Start runs a program that was stopped. It does nothing to one that is running.
func (d Dir) Start(name string) error {
	if _, err := os.Stat(d.file(name, ".stopped")); errors.Is(err, fs.ErrNotExist) {
		_, err = os.Stat(d.file(name, ".run"))
		return err
	}
	return os.Rename(d.file(name, ".stopped"), d.file(name, ".run"))
}

// Kill ends a program with SIGKILL, and keeps it down until Start.
func (d Dir) Kill(ctx context.Context, name string) error {
	if err := os.Rename(d.file(name, ".run"), d.file(name, ".stopped")); err != nil {
		return err
	}
	return wait.PollUntilContextCancel(ctx, 10*time.Millisecond, true, func(context.Context) (bool, error) { return d.PID(name) == 0, nil })
}

// PID returns a running program's id as its supervisor sees it, or 0.
func (d Dir) PID(name string) int {
	text, _ := os.ReadFile(d.file(name, ".pid"))
	pid, _ := strconv.Atoi(string(text))
	return pid
}

// Run supervises until ctx ends, and then kills what it started.
func (d Dir) Run(ctx context.Context) {
	var all sync.WaitGroup
	defer all.Wait()
	running := map[string]context.CancelFunc{}
	for ; ctx.Err() == nil; time.Sleep(pollInterval) {
		entries, err := os.ReadDir(string(d))
		if errors.Is(err, fs.ErrNotExist) {
			break // Someone has deleted the sandbox from under us.
		}
		wanted := map[string]bool{}
		for _, entry := range entries {
			if name, ok := strings.CutSuffix(entry.Name(), ".run"); ok {
				if wanted[name] = true; running[name] == nil {
					own, stop := context.WithCancel(ctx)
					running[name] = stop
					all.Go(func() { d.keepRunning(own, name) })
				}
			}
		}
		for name, stop := range running {
			if !wanted[name] {
				stop()
				delete(running, name)
			}
		}
	}
	for _, stop := range running {
		stop()
	}
}

func (d Dir) keepRunning(ctx context.Context, name string) {
	log, err := os.OpenFile(d.Log(name), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return
	}
	defer log.Close()
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		fmt.Fprintf(log, "sandbox: %s ended: %v\n", name, d.runOnce(ctx, name, log))
	}, 500*time.Millisecond)
}

func (d Dir) runOnce(ctx context.Context, name string, log *os.File) error {
	data, err := os.ReadFile(d.file(name, ".run"))
	if err != nil {
		return err
	}
	var program Program
	if err := json.Unmarshal(data, &program); err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, program.Argv[0], program.Argv[1:]...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), program.Env...), log, log
	if program.Node {
		cmd.SysProcAttr = nodeAttributes()
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	defer os.Remove(d.file(name, ".pid"))
	return errors.Join(os.WriteFile(d.file(name, ".pid"), []byte(strconv.Itoa(cmd.Process.Pid)), 0o600), cmd.Wait())
}
