package results

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/kubectl-gpu/kubectl-gpu/api/tree"
)

// Lock keeps out others who are receiving results. Without it two jobs could each find a
// file as it was sent, and the second replace what the first had just put there.
type Lock func() (unlock func(), err error)

// Receive puts what Send wrote in a folder. A result that cannot have its own name
// gets one with the job's in it. Even with an error, the Folder tells what has arrived.
func Receive(from io.Reader, folder, job string, lock Lock) (*Folder, error) {
	f := newFolder(folder, Record{}, func(name string, attempt int) string { return besides(name, job, attempt) })
	top, err := os.OpenRoot(folder)
	if err != nil {
		return f, err
	}
	defer top.Close()
	r := tree.NewReader(from)
	for {
		entry, err := r.Next()
		if errors.Is(err, io.EOF) {
			f.Left = append(f.Left, r.Skipped...)
			return f, nil
		}
		if err != nil {
			return f, err
		}
		if _, holdsAResult := f.sent[entry.Name]; !holdsAResult {
			f.sent[entry.Name] = Digest(entry.Note)
		}
		err = f.receive(r, top, entry, lock)
		if err != nil && !errors.Is(err, tree.ErrTorn) {
			f.Left.Add(entry.Name, err)
		}
	}
}

func (f *Folder) receive(r *tree.Reader, top *os.Root, entry tree.Entry, lock Lock) error {
	if entry.Mode.IsDir() {
		return withLock(lock, func() error {
			_, err := f.folder(entry.Name, entry.Mode)
			return err
		})
	}
	partial, err := r.Save(top)
	if err != nil {
		return err
	}
	err = withLock(lock, func() error { return f.take(entry.Name, filepath.Join(f.path, partial)) })
	if err != nil {
		_ = top.Remove(partial) // The job still has it.
	}
	return err
}

func withLock(lock Lock, step func() error) error {
	unlock, err := lock()
	if err != nil {
		return fmt.Errorf("locking the folder: %w", err)
	}
	defer unlock()
	return step()
}

// Limits that keep a new name within the 255 bytes that file systems take.
const (
	longestStem      = 160
	longestExtension = 16
)

// besides returns a name in the same folder that any file system takes: metrics.json
// becomes metrics.TAG.json, and then metrics.TAG-2.json.
func besides(name, tag string, attempt int) string {
	base := portable(path.Base(name))
	extension := path.Ext(base)
	if extension == base || len(extension) > longestExtension || extension == "." {
		extension = ""
	}
	stem := strings.TrimSuffix(base, extension)
	stem = strings.ToValidUTF8(stem[max(len(stem)-longestStem, 0):], "")
	if attempt > 1 {
		tag = fmt.Sprintf("%s-%d", tag, attempt)
	}
	return path.Join(path.Dir(name), stem+"."+tag+extension)
}

// portable writes as %XX the bytes that macOS or Windows refuses in a name.
func portable(name string) string {
	var plain strings.Builder
	for len(name) > 0 {
		c, size := utf8.DecodeRuneInString(name)
		if c == utf8.RuneError || unicode.IsControl(c) || strings.ContainsRune(`<>:"\|?*`, c) {
			size = 1
			fmt.Fprintf(&plain, "%%%02X", name[0])
		} else {
			plain.WriteString(name[:size])
		}
		name = name[size:]
	}
	return plain.String()
}
