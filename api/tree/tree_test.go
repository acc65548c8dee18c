package tree

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/fstest"

	"github.com/google/go-cmp/cmp"
)

func folder(t *testing.T, files fstest.MapFS) string {
	t.Helper()
	dir := t.TempDir()
	if err := os.CopyFS(dir, files); err != nil {
		t.Fatal(err)
	}
	return dir
}

func contents(dir string) map[string]string {
	found := map[string]string{}
	_ = fs.WalkDir(os.DirFS(dir), ".", func(path string, _ fs.DirEntry, _ error) error {
		if target, err := os.Readlink(filepath.Join(dir, path)); err == nil {
			found[path] = "-> " + target
		} else if data, err := os.ReadFile(filepath.Join(dir, path)); err == nil {
			found[path] = string(data)
		}
		return nil
	})
	return found
}

func packed(t *testing.T, source string) []byte {
	t.Helper()
	var stream bytes.Buffer
	if err := Pack(&stream, source, nil); err != nil {
		t.Fatal(err)
	}
	return stream.Bytes()
}

func TestCopiesAsCpDoes(t *testing.T) {
	source := folder(t, fstest.MapFS{"src/a": {Data: []byte("A")}, "src/link": {Data: []byte("a"), Mode: fs.ModeSymlink}})
	for _, test := range []struct {
		source, name, target string
		want                 map[string]string
	}{
		{"src", "src", ".", map[string]string{"old": "OLD", "src/a": "A", "src/link": "-> a"}},
		{"src", "src", "new", map[string]string{"old": "OLD", "new/a": "A", "new/link": "-> a"}},
		{"src", ".", ".", map[string]string{"old": "OLD", "a": "A", "link": "-> a"}},
		{"src/a", "a", ".", map[string]string{"old": "OLD", "a": "A"}},
		{"src/a", "a", "new/", map[string]string{"old": "OLD", "new/a": "A"}},
		{"src/link", "link", "old", map[string]string{"old": "A"}},
	} {
		target := folder(t, fstest.MapFS{"old": {Data: []byte("OLD")}})
		err := Unpack(bytes.NewReader(packed(t, filepath.Join(source, test.source))), Target{Path: target + "/" + test.target, Name: test.name})
		if diff := cmp.Diff(test.want, contents(target)); err != nil || diff != "" {
			t.Errorf("%s to %s: %v\n%s", test.source, test.target, err, diff)
		}
	}
}

func TestACutStreamLosesNothing(t *testing.T) {
	stream := packed(t, folder(t, fstest.MapFS{"a": {Data: bytes.Repeat([]byte("N"), 2000)}}))
	for size := 0; size <= len(stream)-2048; size += 256 {
		target := folder(t, fstest.MapFS{"a": {Data: []byte("OLD")}})
		err := Unpack(bytes.NewReader(stream[:size]), Target{Path: target, Name: "."})
		if got := contents(target); !errors.Is(err, ErrCutShort) || len(got) != 1 || got["a"] != "OLD" && len(got["a"]) != 2000 {
			t.Errorf("cut at %d: %v, leaving %d files and %d bytes", size, err, len(got), len(got["a"]))
		}
	}
}

func FuzzUnpackStaysInside(f *testing.F) {
	f.Add("link", "..", "link/escaped")
	f.Add("link", "/", "../escaped")
	f.Fuzz(func(t *testing.T, link, linkTarget, file string) {
		var stream bytes.Buffer
		archive := tar.NewWriter(&stream)
		for _, header := range []tar.Header{{Name: ".", Typeflag: tar.TypeDir}, {Name: link, Typeflag: tar.TypeSymlink, Linkname: linkTarget}, {Name: file, Mode: 0o600}} {
			if archive.WriteHeader(&header) != nil {
				return
			}
		}
		outer := t.TempDir()
		_ = Unpack(&stream, Target{Path: outer, Name: "inner"})
		if entries, _ := os.ReadDir(outer); len(entries) != 1 {
			t.Errorf("the stream wrote %v", entries)
		}
	})
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestWhatIsThereKeepsItsKindAndMode(t *testing.T) {
	stream := packed(t, filepath.Join(folder(t, fstest.MapFS{"new": {Data: []byte("NEW")}}), "new"))
	target := folder(t, fstest.MapFS{"private": {Data: []byte("OLD")}})
	private, pipe := filepath.Join(target, "private"), filepath.Join(target, "pipe")
	check(t, os.Chmod(private, 0o600))
	check(t, syscall.Mkfifo(pipe, 0o600))
	piped := make(chan []byte)
	go func() {
		data, _ := os.ReadFile(pipe)
		piped <- data
	}()
	for path, want := range map[string]fs.FileMode{private: 0o600, pipe: fs.ModeNamedPipe | 0o600} {
		check(t, Unpack(bytes.NewReader(stream), Target{Path: path}))
		info, err := os.Stat(path)
		check(t, err)
		if info.Mode() != want {
			t.Fatalf("%s became %v", path, info.Mode())
		}
	}
	data, err := os.ReadFile(private)
	if got := string(data) + string(<-piped); got != "NEWNEW" || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestOneAwkwardEntryStopsNothingElse(t *testing.T) {
	source := folder(t, fstest.MapFS{"a": {Data: []byte("A")}, "b/in": {Data: []byte("B")}, "c": {Data: []byte("C")}, "z": {Data: []byte("Z")}})
	outside := t.TempDir()
	target := folder(t, fstest.MapFS{"a/mine": {Data: []byte("M")}, "c": {Data: []byte("real"), Mode: fs.ModeSymlink}, "real": {}})
	check(t, os.Symlink(outside, filepath.Join(target, "b")))
	err := Unpack(bytes.NewReader(packed(t, source)), Target{Path: target, Name: "."})
	if err == nil || !strings.Contains(err.Error(), `"a": a folder has that name`) || !strings.Contains(err.Error(), `"b/in"`) {
		t.Errorf("got %v", err)
	}
	want := map[string]string{"a/mine": "M", "b": "-> " + outside, "c": "-> real", "real": "C", "z": "Z"}
	if diff := cmp.Diff(want, contents(target)); diff != "" || len(contents(outside)) > 0 {
		t.Error(diff, contents(outside))
	}
}

// watcher calls a function before each read or write that it passes on.
type watcher struct {
	io.ReadWriter
	look func()
}

func (w watcher) Read(p []byte) (int, error) {
	w.look()
	return w.ReadWriter.Read(p[:min(len(p), 512)])
}

func (w watcher) Write(p []byte) (int, error) {
	w.look()
	return w.ReadWriter.Write(p)
}

// A process can be killed at any moment, and then it cleans nothing up.
func TestAFileNeverHasItsNameBeforeItIsWhole(t *testing.T) {
	stream := packed(t, folder(t, fstest.MapFS{"a": {Data: make([]byte, 2000)}, "b": {}}))
	target, wasSeen := t.TempDir(), false
	check(t, Unpack(watcher{bytes.NewBuffer(stream), func() {
		if data, exists := contents(target)["a"]; exists && len(data) != 2000 {
			t.Fatalf("it has its name at %d bytes", len(data))
		} else if exists {
			wasSeen = true
		}
	}}, Target{Path: target, Name: "."}))
	if !wasSeen {
		t.Error("it was never seen")
	}
}

func TestAFileThatShrinksIsLeftOutAndNamed(t *testing.T) {
	source := folder(t, fstest.MapFS{"a": {Data: make([]byte, 4*bufferSize)}, "b": {Data: []byte("B")}})
	var stream bytes.Buffer
	err := Copy(watcher{&stream, func() { check(t, os.Truncate(filepath.Join(source, "a"), 0)) }}, source, nil)
	if err == nil || !strings.Contains(err.Error(), `"a": it shrank`) {
		t.Errorf("got %v", err)
	}
	target := t.TempDir()
	check(t, Unpack(&stream, Target{Path: target, Name: "."}))
	if diff := cmp.Diff(map[string]string{"b": "B"}, contents(target)); diff != "" {
		t.Error(diff)
	}
}
