package dotfiles

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"
)

const (
	// byHand is the origin of a version that was found among the current files.
	byHand = "shared-storage"
	// maxAttempts is far more than boxes that save at once can need.
	maxAttempts = 50
)

// Store is the user's shared storage. Its folder "dotfiles" has the current files,
// which new homes get and users may edit. The history is beside that folder,
// since boxes of every release copy all that is in it.
//
// Shared storage may have no locks that work, so none is used. An edit goes into the
// history first, under a name of its own. Then each box that saves copies the newest
// version to the current file, and looks again until it finds the two the same.
type Store string

func (s Store) exists() bool {
	_, err := os.Stat(string(s))
	return !errors.Is(err, os.ErrNotExist)
}

func (s Store) currentDir() string { return filepath.Join(string(s), "dotfiles") }

// HistoryDir has a folder of versions for each dotfile.
func (s Store) HistoryDir() string { return filepath.Join(string(s), ".dotfiles-history") }

func (s Store) history(name string) history { return history(filepath.Join(s.HistoryDir(), name)) }

// save keeps an edit as a version, and makes it current unless there is a newer one.
func (s Store) save(name string, f *file, edited time.Time, origin string) error {
	if err := s.history(name).add(f, edited, origin); err != nil {
		return err
	}
	if err := s.settle(name); err != nil {
		return err
	}
	return s.history(name).prune()
}

// settle makes the newest version the current file.
func (s Store) settle(name string) error {
	for range maxAttempts {
		currentID, err := s.keepCurrent(name)
		if errors.Is(err, errNotPlain) {
			return nil
		}
		if err != nil {
			return err
		}
		versions, err := s.history(name).list()
		if err != nil {
			return err
		}
		if len(versions) == 0 {
			continue // Others replaced every version as the folder was read.
		}
		if versions[0].ID == currentID {
			return nil
		}
		if err := s.makeCurrent(name, versions[0]); err != nil {
			return err
		}
	}
	return fmt.Errorf("%s keeps changing", s.history(name))
}

// keepCurrent makes sure that the history has the current file, and returns its ID,
// or "" if there is none. The user or an earlier release may have put it there.
func (s Store) keepCurrent(name string) (string, error) {
	current, err := readFile(filepath.Join(s.currentDir(), name))
	if current == nil {
		return "", err
	}
	// A file from a machine whose clock is ahead must not beat every later edit.
	edited := current.modified
	if edited.After(current.changed) {
		edited = current.changed
	}
	versions, err := s.history(name).list()
	if err != nil {
		return "", err
	}
	if slices.ContainsFunc(versions, func(v Version) bool { return v.ID == current.id && !v.Edited.Before(edited) }) {
		return current.id, nil
	}
	return current.id, s.history(name).add(current, edited, byHand)
}

func (s Store) makeCurrent(name string, v Version) error {
	f, err := readFile(v.path)
	if f == nil {
		return err // Nil if it has just been pruned.
	}
	if f.id != v.ID {
		// Someone has edited the version itself. It is filed again, under what it now holds.
		renamed := Version{ID: f.id, Edited: v.Edited, Origin: v.Origin}.fileName()
		return os.Rename(v.path, filepath.Join(string(s.history(name)), renamed))
	}
	if err := os.MkdirAll(s.currentDir(), 0o755); err != nil {
		return err
	}
	// It is written in the history, where no new home can pick it up.
	partial, err := writePartial(string(s.history(name)), bytes.NewReader(f.data), f.mode, true)
	if err != nil {
		return err
	}
	defer os.Remove(partial)
	// With the time of its edit, the copy is not taken for a newer one.
	if err := os.Chtimes(partial, time.Time{}, v.Edited); err != nil {
		return err
	}
	// That write took time, in which the user may have edited the file.
	if _, err := s.keepCurrent(name); err != nil {
		return err
	}
	return os.Rename(partial, filepath.Join(s.currentDir(), name))
}

// Versions returns each content that a dotfile has had once: the current one, and then the newest first.
func (s Store) Versions(name string) ([]Version, error) {
	currentID, err := s.keepCurrent(name)
	if err != nil && !errors.Is(err, errNotPlain) {
		return nil, fmt.Errorf("reading the saved %s: %w", name, err)
	}
	all, err := s.history(name).list()
	if err != nil {
		return nil, fmt.Errorf("listing the versions of %s: %w", name, err)
	}
	var versions []Version
	listed := map[string]bool{}
	for _, v := range all {
		v.Current = v.ID == currentID
		switch {
		case listed[v.ID]:
		case v.Current:
			versions = slices.Insert(versions, 0, v)
		default:
			versions = append(versions, v)
		}
		listed[v.ID] = true
	}
	return versions, nil
}
