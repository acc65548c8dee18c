package tree

import (
	"archive/tar"
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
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
