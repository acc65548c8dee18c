package gitcache

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// stageLock is in every stage, and is locked for as long as its clone runs.
const stageLock = "git-clone-cached.lock"

// stage is a folder of our own, beside the target, in which a clone is made.
type stage struct {
	dir  string
	lock *os.File
}

// vacantTarget returns where a clone would go, if nothing of the user's is there.
// A link to an empty folder is followed, as git follows it.
func vacantTarget(target string) (string, error) {
	path, err := filepath.Abs(target)
	if err != nil {
		return "", fmt.Errorf("finding %s: %w", target, err)
	}
	if _, err := os.Lstat(path); errors.Is(err, os.ErrNotExist) {
		return path, nil
	}
	entries, err := os.ReadDir(path)
	if err != nil || len(entries) > 0 {
		return "", fmt.Errorf("%s %w", target, ErrExists)
	}
	return filepath.EvalSymlinks(path)
}

func newStage(target string) (*stage, error) {
	parent, prefix := filepath.Dir(target), "."+filepath.Base(target)+".cloning-"
	if err := os.MkdirAll(parent, 0o755); err != nil {
		return nil, err
	}
	removeAbandonedStages(parent, prefix)
	dir, err := os.MkdirTemp(parent, prefix)
	if err != nil {
		return nil, err
	}
	lock, err := os.Create(filepath.Join(dir, "unlocked"))
	if err != nil {
		return nil, errors.Join(err, os.Remove(dir))
	}
	s := &stage{dir, lock}
	// The file gets its name only once it is locked. On storage that has no locks
	// it never does, and so no other clone takes this one for abandoned.
	if tryLock(lock) {
		if err := os.Rename(lock.Name(), filepath.Join(dir, stageLock)); err != nil {
			s.remove()
			return nil, err
		}
	}
	return s, nil
}

func tryLock(file *os.File) bool {
	return syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) == nil
}

// removeAbandonedStages frees the space of clones that were killed. What it cannot remove harms no new clone.
func removeAbandonedStages(parent, prefix string) {
	entries, _ := os.ReadDir(parent)
	for _, entry := range entries {
		if !entry.IsDir() || !strings.HasPrefix(entry.Name(), prefix) {
			continue
		}
		dir := filepath.Join(parent, entry.Name())
		lock, err := os.OpenFile(filepath.Join(dir, stageLock), os.O_RDWR, 0)
		if err != nil {
			continue // It is not known to be ours.
		}
		abandoned := tryLock(lock)
		lock.Close()
		if abandoned {
			_ = os.RemoveAll(dir)
		}
	}
}

func (s *stage) checkout() string { return filepath.Join(s.dir, "checkout") }

// moveTo replaces nothing but an empty folder, whatever has come to be at target meanwhile.
func (s *stage) moveTo(target string) error {
	err := syscall.Rename(s.checkout(), target) // os.Rename refuses even an empty folder.
	if errors.Is(err, os.ErrExist) || errors.Is(err, syscall.ENOTDIR) {
		return fmt.Errorf("%s %w", target, ErrExists)
	}
	if err != nil {
		return fmt.Errorf("moving the clone to %s: %w", target, err)
	}
	return nil
}

func (s *stage) remove() {
	s.lock.Close() // NFS cannot remove a folder with an open file in it.
	_ = os.RemoveAll(s.dir)
}
