package runner

import (
	"fmt"
	"log"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/sidecar/dotfiles"
	"github.com/kubectl-gpu/kubectl-gpu/sidecar/wire"
)

const (
	// saveInterval bounds the edits to dotfiles that a box loses if it is killed with no grace.
	saveInterval = 5 * time.Second
	// saveQuiet is how long a dotfile must have been left alone to be saved while the box runs.
	saveQuiet = time.Second
	// lastSavePatience keeps shared storage that hangs from holding the GPUs.
	lastSavePatience = 10 * time.Second
)

// home is what the runner remembers of the home.
type home struct {
	// closing asks for the last save of the dotfiles, and saved answers. Both are nil if none are saved.
	closing chan struct{}
	saved   chan error
}

// setUpHome touches only the top of the home, so a start takes the same time
// whatever is in it.
func (r *runner) setUpHome() error {
	a, info := &r.account, r.info.Load()
	if err := os.MkdirAll(wire.UserDir, 0o700); err != nil {
		return fmt.Errorf("making the user's private folder: %w", err)
	}
	if err := os.Chown(wire.UserDir, a.uid, a.gid); err != nil {
		return fmt.Errorf("giving the user their private folder: %w", err)
	}
	if info.Terms.Reader {
		return nil
	}
	// Shared storage may not be there, or may not allow these.
	_ = os.Chown(keys.PersonalDir, a.uid, a.gid)
	_ = os.Chown(keys.Scratch, a.uid, a.gid)
	_ = os.Chmod(keys.CompilerCacheDir, 0o777)
	if err := os.Chown(keys.Home, a.uid, a.gid); err != nil {
		return fmt.Errorf("giving the user their home: %w", err)
	}
	files := dotfiles.InBox(info)
	err := a.asUser(files.Open)
	// Edits are worth saving even in a home that lacks some of its first files.
	if files.CanSave() {
		r.home = home{closing: make(chan struct{}), saved: make(chan error, 1)}
		go r.saveDotfiles(files)
	}
	if err != nil {
		return fmt.Errorf("giving the home its first files: %w", err)
	}
	return nil
}

// saveDotfiles saves the edited ones every so often, and once more when the home is closed.
func (r *runner) saveDotfiles(files dotfiles.Home) {
	save := func(quiet time.Duration) error {
		return r.account.asUser(func() error { return files.Save(quiet) })
	}
	told := false
	for {
		select {
		case <-r.home.closing:
			r.home.saved <- save(0)
			return
		case <-time.After(saveInterval):
		}
		err := save(saveQuiet)
		if err != nil && !told {
			notice("Not all of your dotfiles could be saved: %v", err)
		}
		told = err != nil
	}
}

// closeHome saves the last edits to dotfiles, and puts all that
// was written on the disk, where the snapshot will find it.
func (r *runner) closeHome() {
	if r.home.closing != nil {
		close(r.home.closing)
	}
	// The disk does not wait for shared storage, which may hang.
	if r.info.Load().HasDisk() {
		if err := syncHome(); err != nil {
			log.Printf("writing the home to its disk: %v", err)
		}
	}
	if r.home.saved == nil {
		return
	}
	select {
	case err := <-r.home.saved:
		if err != nil {
			log.Printf("not all dotfiles could be saved: %s", printable(err.Error()))
		}
	case <-time.After(lastSavePatience):
		log.Printf("the dotfiles could not be saved within %s", lastSavePatience)
	}
}

func syncHome() error {
	dir, err := os.Open(keys.Home)
	if err != nil {
		return err
	}
	defer dir.Close()
	return unix.Syncfs(int(dir.Fd()))
}
