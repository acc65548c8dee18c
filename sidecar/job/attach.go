package job

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/signal"
	"path"
	"path/filepath"

	"strconv"
	"syscall"
	"time"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/tree"
)

// Hold keeps the box from ending with its job, until standard input closes. A
// lost connection closes it too. The first byte of input says that the job's
// files have been uploaded.
func Hold([]string) error {
	file, err := os.OpenFile(holdFile, os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	signal.Ignore(syscall.SIGTERM)
	if err := errors.Join(syscall.Flock(int(file.Fd()), syscall.LOCK_SH), os.WriteFile(attachedFile, nil, 0o600)); err != nil {
		return err
	}
	if _, err := os.Stdin.Read(make([]byte, 1)); err != nil {
		return nil // The plugin has let go.
	}
	err = os.WriteFile(uploadedFile, nil, 0o600)
	_, _ = io.Copy(io.Discard, os.Stdin)
	return err
}

func isHeld() bool {
	file, err := os.Open(holdFile)
	if err != nil {
		return false
	}
	defer file.Close()
	return syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) != nil
}

// Follow prints the job's log. With an argument it goes on until the job ends,
// and exits with its status.
func Follow(args []string) error {
	j, err := open()
	if err != nil {
		return err
	}
	// The end of the box must not cut off the job's last words.
	signal.Ignore(syscall.SIGTERM)
	var log *os.File
	for ; ; time.Sleep(pollInterval) {
		status, running := os.ReadFile(statusFile)
		if log == nil {
			log, _ = os.Open(filepath.Join(j.dir, keys.JobLog)) // The job may not have begun.
		}
		if log != nil {
			if _, err := io.Copy(os.Stdout, log); err != nil {
				return err
			}
		}
		if len(args) == 0 {
			return nil
		}
		if running == nil {
			number, _ := strconv.Atoi(string(status))
			return Status(number)
		}
	}
}

// Results writes, as a tree stream, what the job has made or changed.
func Results([]string) error {
	j, err := open()
	if err != nil {
		return err
	}
	started, err := os.Stat(startedFile)
	if err != nil {
		return fmt.Errorf("the job has not run: %w", err)
	}
	wanted := map[string]bool{}
	err = fs.WalkDir(os.DirFS(j.work()), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.Name() == ".git" && entry.IsDir() {
			return cmp.Or(err, fs.SkipDir)
		}
		info, err := entry.Info()
		if err != nil || entry.IsDir() {
			return err
		}
		// The change time cannot be set back, as tar and cp -p do with the other.
		if stat, ok := info.Sys().(*syscall.Stat_t); ok && time.Unix(stat.Ctim.Unix()).After(started.ModTime()) {
			for ; name != "."; name = path.Dir(name) {
				wanted[name] = true
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	return tree.Pack(os.Stdout, j.work(), func(name string, _ fs.FileInfo) bool { return wanted[name] })
}
