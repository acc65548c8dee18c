package job

import (
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/results"
	"github.com/kubectl-gpu/kubectl-gpu/api/tree"
)

// keepLinked brings into the job's folder what the job wrote through links that lead to
// places which go with the box. There is no record of those places, so change times tell.
func (j *job) keepLinked(output io.Writer) {
	started, err := os.Stat(startedFile)
	if err != nil {
		return
	}
	var links []string
	tree.Walk(j.work(), func(name string, info fs.FileInfo) bool {
		if info.Mode().Type() == fs.ModeSymlink {
			links = append(links, name)
		}
		return true
	})
	for _, link := range links {
		target := results.LeadsOut(j.work(), filepath.Join(j.work(), link))
		if target == "" || j.isLeftAlone(target) {
			continue
		}
		changed := j.changedSince(target, started.ModTime())
		if len(changed) == 0 {
			continue
		}
		copyName := link + ".linked"
		if j.Terms.SharedFolder && j.Rank > 0 {
			copyName += fmt.Sprint("-", j.Rank)
		}
		if err := copyEntries(target, changed, filepath.Join(j.work(), copyName)); err != nil {
			notef(output, "%q leads to %q, which goes with the box, and not all of that could be kept: %v", link, target, err)
			continue
		}
		notef(output, "%q leads to %q, which goes with the box. What the job wrote there is kept as %q.", link, target, copyName)
	}
}

// isLeftAlone reports whether a path outlasts the box, is dealt with already, or holds no files of a user's.
func (j *job) isLeftAlone(path string) bool {
	places := []string{j.dir, keys.PersonalDir, keys.DatasetsDir, keys.GitCacheDir, keys.CompilerCacheDir, keys.OwnDir, "/proc", "/sys"}
	if j.HasDisk() {
		places = append(places, keys.Home)
	}
	return slices.ContainsFunc(places, func(place string) bool { return strings.HasPrefix(path+"/", place+"/") })
}

// changedSince returns the files at or below a path that were written after a time.
func (j *job) changedSince(path string, since time.Time) (names []string) {
	isChanged := func(info fs.FileInfo) bool { return info.Mode().IsRegular() && !changeTime(info).Before(since) }
	if info, err := os.Stat(path); err == nil && isChanged(info) {
		return []string{"."}
	}
	tree.Walk(path, func(name string, info fs.FileInfo) bool {
		if isChanged(info) {
			names = append(names, name)
		}
		return !j.isLeftAlone(filepath.Join(path, name))
	})
	return names
}

// changeTime cannot be set back, as tar and cp -p do with the modification time.
func changeTime(info fs.FileInfo) time.Time {
	stat, _ := info.Sys().(*syscall.Stat_t) // On Linux it always is.
	return time.Unix(stat.Ctim.Unix())
}

func copyEntries(source string, names []string, target string) error {
	reader, writer := io.Pipe()
	defer reader.Close()
	go func() { writer.CloseWithError(tree.PackNames(writer, source, names)) }()
	return tree.Unpack(reader, tree.Target{Path: target, Name: "."})
}
