package dotfiles

import (
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
)

func expectEntries(t *testing.T, dir string, want ...string) {
	t.Helper()
	entries, err := os.ReadDir(dir)
	check(t, err)
	var got []string
	for _, entry := range entries {
		got = append(got, entry.Name())
	}
	if !slices.Equal(got, want) {
		t.Errorf("%s has %q, want %q", dir, got, want)
	}
}

func TestAHomeIsFilledOnceAndGetsNoHistory(t *testing.T) {
	u := newUser(t)
	u.editAndSave(u.box(), "saved")
	write(t, filepath.Join(u.store.currentDir(), ".config/tool"), "nested")
	expectEntries(t, u.store.currentDir(), rc, ".config")

	h := u.unopened()
	write(t, filepath.Join(h.Skeleton, ".profile"), "skeleton")
	check(t, h.Open())
	expectEntries(t, h.Dir, rc, ".config", filledMarker, ".profile")
	expectFile(t, filepath.Join(h.Dir, ".config/tool"), "nested")
	if info, err := os.Stat(filepath.Join(h.Dir, ".profile")); err != nil || info.Mode().Perm() != 0o640 {
		t.Errorf("the mode was not kept: %v, %v", info, err)
	}
	check(t, os.Remove(h.rc()))
	check(t, h.Open())
	expectEntries(t, h.Dir, ".config", filledMarker, ".profile")
}

// withFileSizeLimit makes writes stop part of the way, as they do on a full disk.
func withFileSizeLimit(t *testing.T, bytes uint64, run func() error) error {
	var before syscall.Rlimit
	check(t, syscall.Getrlimit(syscall.RLIMIT_FSIZE, &before))
	signal.Ignore(syscall.SIGXFSZ)
	check(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: bytes, Max: before.Max}))
	defer func() { check(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &before)) }()
	return run()
}

func TestAFillThatIsCutShortIsFinishedByTheNextStart(t *testing.T) {
	u := newUser(t)
	long := strings.Repeat("x", 2<<20)
	write(t, u.current(), long)
	write(t, filepath.Join(u.store.currentDir(), ".vimrc"), "short")
	h := u.unopened()
	if withFileSizeLimit(t, 1<<20, h.Open) == nil {
		t.Fatal("the fill did not fail")
	}
	expectEntries(t, h.Dir, ".vimrc")

	check(t, h.Open())
	expectEntries(t, h.Dir, rc, filledMarker, ".vimrc")
	if got, _ := os.ReadFile(h.rc()); string(got) != long {
		t.Errorf("%s has %d bytes", rc, len(got))
	}
	// What the second start brought is no edit.
	check(t, h.Save(0))
	expectEntries(t, string(u.store), "dotfiles")
}
