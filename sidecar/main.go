// Command sidecar is the one static program in every box. It serves SSH in the
// sidecar container, and its copy is the workspace's first process and the
// small tools that run there.
package main

import (
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/sidecar/gitcache"
	"github.com/kubectl-gpu/kubectl-gpu/sidecar/helper"
	"github.com/kubectl-gpu/kubectl-gpu/sidecar/job"
	"github.com/kubectl-gpu/kubectl-gpu/sidecar/runner"
	"github.com/kubectl-gpu/kubectl-gpu/sidecar/sshd"
)

// tools are the names under which the program is on a shell's PATH.
var tools = map[string]func(args []string) error{
	"gpu":              helper.GPU,
	"git-clone-cached": helper.CloneCached,
}

var modes = map[string]func(args []string) error{
	"serve":       serve,
	"copy":        func([]string) error { return copySelf() },
	"mirror":      gitcache.Mounted.Refresh,
	"repo":        helper.Repo,
	"memory":      helper.Memory,
	"job":         func(args []string) error { return job.Run(hidden(args)) },
	"job-take":    job.Take,
	"job-part":    func(args []string) error { return job.Part(hidden(args)) },
	"job-stage":   job.Stage,
	"job-stop":    job.Stop,
	"job-hold":    job.Hold,
	"job-follow":  job.Follow,
	"job-results": job.Results,
	"list":        helper.List,
	"warm":        helper.Warm,
	"wait":        waitForCopy,
	"run":         func(args []string) error { return runner.Run(hidden(args)) },
	"sftp":        helper.SFTP,
	"jupyter":     helper.Jupyter,
	"pack":        helper.Pack,
	"unpack":      helper.Unpack,
}

func main() {
	log.SetFlags(log.LstdFlags | log.LUTC)
	run, args := tools[filepath.Base(os.Args[0])], os.Args[1:]
	if run == nil && len(args) > 0 {
		run, args = modes[args[0]], args[1:]
	}
	if run == nil {
		fmt.Fprintln(os.Stderr, "This program is started by kubectl gpu. In a box, try `gpu status`.")
		os.Exit(2)
	}
	var status job.Status
	if err := run(args); errors.As(err, &status) {
		os.Exit(int(status))
	} else if err != nil {
		fmt.Fprintln(os.Stderr, err)
		if errors.Is(err, helper.ErrUsage) {
			os.Exit(2)
		}
		os.Exit(1)
	}
}

func serve([]string) error {
	if err := copySelf(); err != nil {
		return fmt.Errorf("copying the program to the shared volume: %w", err)
	}
	return sshd.Serve()
}

// copySelf puts the program where the workspace can run it. It renames into
// place, so that the file is never seen half written.
func copySelf() error {
	if _, err := os.Stat(keys.BoxBinary); err == nil {
		return nil // The sidecar has restarted.
	}
	if err := os.MkdirAll(keys.BinDir, 0o755); err != nil {
		return err
	}
	for name := range tools {
		if err := os.Symlink(filepath.Base(keys.BoxBinary), filepath.Join(keys.BinDir, name)); err != nil && !errors.Is(err, os.ErrExist) {
			return err
		}
	}
	self, err := os.Open(keys.SidecarBinary)
	if err != nil {
		return err
	}
	defer self.Close()
	partial, err := os.OpenFile(keys.BoxBinary+".partial", os.O_CREATE|os.O_WRONLY|os.O_TRUNC, 0o755)
	if err != nil {
		return err
	}
	_, err = io.Copy(partial, self)
	if err := errors.Join(err, partial.Close()); err != nil {
		return err
	}
	return os.Rename(partial.Name(), keys.BoxBinary)
}

// waitForCopy is the sidecar's postStart hook.
func waitForCopy([]string) error {
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(2 * time.Millisecond) {
		if _, err := os.Stat(keys.BoxBinary); err == nil || time.Now().After(deadline) {
			return err
		}
	}
}
