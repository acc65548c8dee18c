package dotfiles

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
	"unicode"
)

const rc = ".bashrc"

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// write waits first, since files' times move only with the kernel's tick.
func write(t *testing.T, path, text string) {
	t.Helper()
	time.Sleep(12 * time.Millisecond)
	check(t, os.MkdirAll(filepath.Dir(path), 0o755))
	check(t, os.WriteFile(path, []byte(text), 0o640))
}

func expectFile(t *testing.T, path, want string) {
	t.Helper()
	if got, err := os.ReadFile(path); err != nil || string(got) != want {
		t.Errorf("%s holds %q (%v), want %q", path, got, err, want)
	}
}

// user has shared storage, and starts boxes.
type user struct {
	t     *testing.T
	store Store
	boxes int
}

func newUser(t *testing.T) *user { return &user{t: t, store: Store(t.TempDir())} }

func (u *user) current() string { return filepath.Join(u.store.currentDir(), rc) }

// unopened returns a box with an empty home.
func (u *user) unopened() Home {
	u.boxes++
	h := Home{Dir: u.t.TempDir(), Skeleton: u.t.TempDir(), Store: u.store, Record: filepath.Join(u.t.TempDir(), "record")}
	h.Origin = fmt.Sprint("box.", u.boxes)
	check(u.t, os.WriteFile(filepath.Join(h.Skeleton, rc), []byte("skeleton"), 0o644))
	return h
}

func (u *user) box() Home {
	u.t.Helper()
	h := u.unopened()
	check(u.t, h.Open())
	return h
}

func (h Home) rc() string { return filepath.Join(h.Dir, rc) }

func (u *user) editAndSave(h Home, text string) {
	u.t.Helper()
	write(u.t, h.rc(), text)
	check(u.t, h.Save(0))
}

// contents returns those of the versions, as they are listed.
func (u *user) contents() []string {
	u.t.Helper()
	versions, err := u.store.Versions(rc)
	check(u.t, err)
	var all []string
	for _, v := range versions {
		data, err := os.ReadFile(v.path)
		check(u.t, err)
		all = append(all, string(data))
	}
	return all
}

// expect checks the versions, and that a new home gets the first.
func (u *user) expect(want ...string) {
	u.t.Helper()
	if got := u.contents(); !slices.Equal(got, want) {
		u.t.Errorf("the versions are %q, want %q", got, want)
	}
	if len(want) > 0 {
		expectFile(u.t, u.box().rc(), want[0])
	}
}

func TestTheNewerEditWinsWhicheverBoxEndsLast(t *testing.T) {
	for _, order := range [][]int{{0, 1, 2}, {2, 1, 0}} {
		u := newUser(t)
		boxes := []Home{u.box(), u.box(), u.box()}
		write(t, boxes[0].rc(), "older")
		write(t, boxes[1].rc(), "newer")
		write(t, boxes[2].rc(), "skeleton") // Written last, but not changed.
		for _, i := range order {
			check(t, boxes[i].Save(0))
		}
		u.expect("newer", "older")
	}
}

func TestAFileCopiedInWithAnOldTimeWins(t *testing.T) {
	u := newUser(t)
	h := u.box()
	u.editAndSave(h, "edited")
	other := u.box()
	write(t, other.rc(), "copied")
	check(t, os.Chtimes(other.rc(), time.Time{}, time.Unix(1e9, 0)))
	check(t, other.Save(0))
	u.expect("copied", "edited")
}

func TestAnEditOutlastsARestartOfTheWorkspace(t *testing.T) {
	u := newUser(t)
	h := u.box()
	write(t, h.rc(), "edited")
	check(t, h.Open())
	check(t, h.Save(0))
	u.expect("edited")
}

func TestAFileThatIsBeingWrittenWaits(t *testing.T) {
	u := newUser(t)
	h := u.box()
	write(t, h.rc(), "half")
	check(t, h.Save(time.Hour))
	u.expect()
	check(t, h.Save(0))
	u.expect("half")
}

func TestBoxesSaveAtOnce(t *testing.T) {
	for _, count := range []int{8, 24} {
		u := newUser(t)
		var boxes []Home
		for i := range count {
			boxes = append(boxes, u.box())
			write(t, boxes[i].rc(), strconv.Itoa(i))
		}
		var saves sync.WaitGroup
		for _, h := range boxes {
			saves.Go(func() {
				if err := h.Save(0); err != nil {
					t.Error(err)
				}
			})
		}
		saves.Wait()
		expectFile(t, u.current(), strconv.Itoa(count-1))
		if got := u.contents(); len(got) < min(count, 11) {
			t.Errorf("of %d edits, only %q are left", count, got)
		}
	}
}

func TestRanksThatMakeTheSameEditMakeOneVersion(t *testing.T) {
	u := newUser(t)
	u.editAndSave(u.box(), "before")
	var ranks []Home
	for range 16 {
		ranks = append(ranks, u.box())
	}
	for _, h := range ranks {
		h.Origin = "gang.1"
		u.editAndSave(h, "same")
	}
	u.expect("same", "before")
}

func TestTenEarlierVersionsAreKept(t *testing.T) {
	u := newUser(t)
	late := u.box()
	write(t, late.rc(), "late")
	for i := range 13 {
		u.editAndSave(u.box(), strconv.Itoa(i))
	}
	u.expect("12", "11", "10", "9", "8", "7", "6", "5", "4", "3", "2")
	check(t, late.Save(0))
	u.expect("12", "11", "10", "9", "8", "7", "6", "5", "4", "3", "late")
}

func TestOneBoxDoesNotPushOutTheOthersVersions(t *testing.T) {
	u := newUser(t)
	u.editAndSave(u.box(), "good")
	h := u.box()
	for i := range 13 {
		u.editAndSave(h, strconv.Itoa(i))
	}
	u.expect("12", "11", "10", "9", "8", "7", "6", "5", "4", "3", "2", "good")
}

func TestPlainFilesInSharedStorageAreEditsToo(t *testing.T) {
	u := newUser(t)
	write(t, u.current(), "first release")
	h := u.box()
	expectFile(t, h.rc(), "first release")
	u.editAndSave(h, "in a box")
	u.expect("in a box", "first release")

	write(t, h.rc(), "older")
	write(t, u.current(), "by hand")
	check(t, h.Save(0))
	u.expect("by hand", "older", "in a box", "first release")

	write(t, u.current(), "future")
	check(t, os.Chtimes(u.current(), time.Time{}, time.Now().Add(time.Hour)))
	u.editAndSave(h, "last")
	u.expect("last", "future", "by hand", "older", "in a box", "first release")
}

func TestLinksAreLeftAlone(t *testing.T) {
	u := newUser(t)
	h, own := u.box(), filepath.Join(t.TempDir(), "own")
	write(t, own, "own")
	check(t, os.MkdirAll(u.store.currentDir(), 0o755))
	check(t, os.Symlink(own, u.current()))
	u.editAndSave(h, "edited")
	expectFile(t, u.current(), "own")

	linked := u.box()
	check(t, linked.Save(0))
	if _, err := linked.Restore(rc, ""); err == nil {
		t.Error("a link was restored over")
	}
	expectFile(t, linked.rc(), "own")
	if got := u.contents(); !slices.Equal(got, []string{"edited"}) {
		t.Errorf("the versions are %q", got)
	}
}

func TestASaveThatFailsIsTriedAgain(t *testing.T) {
	u := newUser(t)
	h := u.box()
	write(t, h.rc(), "edited")
	write(t, u.store.HistoryDir(), "in the way")
	if h.Save(0) == nil {
		t.Fatal("the save did not fail")
	}
	check(t, os.Remove(u.store.HistoryDir()))
	check(t, h.Save(0))
	u.expect("edited")
}

func TestARestoreLosesNothing(t *testing.T) {
	u := newUser(t)
	u.editAndSave(u.box(), "saved")
	h := u.unopened()
	write(t, h.rc(), "only on the disk")
	check(t, h.Open())
	first, err := h.Restore(rc, "")
	check(t, err)
	expectFile(t, h.rc(), "saved")
	u.expect("saved", "only on the disk")

	write(t, h.rc(), "not yet saved")
	_, err = h.Restore(rc, first.Replaced)
	check(t, err)
	check(t, h.Save(0))
	expectFile(t, h.rc(), "only on the disk")
	u.expect("only on the disk", "not yet saved", "saved")

	write(t, h.rc(), "cannot be kept")
	h.Origin = "not a name"
	if _, err := h.Restore(rc, first.ID); err == nil {
		t.Error("the restore went on without a copy")
	}
	expectFile(t, h.rc(), "cannot be kept")
}

// What is listed is printed, so a name that parses must be plain, and must be the version's one name.
func FuzzParseVersion(f *testing.F) {
	f.Add("20270107T193654.000000001Z_7692c3ad3540_box.1")
	f.Add("20270107T193654.000000001Z_7692c3ad3540_\x1b[2J")
	f.Fuzz(func(t *testing.T, name string) {
		v, ok := parseVersion(name)
		if ok && (v.fileName() != name || strings.ContainsFunc(name, unicode.IsControl)) {
			t.Errorf("%q was read as %+v", name, v)
		}
	})
}
