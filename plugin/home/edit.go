package home

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// ReadUserFile reads a file that a user may have set up. Its error is
// fs.ErrNotExist only if nothing is there, not even a dangling link.
func ReadUserFile(path string) ([]byte, error) {
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		if target, err := os.Readlink(path); err == nil {
			return nil, fmt.Errorf("%s is a link to %q, which does not exist", path, target)
		}
	}
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a plain file", path)
	}
	return os.ReadFile(path)
}

// Edit gives new content to a file that a user may have set up. It keeps the
// file's mode, its owner and every link to it, and refuses a dangling link or a
// read-only file.
func (d Dir) Edit(path string, data []byte) error {
	before, err := ReadUserFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return Replace(path, data, 0o600)
	}
	if err != nil {
		return err
	}
	if bytes.Equal(before, data) {
		return nil
	}
	target, err := filepath.EvalSymlinks(path)
	if err != nil {
		return fmt.Errorf("following %s: %w", path, err)
	}
	info, err := os.Stat(target)
	if err != nil {
		return err
	}
	// The mode is the user's wish, which neither root nor a rename would notice.
	if info.Mode().Perm()&0o200 == 0 {
		return fmt.Errorf("%s is read-only", path)
	}
	if isReplaceable(info) {
		return publish(target, data, info.Mode().Perm(), syncAndRename)
	}
	return d.overwrite(target, before, data)
}

// overwrite writes into the file itself. That can be cut short, so a copy of
// what it held stays in the plugin's folder until the write is done.
func (d Dir) overwrite(path string, before, data []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	backup, err := writeTemp(string(d), filepath.Base(path)+".backup-", before, 0o600)
	if err != nil {
		return fmt.Errorf("making a copy of %s: %w", path, err)
	}
	if err := syncFile(backup); err != nil {
		return fmt.Errorf("making a copy of %s: %w", path, err)
	}
	err = setContent(file, data)
	if err != nil {
		if undoErr := setContent(file, before); undoErr != nil {
			return fmt.Errorf("%w; what the file held is in %s", err, backup)
		}
	}
	_ = os.Remove(backup) // One that stays does no harm.
	return err
}

func setContent(file *os.File, data []byte) error {
	if _, err := file.WriteAt(data, 0); err != nil {
		return err
	}
	if err := file.Truncate(int64(len(data))); err != nil {
		return err
	}
	return file.Sync()
}

// syncAndRename leaves the old content or the new, even if the power fails.
func syncAndRename(from, to string) error {
	if err := syncFile(from); err != nil {
		return err
	}
	return os.Rename(from, to)
}

func syncFile(path string) error {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	return file.Sync()
}
