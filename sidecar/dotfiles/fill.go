package dotfiles

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

const (
	// filledMarker is a folder in a home that has had all of its first files.
	filledMarker = ".kubectl-gpu"
	// fillingDir holds each file while it is copied, and in the end becomes the marker.
	fillingDir = ".kubectl-gpu-filling"
)

// fill gives a home its first files, and replaces nothing. If it fails, the next start carries on.
func (h Home) fill() error {
	marker, work := filepath.Join(h.Dir, filledMarker), filepath.Join(h.Dir, fillingDir)
	if _, err := os.Lstat(marker); err == nil {
		return nil
	}
	if err := os.Chmod(h.Dir, 0o755); err != nil {
		return err
	}
	if err := os.RemoveAll(work); err != nil {
		return err
	}
	if err := os.Mkdir(work, 0o700); err != nil {
		return err
	}
	defer os.Remove(work)
	// The skeleton must not take the place of a saved dotfile that could not be copied.
	if err := h.copyMissing(h.Store.currentDir(), h.Dir); err != nil {
		return fmt.Errorf("copying your saved dotfiles: %w", err)
	}
	if err := h.copyMissing(h.Skeleton, h.Dir); err != nil {
		return fmt.Errorf("copying the image's dotfiles: %w", err)
	}
	return os.Rename(work, marker)
}

// copyMissing copies a folder's contents. One entry that fails does not stop the others.
func (h Home) copyMissing(from, to string) error {
	entries, err := os.ReadDir(from)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		// Someone may have copied a whole home into their dotfiles.
		if to == h.Dir && (entry.Name() == filledMarker || entry.Name() == fillingDir) {
			continue
		}
		err = errors.Join(err, h.copyEntry(filepath.Join(from, entry.Name()), filepath.Join(to, entry.Name())))
	}
	return err
}

func (h Home) copyEntry(from, to string) error {
	source, err := os.Lstat(from)
	if err != nil {
		return err
	}
	existing, err := os.Lstat(to)
	switch {
	case err == nil && existing.IsDir() && source.IsDir():
		return h.copyMissing(from, to)
	case !errors.Is(err, fs.ErrNotExist):
		return err // Nil if the home has one of its own.
	case source.IsDir():
		if err := os.Mkdir(to, source.Mode().Perm()|0o700); err != nil {
			return err
		}
		return h.copyMissing(from, to)
	case source.Mode().Type() == fs.ModeSymlink:
		target, err := os.Readlink(from)
		if err != nil {
			return err
		}
		return os.Symlink(target, to)
	case source.Mode().IsRegular():
		return h.copyFile(from, to, source.Mode().Perm())
	}
	return nil
}

func (h Home) copyFile(from, to string, mode fs.FileMode) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	partial, err := writePartial(filepath.Join(h.Dir, fillingDir), source, mode, h.OnDisk)
	if err != nil {
		return fmt.Errorf("copying %s: %w", from, err)
	}
	defer os.Remove(partial)
	return os.Rename(partial, to)
}
