package dotfiles

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/sidecar/podinfo"
	"github.com/kubectl-gpu/kubectl-gpu/sidecar/wire"
)

// Home is one box's home. Its methods must run with the file rights of the shells' user.
type Home struct {
	Dir string
	// OnDisk is set if the home outlasts the box.
	OnDisk bool
	// Skeleton holds the image's files for a new home.
	Skeleton string
	Store    Store
	// Record is a file that lasts as long as the pod, through restarts of the workspace.
	Record string
	// Origin names the box in the versions that it saves. A gang's ranks have the same one.
	Origin string
}

// InBox returns the home of the box that this program runs in.
func InBox(info *podinfo.Info) Home {
	return Home{
		Dir: keys.Home, OnDisk: info.HasDisk(), Skeleton: "/etc/skel", Store: keys.PersonalDir,
		Record: filepath.Join(wire.UserDir, "dotfiles.json"), Origin: info.Name + "." + info.ID,
	}
}

// CanSave reports whether the box has shared storage.
func (h Home) CanSave() bool { return h.Store.exists() }

// Open gives a new home its first files, and notes what the home starts with.
// After a restart of the workspace, edits from before it still count as edits.
func (h Home) Open() error {
	if !h.CanSave() {
		return h.fill()
	}
	return h.withRecord(func(r record) error {
		var toNote []string
		for _, name := range Names {
			_, noted := r[name]
			_, err := os.Lstat(filepath.Join(h.Dir, name))
			if !noted || err != nil {
				toNote = append(toNote, name)
			}
		}
		// Even a fill that fails may bring files, and those are not edits.
		err := h.fill()
		for _, name := range toNote {
			r[name] = seen{ID: h.ID(name)}
		}
		return err
	})
}

// ID returns the version that the home has of a dotfile, or "" if it has none that can be read.
func (h Home) ID(name string) string {
	f, _ := readFile(filepath.Join(h.Dir, name))
	if f == nil {
		return ""
	}
	return f.id
}

// Save saves the dotfiles that have changed. It passes over any that changed within
// the last quiet, since a program may still be writing it.
func (h Home) Save(quiet time.Duration) error {
	return h.withRecord(func(r record) error {
		var failed error
		for _, name := range Names {
			if err := h.saveIfChanged(r, name, quiet); err != nil {
				failed = errors.Join(failed, fmt.Errorf("saving %s: %w", name, err))
			}
		}
		return failed
	})
}

func (h Home) saveIfChanged(r record, name string, quiet time.Duration) error {
	f, err := readFile(filepath.Join(h.Dir, name))
	if errors.Is(err, errNotPlain) {
		return nil
	}
	if err != nil {
		return err
	}
	last, noted := r[name]
	if !noted {
		// Without a record, an old file on a disk cannot be told from an edit.
		r[name] = seen{ID: h.ID(name)}
		return nil
	}
	if f == nil || f.id == last.ID || time.Since(f.changed).Abs() < quiet {
		return nil
	}
	return h.save(r, name, f, after(last.Edited, f.changed))
}

func (h Home) save(r record, name string, f *file, edited time.Time) error {
	if err := h.Store.save(name, f, edited, h.Origin); err != nil {
		return err
	}
	r[name] = seen{ID: f.id, Edited: edited}
	return nil
}

// after returns t, moved past earlier if need be. Files' clocks are coarse, and can be set back.
func after(earlier, t time.Time) time.Time {
	if t.After(earlier) {
		return t
	}
	return earlier.Add(time.Microsecond)
}
