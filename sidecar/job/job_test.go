package job

import (
	"bytes"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/results"
	"github.com/kubectl-gpu/kubectl-gpu/api/tree/treetest"
	"github.com/kubectl-gpu/kubectl-gpu/sidecar/wire"
)

func check(t rapid.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

func runPass(t rapid.TB, s *stager, staged string, last bool) {
	var stream bytes.Buffer
	check(t, s.pass(&stream, newPassRequest(staged, nil, last)))
	_, left, err := receivePass(&stream, staged, last)
	check(t, err)
	if last {
		check(t, left.Err())
	}
}

func TestStagedFilesEndAsTheRanksResults(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		work, staged, outside := treetest.TempDir(t), treetest.TempDir(t), treetest.TempDir(t)
		treetest.Edit(t, work, outside, "the first tree")
		record, err := results.Take(work)
		check(t, err)
		sent, s := treetest.Read(work), newStager(work, record)
		for left := rapid.IntRange(0, 4).Draw(t, "passes"); left >= 0; left-- {
			treetest.Edit(t, work, outside, "edits")
			if rapid.IntRange(0, 9).Draw(t, "someone clears the staged files") == 0 {
				check(t, os.RemoveAll(staged))
			}
			runPass(t, s, staged, left == 0)
		}
		want, got := treetest.Read(work), treetest.Read(staged)
		maps.DeleteFunc(want, func(name, content string) bool { return content == sent[name] })
		// A folder that was sent is there if it has held a result.
		maps.DeleteFunc(got, func(name, content string) bool { return content == treetest.Folder && sent[name] == content })
		if diff := cmp.Diff(want, got); diff != "" {
			t.Fatal(diff)
		}
	})
}

func TestTheLastPassSeesAWriteThroughAMapping(t *testing.T) {
	work, staged := t.TempDir(), t.TempDir()
	file, err := os.Create(filepath.Join(work, "array"))
	check(t, err)
	defer file.Close()
	check(t, file.Truncate(1))
	mapped, err := syscall.Mmap(int(file.Fd()), 0, 1, syscall.PROT_WRITE|syscall.PROT_READ, syscall.MAP_SHARED)
	check(t, err)
	s := newStager(work, results.Record{})
	mapped[0] = 'a'
	runPass(t, s, staged, false)
	mapped[0] = 'b'
	check(t, syscall.Munmap(mapped))
	runPass(t, s, staged, true)
	if got := treetest.Read(staged)["array"]; got != "b" {
		t.Errorf("got %q", got)
	}
}

func TestOutcome(t *testing.T) {
	timeUp, released := &wire.Ending{Cause: keys.TimeUp, Why: "time"}, &wire.Ending{Cause: keys.Released, Why: "released"}
	for name, test := range map[string]struct {
		reports []report
		status  Status
		why     string
	}{
		"all succeed":                  {[]report{{}, {}}, 0, ""},
		"the first failure counts":     {[]report{{}, {Status: 7}, {Status: 143, Ending: timeUp}}, 7, ""},
		"saving is not finishing":      {[]report{{}, {Ending: timeUp}}, 1, "time"},
		"a stopped program's own word": {[]report{{Ending: timeUp}, {Status: 75, Ending: timeUp}}, 75, "time"},
		"a release":                    {[]report{{Status: 143, Ending: released}, {Status: 143}}, 0, "released"},
	} {
		if status, why := outcome(test.reports); status != test.status || why != test.why {
			t.Errorf("%s: got %d and %q", name, status, why)
		}
	}
}

func TestALogWithNoRoomGoesOnAndSaysSo(t *testing.T) {
	path, overflow := filepath.Join(t.TempDir(), "log"), filepath.Join(t.TempDir(), "overflow")
	var console, followed bytes.Buffer
	log := openLog(path, overflow, &console)
	_, err := log.Write([]byte("before\n"))
	check(t, err)
	log.file.Close() // Every write to it now fails.
	_, err = log.Write([]byte("after"))
	check(t, err)
	log.notef("the end")

	reader := &logReader{paths: []string{path, overflow}, offset: int64(len("be"))}
	check(t, reader.printNew(&followed))
	log.close()
	stored, err := os.ReadFile(path)
	check(t, err)
	want := console.String()
	if !strings.HasPrefix(want, "before\nafter\nkubectl gpu: the log cannot be stored") || "be"+followed.String() != want || string(stored) != want {
		t.Errorf("the console has %q, a follower %q, and the disk %q", want, followed.String(), stored)
	}
}
