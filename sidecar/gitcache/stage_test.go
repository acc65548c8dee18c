package gitcache

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func repository(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	check(t, os.WriteFile(filepath.Join(dir, "file"), nil, 0o644))
	commit := []string{"-c", "user.name=a", "-c", "user.email=a@example.com", "commit", "-qm", "first"}
	check(t, gitSteps(dir, []string{"init", "-q"}, []string{"add", "."}, commit))
	return dir
}

func TestACloneRemovesOnlyWhatAKilledCloneLeft(t *testing.T) {
	parent := t.TempDir()
	target := filepath.Join(parent, "app")
	usersOwn := []string{filepath.Join(parent, ".app.cloning"), filepath.Join(parent, ".app.cloning-notes")}
	for _, dir := range usersOwn {
		check(t, os.Mkdir(dir, 0o755))
	}
	running, err := newStage(target)
	check(t, err)
	defer running.remove()
	killed, err := newStage(target)
	check(t, err)
	check(t, killed.lock.Close())

	check(t, Cache(t.TempDir()).Clone(repository(t), "", target))
	for _, path := range append(usersOwn, running.dir, filepath.Join(target, "file")) {
		if !exists(path) {
			t.Errorf("%s is missing", path)
		}
	}
	if exists(killed.dir) {
		t.Error("the killed clone's folder is still there")
	}
}

func TestACloneKeepsALink(t *testing.T) {
	source, folder, link := repository(t), filepath.Join(t.TempDir(), "folder"), filepath.Join(t.TempDir(), "app")
	check(t, os.Symlink(folder, link))
	if err := Cache(t.TempDir()).Clone(source, "", link); !errors.Is(err, ErrExists) {
		t.Errorf("a clone onto a dangling link gave %v", err)
	}
	check(t, os.Mkdir(folder, 0o755))
	check(t, Cache(t.TempDir()).Clone(source, "", link))
	if _, err := os.Readlink(link); err != nil || !exists(filepath.Join(folder, "file")) {
		t.Errorf("the clone is not behind the link: %v", err)
	}
}

func TestAFileWrittenDuringACloneStays(t *testing.T) {
	for _, name := range []string{"app", "app/notes"} {
		parent := t.TempDir()
		target, file := filepath.Join(parent, "app"), filepath.Join(parent, name)
		s, err := newStage(target)
		check(t, err)
		check(t, os.Mkdir(s.checkout(), 0o755))
		check(t, os.MkdirAll(filepath.Dir(file), 0o755))
		check(t, os.WriteFile(file, []byte("mine"), 0o644))
		err = s.moveTo(target)
		s.remove()
		if got, _ := os.ReadFile(file); !errors.Is(err, ErrExists) || string(got) != "mine" {
			t.Errorf("%s holds %q, and the move gave %v", name, got, err)
		}
	}
}
