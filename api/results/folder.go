package results

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/kubectl-gpu/kubectl-gpu/api/tree"
)

// Folder takes results in. One replaces a file only if that is still as it was
// sent. Otherwise both are kept, and the result gets another name.
type Folder struct {
	// Renamed lists the results that did not get their own names. What is in a renamed folder is not listed.
	Renamed []Rename
	// Left lists those that could not be kept at all.
	Left tree.Problems

	path string
	sent Record
	// otherName returns the names to try after an entry's own, for attempts from 1.
	otherName func(name string, attempt int) string
	// folders maps each folder of the results to the real folder, never a link, that holds its entries.
	folders map[string]string
}

// Rename is a result that is kept under another name.
type Rename struct{ Name, KeptAs string }

func newFolder(path string, sent Record, otherName func(string, int) string) *Folder {
	return &Folder{path: path, sent: sent, otherName: otherName, folders: map[string]string{".": "."}}
}

// errTaken means that something which must stay has the name.
var errTaken = errors.New("the name is taken")

// mostFaults is how many names an entry tries that fail for some other cause.
const mostFaults = 2

// settle offers names to put until it takes one, and returns that.
func (f *Folder) settle(name string, put func(at string) error) (string, error) {
	parent, err := f.folder(path.Dir(name), 0o755)
	if err != nil {
		return "", err
	}
	own := path.Join(parent, path.Base(name))
	wanted, faults := own, 0
	for attempt := 0; ; attempt++ {
		at, err := f.offer(wanted, attempt, put)
		if err == nil {
			// Whatever was sent under this name, it now holds a result, and no other may replace it.
			f.sent[at] = ""
			if at != own {
				f.Renamed = append(f.Renamed, Rename{Name: name, KeptAs: at})
			}
			return at, nil
		}
		if errors.Is(err, errTaken) {
			continue
		}
		faults++
		if faults > mostFaults {
			return "", err
		}
		if faults == mostFaults {
			// Its folder takes no new entry, so it goes to the top.
			wanted, attempt = strings.ReplaceAll(own, "/", "%2F"), 0
		}
	}
}

func (f *Folder) offer(name string, attempt int, put func(at string) error) (string, error) {
	at := name
	if attempt > 0 {
		at = f.otherName(name, attempt)
	}
	if path.Dir(at) != path.Dir(name) {
		parent, err := f.folder(path.Dir(at), 0o755)
		if err != nil {
			return "", err
		}
		at = path.Join(parent, path.Base(at))
	}
	// On Windows a name can hold a separator, or be a device's.
	if base := path.Base(at); !filepath.IsLocal(base) || filepath.Base(base) != base {
		return "", fs.ErrInvalid
	}
	return at, put(at)
}

// folder makes a folder of the results, and returns where it is.
func (f *Folder) folder(name string, mode fs.FileMode) (string, error) {
	if at, known := f.folders[name]; known {
		return at, nil
	}
	at, err := f.settle(name, func(at string) error { return f.makeFolder(at, mode) })
	if err == nil {
		f.folders[name] = at
	}
	return at, err
}

func (f *Folder) makeFolder(at string, mode fs.FileMode) error {
	target := filepath.Join(f.path, at)
	existing, err := os.Lstat(target)
	switch {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return err
	case existing.IsDir() && !strings.EqualFold(path.Base(at), ".git"): // Two repositories cannot be mixed.
		return nil
	case existing.IsDir() || !f.mayReplace(at, existing):
		return errTaken
	default:
		if err := os.Remove(target); err != nil {
			return err
		}
	}
	return os.Mkdir(target, mode.Perm()|0o700)
}

// mayReplace reports whether an entry is still as it was sent.
func (f *Folder) mayReplace(at string, existing fs.FileInfo) bool {
	target := filepath.Join(f.path, at)
	if existing.Mode().Type() == fs.ModeSymlink && isFolderOutside(f.path, target) {
		return false // The job never saw what is behind it, and the link is the way there.
	}
	if !f.sent[at].Matches(target, existing) {
		return false
	}
	// Reading a large file takes long enough for someone to save it again.
	now, err := os.Lstat(target)
	return err == nil && os.SameFile(now, existing) && now.ModTime().Equal(existing.ModTime())
}

func isFolderOutside(top, link string) bool {
	info, err := os.Stat(link)
	return err == nil && info.IsDir() && LeadsOut(top, link) != ""
}

// LeadsOut returns where a link leads, if that is outside a folder.
func LeadsOut(folder, link string) string {
	top, err := filepath.EvalSymlinks(folder)
	if err != nil {
		return ""
	}
	target, err := filepath.EvalSymlinks(link)
	if err != nil {
		return ""
	}
	inside, err := filepath.Rel(top, target)
	if err == nil && filepath.IsLocal(inside) {
		return ""
	}
	return target
}

// take moves a file or link in, from elsewhere on the same file system.
func (f *Folder) take(name, from string) error {
	info, err := os.Lstat(from)
	if err != nil {
		return err
	}
	var digest Digest
	_, err = f.settle(name, func(at string) error {
		target := filepath.Join(f.path, at)
		existing, err := os.Lstat(target)
		if errors.Is(err, fs.ErrNotExist) {
			return os.Rename(from, target)
		}
		if err != nil {
			return err
		}
		if digest == "" && kindOf(existing) == kindOf(info) {
			digest, _ = DigestOf(from, info) // One that cannot be read matches nothing.
		}
		if digest.Matches(target, existing) {
			return os.Remove(from)
		}
		if existing.IsDir() || !f.mayReplace(at, existing) {
			return errTaken
		}
		if existing.Mode().IsRegular() && info.Mode().IsRegular() {
			_ = os.Chmod(from, existing.Mode().Perm()) // Some file systems have no modes.
		}
		return os.Rename(from, target)
	})
	return err
}

// Merge moves the files that are staged for one rank into a job's folder. Those that
// differ from what a lower rank made go under rank-N. What cannot be moved stays staged.
// The names that it takes are struck from the record.
func Merge(staged, work string, sent Record, rank int) *Folder {
	apart := fmt.Sprint("rank-", rank)
	for isFile(filepath.Join(work, apart)) || isFile(filepath.Join(staged, apart)) {
		apart += "_"
	}
	f := newFolder(work, sent, func(name string, attempt int) string {
		if attempt == 1 && !strings.HasPrefix(name+"/", apart+"/") {
			return path.Join(apart, name)
		}
		return besides(name, apart, attempt)
	})
	var folders []string
	unread := tree.Walk(staged, func(name string, info fs.FileInfo) bool {
		var err error
		switch {
		case tree.IsPartial(name):
			err = os.Remove(filepath.Join(staged, name))
		case info.IsDir():
			folders = append(folders, name)
			_, err = f.folder(name, info.Mode())
		default:
			err = f.take(name, filepath.Join(staged, name))
		}
		if err != nil {
			f.Left.Add(name, err)
		}
		return true
	})
	f.Left = append(f.Left, unread...)
	for i := range folders {
		_ = os.Remove(filepath.Join(staged, folders[len(folders)-1-i])) // It goes only if it is empty.
	}
	_ = os.Remove(staged)
	return f
}

func isFile(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && !info.IsDir()
}
