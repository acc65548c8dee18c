package dotfiles

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// Restored is what a restore did.
type Restored struct {
	// ID is the version that the home has now. Replaced is the one that it had, if any, which is kept.
	ID, Replaced string
}

// Restore puts a version in the home, and makes it current. With no id, it takes
// the first of Versions that differs from the home's file.
func (h Home) Restore(name, id string) (Restored, error) {
	var done Restored
	if !slices.Contains(Names, name) {
		return done, fmt.Errorf("%q is not a dotfile that is saved; those are %s", name, strings.Join(Names, ", "))
	}
	err := h.withRecord(func(r record) (err error) {
		done, err = h.restore(r, name, id)
		return err
	})
	return done, err
}

func (h Home) restore(r record, name, id string) (Restored, error) {
	var done Restored
	path := filepath.Join(h.Dir, name)
	present, err := readFile(path)
	if err != nil {
		return done, fmt.Errorf("%w, so it was left alone", err)
	}
	if present != nil {
		done.Replaced = present.id
	}
	versions, err := h.Store.Versions(name)
	if err != nil {
		return done, err
	}
	wanted, err := readVersion(versions, id, done.Replaced)
	if err != nil {
		return done, fmt.Errorf("restoring %s: %w", name, err)
	}
	done.ID = wanted.id

	// Unchanged in this box, the file may still be the only copy: a disk can be older than the store.
	newest := slices.MaxFunc(versions, func(a, b Version) int { return a.Edited.Compare(b.Edited) }).Edited
	if present != nil {
		if err := h.Store.history(name).add(present, present.changed, h.Origin); err != nil {
			return done, fmt.Errorf("keeping the present %s: %w", name, err)
		}
		newest = after(newest, present.changed)
	}
	if err := writeWhole(path, wanted.data, wanted.mode); err != nil {
		return done, err
	}
	if err := h.save(r, name, wanted, after(newest, time.Now())); err != nil {
		return done, fmt.Errorf("saving the restored %s: %w", name, err)
	}
	return done, nil
}

// readVersion reads the version with that id, or with none, the first that is not presentID.
func readVersion(versions []Version, id, presentID string) (*file, error) {
	i := slices.IndexFunc(versions, func(v Version) bool { return v.ID == id || id == "" && v.ID != presentID })
	if i < 0 && id == "" {
		return nil, errors.New("it has no other version")
	}
	if i < 0 {
		return nil, fmt.Errorf("it has no version %q; `gpu dotfiles` lists them", id)
	}
	f, err := readFile(versions[i].path)
	if err == nil && f == nil {
		return nil, fmt.Errorf("version %s has just made way for a newer one", versions[i].ID)
	}
	return f, err
}
