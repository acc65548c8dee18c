// Package treetest makes and edits random trees of files, for tests.
package treetest

import (
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"

	"pgregory.net/rapid"

	"github.com/kubectl-gpu/kubectl-gpu/api/tree"
)

// Folder is what Read gives for one.
const Folder = "(folder)"

// Read returns each entry below a folder: a file's text, "-> TARGET" for a link, or Folder.
func Read(folder string) map[string]string {
	found := map[string]string{}
	tree.Walk(folder, func(name string, info fs.FileInfo) bool {
		switch {
		case info.IsDir():
			found[name] = Folder
		case info.Mode().Type() == fs.ModeSymlink:
			target, _ := os.Readlink(filepath.Join(folder, name))
			found[name] = "-> " + target
		default:
			text, _ := os.ReadFile(filepath.Join(folder, name))
			found[name] = string(text)
		}
		return true
	})
	return found
}

// There are few names, so that edits often meet. Some are those that a clash would be given.
var parts = []string{"a", "b.json", "b.job.json", "a.job", "rank-1", ".git", "\xff\xfe", "two\nlines", strings.Repeat("long", 63)}

// Edit makes random changes below a folder. Some of the links that it makes lead to outside.
func Edit(t *rapid.T, folder, outside, label string) {
	name := rapid.Custom(func(t *rapid.T) string {
		return path.Join(rapid.SliceOfN(rapid.SampledFrom(parts), 1, 3).Draw(t, "parts")...)
	})
	for range rapid.IntRange(0, 8).Draw(t, label) {
		at := makeWay(t, folder, name.Draw(t, "name"))
		switch rapid.SampledFrom([]string{"write", "write", "write", "link", "folder", "remove", "move"}).Draw(t, "edit") {
		case "write":
			// Sizes and times are all the same, so that only content tells files apart.
			text := rapid.StringMatching("[xy]{3}|[a-z]{3}").Draw(t, "text")
			must(t, os.RemoveAll(at))
			must(t, os.WriteFile(at, []byte(text), 0o644))
			must(t, os.Chtimes(at, time.Time{}, time.Unix(1e9, 0)))
		case "link":
			must(t, os.RemoveAll(at))
			must(t, os.Symlink(rapid.SampledFrom([]string{"a", "b.json", ".", outside}).Draw(t, "target"), at))
		case "folder":
			must(t, os.RemoveAll(at))
			must(t, os.Mkdir(at, 0o755))
		case "remove":
			must(t, os.RemoveAll(at))
		case "move":
			_ = os.Rename(at, makeWay(t, folder, name.Draw(t, "new name"))) // Many moves are impossible.
		}
	}
}

// makeWay turns whatever is above a name into folders, and returns its path.
func makeWay(t *rapid.T, folder, name string) string {
	if parent := path.Dir(name); parent != "." {
		above := makeWay(t, folder, parent)
		if info, err := os.Lstat(above); err != nil || !info.IsDir() {
			must(t, os.RemoveAll(above))
			must(t, os.Mkdir(above, 0o755))
		}
	}
	return filepath.Join(folder, name)
}

// TempDir returns a folder that goes when one run of a property ends.
func TempDir(t *rapid.T) string {
	dir, err := os.MkdirTemp("", "tree")
	must(t, err)
	t.Cleanup(func() { must(t, os.RemoveAll(dir)) })
	return dir
}

func must(t *rapid.T, err error) {
	if err != nil {
		t.Fatal(err)
	}
}
