package runner

import (
	"errors"
	"io/fs"
	"log"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/sidecar/wire"
)

// homeMarker is in a home that has had its first files.
const homeMarker = keys.Home + "/.kubectl-gpu"

// dotfilesDir holds what a new or temporary home begins with.
const dotfilesDir = keys.PersonalDir + "/dotfiles"

// dotfiles are saved there when a box in which they were edited ends.
var dotfiles = []string{".bashrc", ".bash_aliases", ".bash_profile", ".profile", ".zshrc", ".gitconfig", ".vimrc", ".tmux.conf", ".inputrc"}

// home is what the runner remembers of the home.
type home struct {
	opened time.Time
}

// setUpHome touches only the top of the home, so a start takes the same time
// whatever is in it.
func (r *runner) setUpHome() error {
	a := &r.account
	r.home.opened = time.Now()
	if err := errors.Join(os.MkdirAll(wire.UserDir, 0o700), os.Chown(wire.UserDir, a.uid, a.gid)); err != nil || r.info.Load().Terms.Reader {
		return err
	}
	// Shared storage may not be there, or may not allow these.
	_, _, _ = os.Chown(keys.PersonalDir, a.uid, a.gid), os.Chown(keys.Scratch, a.uid, a.gid), os.Chmod(keys.CompilerCacheDir, 0o777)
	if err := os.Chown(keys.Home, a.uid, a.gid); err != nil {
		return err
	}
	if _, err := os.Lstat(homeMarker); err == nil {
		return nil
	}
	return a.asUser(func() error {
		return errors.Join(os.Chmod(keys.Home, 0o755), copyMissing(dotfilesDir, keys.Home), copyMissing("/etc/skel", keys.Home), os.Mkdir(homeMarker, 0o700))
	})
}

// closeHome saves the dotfiles that were changed, and puts all that
// was written on the disk, where the snapshot will find it.
func (r *runner) closeHome() {
	err := r.account.asUser(func() (err error) {
		if _, missing := os.Stat(keys.PersonalDir); missing != nil {
			return nil //nolint:nilerr // There is nowhere to save them.
		}
		for _, name := range dotfiles {
			path := filepath.Join(keys.Home, name)
			if info, missing := os.Lstat(path); missing == nil && info.Mode().IsRegular() && info.ModTime().After(r.home.opened) {
				data, readErr := os.ReadFile(path)
				if err = errors.Join(err, readErr); readErr == nil {
					err = errors.Join(err, writeFile(filepath.Join(dotfilesDir, name), string(data), info.Mode().Perm()))
				}
			}
		}
		return err
	})
	if home, openErr := os.Open(keys.Home); openErr == nil && r.info.Load().HasDisk() {
		err = errors.Join(err, unix.Syncfs(int(home.Fd())), home.Close())
	}
	if err != nil {
		log.Printf("closing the home: %v", err)
	}
}

// copyMissing copies a folder's contents, and replaces nothing.
func copyMissing(from, to string) error {
	err := filepath.WalkDir(from, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		relative, _ := filepath.Rel(from, path) // The path is under from.
		target := filepath.Join(to, relative)
		info, err := entry.Info()
		if _, exists := os.Lstat(target); err != nil || exists == nil {
			return err
		}
		switch {
		case entry.IsDir():
			return os.Mkdir(target, info.Mode().Perm())
		case entry.Type() == fs.ModeSymlink:
			link, err := os.Readlink(path)
			return errors.Join(err, os.Symlink(link, target))
		case entry.Type().IsRegular():
			data, err := os.ReadFile(path)
			if err != nil {
				return err
			}
			return os.WriteFile(target, data, info.Mode().Perm())
		}
		return nil
	})
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
