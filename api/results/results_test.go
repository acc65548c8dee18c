package results

import (
	"bytes"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/kubectl-gpu/kubectl-gpu/api/tree"
	"github.com/kubectl-gpu/kubectl-gpu/api/tree/treetest"
)

func check(t rapid.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

var placing sync.Mutex

func lock() (func(), error) {
	placing.Lock()
	return placing.Unlock, nil
}

// submit copies what a filter takes of a folder to a job's, and records it.
func submit(t rapid.TB, local, work string, keep tree.Filter) Record {
	var stream bytes.Buffer
	check(t, tree.Pack(&stream, local, keep))
	check(t, tree.Unpack(&stream, tree.Target{Path: work, Name: "."}))
	sent, err := Take(work)
	check(t, err)
	return sent
}

func fetch(t rapid.TB, work string, sent Record, local string) *Folder {
	var stream bytes.Buffer
	check(t, Send(&stream, work, sent, nil))
	folder, err := Receive(&stream, local, "job", lock)
	check(t, err)
	check(t, folder.Left.Err())
	return folder
}

// keptAs returns where a Folder says that an entry is.
func keptAs(f *Folder, name string) string {
	if i := slices.IndexFunc(f.Renamed, func(r Rename) bool { return r.Name == name }); i >= 0 {
		return f.Renamed[i].KeptAs
	}
	if name == "." {
		return name
	}
	return path.Join(keptAs(f, path.Dir(name)), path.Base(name))
}

func TestNoContentIsLostOnEitherSide(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		local, work, outside := treetest.TempDir(t), treetest.TempDir(t), treetest.TempDir(t)
		treetest.Edit(t, local, outside, "the first tree")
		ignored := rapid.SampledFrom([]string{"", "a", "b.json"}).Draw(t, "ignored")
		record := submit(t, local, work, func(_ string, info os.FileInfo) bool { return info.Name() != ignored && info.Name() != ".git" })
		sent := treetest.Read(work)
		treetest.Edit(t, work, outside, "the job's edits")
		treetest.Edit(t, local, outside, "local edits")
		made, before := treetest.Read(work), treetest.Read(local)

		folder := fetch(t, work, record, local)
		after, wanted := treetest.Read(local), map[string]string{}
		for name, content := range made {
			if content != sent[name] {
				wanted[keptAs(folder, name)] = content
				if got := after[keptAs(folder, name)]; got != content {
					t.Fatalf("the job's %q holds %q, and came back as %q with %q", name, content, keptAs(folder, name), got)
				}
			}
		}
		for name, content := range before {
			isReplacedByTheJob := content == sent[name] && made[name] != "" && made[name] != content
			if after[name] != content && !isReplacedByTheJob {
				t.Fatalf("the local %q held %q, and now %q", name, content, after[name])
			}
		}
		for name, content := range after {
			if content != before[name] && content != wanted[name] && content != treetest.Folder {
				t.Fatalf("%q is no result", name)
			}
		}
		if escaped := treetest.Read(outside); len(escaped) > 0 {
			t.Fatalf("%q were written through a link", escaped)
		}
	})
}

func TestNoRanksContentIsLostInAMerge(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		work, outside := treetest.TempDir(t), treetest.TempDir(t)
		treetest.Edit(t, work, outside, "the first tree")
		record, err := Take(work)
		check(t, err)
		sent := treetest.Read(work)
		treetest.Edit(t, work, outside, "rank 0's edits")
		wanted := treetest.Read(work)
		maps.DeleteFunc(wanted, func(name, content string) bool { return content == sent[name] })
		for rank := 1; rank <= 2; rank++ {
			staged := treetest.TempDir(t)
			treetest.Edit(t, staged, outside, "another rank's files")
			made := treetest.Read(staged)
			// What is as it was sent is never staged.
			for name, content := range made {
				if content == sent[name] && content != treetest.Folder {
					check(t, os.Remove(filepath.Join(staged, name)))
					delete(made, name)
				}
			}
			folder := Merge(staged, work, record, rank)
			check(t, folder.Left.Err())
			for name, content := range made {
				at := keptAs(folder, name)
				if other, taken := wanted[at]; taken && other != content {
					t.Fatalf("rank %d's %q replaced %q", rank, name, at)
				}
				wanted[at] = content
			}
		}
		after := treetest.Read(work)
		for name, content := range wanted {
			if after[name] != content {
				t.Fatalf("%q should hold %q, and holds %q", name, content, after[name])
			}
		}
	})
}

func write(t *testing.T, folder string, files map[string]string) string {
	for name, text := range files {
		check(t, os.MkdirAll(filepath.Dir(filepath.Join(folder, name)), 0o755))
		check(t, os.WriteFile(filepath.Join(folder, name), []byte(text), 0o644))
	}
	return folder
}

func hasFiles(t *testing.T, folder string, want map[string]string) {
	t.Helper()
	got := treetest.Read(folder)
	maps.DeleteFunc(got, func(_, content string) bool { return content == treetest.Folder })
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestOnlyAFileThatIsStillAsItWasSentIsReplaced(t *testing.T) {
	local := write(t, t.TempDir(), map[string]string{"model": "old", "notes": "old", "results.csv": "1,000 lines", "same": "old"})
	work := t.TempDir()
	sent := submit(t, local, work, func(name string, _ os.FileInfo) bool { return name != "results.csv" })
	write(t, work, map[string]string{"model": "job", "notes": "job", "results.csv": "1 line", "same": "new"})
	write(t, local, map[string]string{"notes": "own", "same": "new"})
	// A second fetch finds all in place.
	for range 2 {
		folder := fetch(t, work, sent, local)
		if diff := cmp.Diff([]Rename{{"notes", "notes.job"}, {"results.csv", "results.job.csv"}}, folder.Renamed); diff != "" {
			t.Error(diff)
		}
		hasFiles(t, local, map[string]string{
			"model": "job", "notes": "own", "notes.job": "job", "results.csv": "1,000 lines", "results.job.csv": "1 line", "same": "new",
		})
	}
}

func TestAResultUnderAnotherNameIsNotReplacedByTheNext(t *testing.T) {
	local, work := write(t, t.TempDir(), map[string]string{"a.job": "first"}), t.TempDir()
	sent := submit(t, local, work, nil)
	write(t, work, map[string]string{"a": "first", "a.job": "second"})
	write(t, local, map[string]string{"a": "mine"})
	fetch(t, work, sent, local)
	hasFiles(t, local, map[string]string{"a": "mine", "a.job": "first", "a.job.job": "second"})
}

func TestJobsThatEndTogetherKeepEveryResult(t *testing.T) {
	local := write(t, t.TempDir(), map[string]string{"metrics.json": "old"})
	var streams []*bytes.Buffer
	for i := range 8 {
		work, stream := t.TempDir(), &bytes.Buffer{}
		sent := submit(t, local, work, nil)
		check(t, Send(stream, write(t, work, map[string]string{"metrics.json": fmt.Sprint(i)}), sent, nil))
		streams = append(streams, stream)
	}
	var jobs sync.WaitGroup
	for _, stream := range streams {
		jobs.Go(func() {
			if _, err := Receive(stream, local, "job", lock); err != nil {
				t.Error(err)
			}
		})
	}
	jobs.Wait()
	if got := strings.Join(slices.Sorted(maps.Values(treetest.Read(local))), ""); got != "01234567" {
		t.Errorf("the folder has %q", treetest.Read(local))
	}
}

func TestOnlyFilesThatDifferBetweenRanksAreKeptApart(t *testing.T) {
	work := write(t, t.TempDir(), map[string]string{"config": "sent"})
	sent, err := Take(work)
	check(t, err)
	write(t, work, map[string]string{"dcp/__0_0.distcp": "0", "dcp/.metadata": "m", "logs/out": "0", "same": "s"})
	staged := write(t, t.TempDir(), map[string]string{"dcp/__1_0.distcp": "1", "logs/out": "1", "same": "s", "config": "edited"})
	check(t, Merge(staged, work, sent, 1).Left.Err())
	hasFiles(t, work, map[string]string{
		"dcp/__0_0.distcp": "0", "dcp/__1_0.distcp": "1", "dcp/.metadata": "m",
		"logs/out": "0", "rank-1/logs/out": "1", "same": "s", "config": "edited",
	})
	hasFiles(t, staged, map[string]string{})
}

func TestAResultWhoseFolderTakesNoEntryGoesToTheTop(t *testing.T) {
	work, local := t.TempDir(), t.TempDir()
	// Together with the local folder's path this is longer than the kernel takes.
	deep := strings.Repeat(strings.Repeat("d", 199)+"/", 15) + strings.Repeat("f", 200)
	local = filepath.Join(local, strings.Repeat(strings.Repeat("l", 199)+"/", 6))
	check(t, os.MkdirAll(local, 0o755))
	folder := fetch(t, write(t, work, map[string]string{deep: "kept"}), Record{}, local)
	if got := treetest.Read(local)[keptAs(folder, deep)]; got != "kept" {
		t.Errorf("got %q, after %q", got, folder.Renamed)
	}
}

func FuzzOtherNamesAreTakenEverywhere(f *testing.F) {
	f.Add("a:b\xff.tar.gz")
	f.Add(strings.Repeat("é", 127))
	f.Fuzz(func(t *testing.T, name string) {
		other := path.Base(besides(name, strings.Repeat("j", 40), 1000))
		if len(other) > 255 || portable(other) != other {
			t.Errorf("%q became %q", name, other)
		}
	})
}
