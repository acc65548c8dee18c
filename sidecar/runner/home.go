package runner

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/sidecar/wire"
)

// homeMarker is in a home that has had its first files.
const homeMarker = keys.Home + "/.kubectl-gpu"

// setUpHome touches only the top of the home, so a start takes the same time
// whatever is in it.
func (r *runner) setUpHome() error {
	a := &r.account
	if err := errors.Join(os.MkdirAll(wire.UserDir, 0o700), os.Chown(wire.UserDir, a.uid, a.gid), os.Chown(keys.Home, a.uid, a.gid)); err != nil {
		return err
	}
	if _, err := os.Lstat(homeMarker); err == nil {
		return nil
	}
	return a.asUser(func() error {
		return errors.Join(os.Chmod(keys.Home, 0o755), copyMissing("/etc/skel", keys.Home), os.Mkdir(homeMarker, 0o700))
	})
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
