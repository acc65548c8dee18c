//go:build unix

package home

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestAnEditKeepsLinksAndMode(t *testing.T) {
	for name, link := range map[string]func(string, string) error{"symbolic": os.Symlink, "hard": os.Link} {
		t.Run(name, func(t *testing.T) {
			dir, file := Dir(t.TempDir()), filepath.Join(t.TempDir(), "file")
			check(t, os.WriteFile(file, []byte("a longer text"), 0o640))
			check(t, link(file, dir.Path("link")))
			check(t, dir.Edit(dir.Path("link"), []byte("short")))
			got, err := os.ReadFile(file)
			check(t, err)
			info, err := os.Stat(file)
			check(t, err)
			left, err := os.ReadDir(string(dir))
			check(t, err)
			if string(got) != "short" || info.Mode().Perm() != 0o640 || len(left) != 1 {
				t.Errorf("the file holds %q, with mode %v, and the folder has %v", got, info.Mode(), left)
			}
		})
	}
}

func TestAnEditKeepsTheOwner(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can give a file away")
	}
	dir := Dir(t.TempDir())
	check(t, os.WriteFile(dir.Path("file"), nil, 0o600))
	check(t, os.Chown(dir.Path("file"), 1234, 1235))
	check(t, dir.Edit(dir.Path("file"), []byte("new")))
	var stat syscall.Stat_t
	check(t, syscall.Stat(dir.Path("file"), &stat))
	if stat.Uid != 1234 || stat.Gid != 1235 || stat.Size != 3 {
		t.Errorf("the file has %d bytes, and belongs to %d:%d", stat.Size, stat.Uid, stat.Gid)
	}
}

func TestADanglingLinkToTheKeyIsNamed(t *testing.T) {
	dir := Dir(t.TempDir())
	check(t, os.Symlink("unmounted", dir.Path(KeyFile)))
	if _, err := dir.Key(); err == nil || !strings.Contains(err.Error(), `a link to "unmounted"`) {
		t.Errorf("got %v", err)
	}
}
