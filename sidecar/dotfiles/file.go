// Package dotfiles fills a new home, and carries the dotfiles that are edited in
// one box to the user's later ones, through their shared storage.
package dotfiles

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Names are the files at the top of a home that are saved.
var Names = []string{".bashrc", ".bash_aliases", ".bash_profile", ".profile", ".zshrc", ".gitconfig", ".vimrc", ".tmux.conf", ".inputrc"}

const (
	// maxSize bounds what the box's first process reads into memory.
	maxSize       = 4 << 20
	partialPrefix = ".kubectl-gpu-partial-"
)

// errNotPlain is for a link, a folder or the like. The user has arranged that, so it is neither saved nor replaced.
var errNotPlain = errors.New("is not a plain file")

// file is a dotfile as it was read.
type file struct {
	data []byte
	// id is a hash of the data.
	id   string
	mode fs.FileMode
	// A copy can keep an old modification time, but never an old change time.
	modified, changed time.Time
}

// readFile returns nil if there is no such file.
func readFile(path string) (*file, error) {
	var stat unix.Stat_t
	err := unix.Lstat(path, &stat)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("looking at %s: %w", path, err)
	}
	if stat.Mode&unix.S_IFMT != unix.S_IFREG {
		return nil, fmt.Errorf("%s %w", path, errNotPlain)
	}
	opened, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	defer opened.Close()
	data, err := io.ReadAll(io.LimitReader(opened, maxSize+1))
	if err != nil {
		return nil, err
	}
	if len(data) > maxSize {
		return nil, fmt.Errorf("%s is larger than %d MiB", path, maxSize>>20)
	}
	// The name may have gone to another file meanwhile, and the times must be those of the data.
	if err := unix.Fstat(int(opened.Fd()), &stat); err != nil {
		return nil, fmt.Errorf("looking at %s: %w", path, err)
	}
	sum := sha256.Sum256(data)
	return &file{
		data: data, id: hex.EncodeToString(sum[:6]), mode: fs.FileMode(stat.Mode).Perm(),
		modified: time.Unix(stat.Mtim.Unix()), changed: time.Unix(stat.Ctim.Unix()),
	}, nil
}

// writeWhole replaces a file, so that no reader and no crash finds it half written.
func writeWhole(path string, data []byte, mode fs.FileMode) error {
	partial, err := writePartial(filepath.Dir(path), bytes.NewReader(data), mode, true)
	if err != nil {
		return fmt.Errorf("writing %s: %w", path, err)
	}
	defer os.Remove(partial)
	return os.Rename(partial, path)
}

// writePartial copies content to a new file in dir, for the caller to rename.
func writePartial(dir string, content io.Reader, mode fs.FileMode, durable bool) (path string, err error) {
	partial, err := os.CreateTemp(dir, partialPrefix)
	if err != nil {
		return "", err
	}
	defer func() {
		if err != nil {
			partial.Close()
			os.Remove(partial.Name())
		}
	}()
	if _, err := io.Copy(partial, content); err != nil {
		return "", err
	}
	if err := partial.Chmod(mode); err != nil {
		return "", err
	}
	if durable {
		if err := partial.Sync(); err != nil {
			return "", err
		}
	}
	return partial.Name(), partial.Close()
}
