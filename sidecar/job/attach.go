package job

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/results"
	"github.com/kubectl-gpu/kubectl-gpu/api/tree"
)

// openLocked opens the job, and holds a lock until release is called or the process ends.
func openLocked(path string) (j *job, release func(), err error) {
	j, err = open()
	if err != nil {
		return nil, nil, err
	}
	file, err := os.OpenFile(path, os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, nil, err
	}
	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_SH); err != nil {
		file.Close()
		return nil, nil, fmt.Errorf("locking %s: %w", path, err)
	}
	return j, func() { file.Close() }, nil
}

// Hold keeps the box from ending with its job, until standard input closes. A
// lost connection closes it too. The first byte of input says that the job's
// files have been uploaded.
func Hold([]string) error {
	_, release, err := openLocked(holdFile)
	if err != nil {
		return err
	}
	defer release()
	if err := os.WriteFile(attachedFile, nil, 0o600); err != nil {
		return err
	}
	if err := markOnInput(uploadedFile); err != nil {
		return err
	}
	_, _ = io.Copy(io.Discard, os.Stdin)
	return nil
}

// markOnInput makes a file if a byte comes before standard input closes.
func markOnInput(path string) error {
	if n, _ := os.Stdin.Read(make([]byte, 1)); n == 0 {
		return nil
	}
	return os.WriteFile(path, nil, 0o600)
}

func isLocked(path string) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	return syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) != nil
}

// Follow prints the job's log. With an argument it goes on until the job ends, and
// exits with its status. A second is the number of bytes to leave out.
func Follow(args []string) error {
	j, err := open()
	if err != nil {
		return err
	}
	var offset int64
	if len(args) > 1 {
		offset, err = strconv.ParseInt(args[1], 10, 64)
		if err != nil {
			return err
		}
	}
	log := &logReader{paths: []string{filepath.Join(j.dir, keys.JobLog), overflowFile}, offset: offset}
	for {
		// Whatever was written before the status is there to be read after.
		status, done := readStatus()
		err := log.printNew(os.Stdout)
		switch {
		case err != nil, len(args) == 0:
			return err
		case done:
			return status
		}
		time.Sleep(pollInterval)
	}
}

// Results writes, as a tree stream, what the job with an id has made or changed. That
// can be any job whose folder this box has. A byte of input then says that all has arrived.
func Results(args []string) error {
	j, release, err := openLocked(fetchingFile)
	if err != nil {
		return err
	}
	defer release()
	isOwn := len(args) == 0 || args[0] == j.ID
	if isOwn && !exists(statusFile) {
		return errors.New("the job has not finished")
	}
	if isOwn && !exists(startedFile) {
		// What arrived of its files is no result.
		return sendNothing()
	}
	if !isOwn {
		j.ID = args[0]
		j.dir = filepath.Join(keys.PersonalDir, keys.JobDir(j.ID))
		if !exists(j.work()) {
			j.dir = filepath.Join(keys.Home, keys.JobDir(j.ID))
		}
	}
	if !exists(j.work()) {
		return fmt.Errorf("there is no %s: the job never ran, or its folder has been deleted", j.work())
	}
	sent, err := results.Load(j.sentFile())
	if err != nil {
		return err
	}
	var missing tree.Problems
	if exists(filepath.Join(j.dir, keys.JobRanks)) {
		missing.Add(filepath.Join(keys.JobDir(j.ID), keys.JobRanks), errors.New("it holds other ranks' files that were never merged"))
	}
	if err := results.Send(os.Stdout, j.work(), sent, missing); err != nil || !isOwn {
		return err
	}
	return markOnInput(fetchedFile)
}

func sendNothing() error {
	w, err := tree.NewWriter(os.Stdout, keys.Home)
	if err != nil {
		return err
	}
	return w.Close()
}
