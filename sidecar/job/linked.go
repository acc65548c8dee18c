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
	var links []link
	tree.Walk(j.work(), func(name string, info fs.FileInfo) bool {
		if info.Mode().Type() == fs.ModeSymlink {
			links = append(links, link{name: name, path: filepath.Join(j.work(), name), folder: j.work()})
		}
		return true
	})
	kept := map[string]bool{}
	for ; len(links) > 0; links = links[1:] {
		next := links[0]
		target := results.LeadsOut(next.folder, next.path)
		if target == "" || kept[target] || j.isLeftAlone(target) {
			continue
		}
		kept[target] = true
		changed := j.changedSince(target, started.ModTime())
		if len(changed) == 0 {
			continue
		}
		copyName := j.nameForCopy(next.name)
		if err := copyEntries(target, changed, filepath.Join(j.work(), copyName)); err != nil {
			notef(output, "%q leads to %q, which goes with the box, and not all of that could be kept: %v", next.name, target, err)
			markStranded()
			continue
		}
		notef(output, "%q leads to %q, which goes with the box. What the job wrote there is kept as %q.", next.name, target, copyName)
		for _, name := range changed {
			// What was copied can hold links of its own.
			links = append(links, link{name: filepath.Join(copyName, name), path: filepath.Join(target, name), folder: target})
		}
	}
}

// link may lead out of a folder.
type link struct {
	// name is its place among the results.
	name         string
	path, folder string
}

func (j *job) nameForCopy(link string) string {
	name := link + ".linked"
	if j.Terms.SharedFolder && j.Rank > 0 {
		name += fmt.Sprint("-", j.Rank)
	}
	return j.freeName(name)
}

// freeName lengthens a name until nothing among the results has it.
func (j *job) freeName(name string) string {
	for isTaken(filepath.Join(j.work(), name)) {
		name += "_"
	}
	return name
}

// isTaken is true also of a link that leads nowhere.
func isTaken(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// isLeftAlone reports whether a path outlasts the box, is dealt with already, or holds no files of a user's.
func (j *job) isLeftAlone(path string) bool {
	places := []string{
		j.work(), filepath.Join(j.dir, keys.JobRanks), filepath.Join(j.dir, keys.JobLog), keys.OwnDir, "/proc", "/sys",
		keys.PersonalDir, keys.DatasetsDir, keys.GitCacheDir, keys.CompilerCacheDir,
	}
	if j.HasDisk() {
		places = append(places, keys.Home)
	}
	return slices.ContainsFunc(places, func(place string) bool { return strings.HasPrefix(path+"/", place+"/") })
}

// changedSince returns the files and links at or below a path that were written after a time.
func (j *job) changedSince(path string, since time.Time) (names []string) {
	isChanged := func(info fs.FileInfo) bool {
		return (info.Mode().IsRegular() || info.Mode().Type() == fs.ModeSymlink) && !changeTime(info).Before(since)
	}
	if info, err := os.Stat(path); err == nil && isChanged(info) {
		return []string{"."}
	}
	tree.Walk(path, func(name string, info fs.FileInfo) bool {
		if j.isLeftAlone(filepath.Join(path, name)) {
			return false
		}
		if isChanged(info) {
			names = append(names, name)
		}
		return true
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
