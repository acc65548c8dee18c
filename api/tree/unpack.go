package tree

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
)

// Target says where a stream goes, by the rules of cp: into Path as Name if Path
// is a folder, and otherwise to Path itself.
type Target struct{ Path, Name string }

func (t Target) resolve(first Entry) string {
	info, err := os.Stat(t.Path)
	isFolder := err == nil && info.IsDir()
	meansFolder := t.Path != "" && os.IsPathSeparator(t.Path[len(t.Path)-1]) && !first.Mode.IsDir()
	if isFolder || meansFolder {
		return filepath.Join(t.Path, t.Name)
	}
	return t.Path
}

// Unpack writes what a Writer sent, as cp would. Nothing in the stream can reach
// outside the target, and a file takes its name only once all of it has arrived.
// An entry that cannot be written does not stop the rest, and the error names it.
func Unpack(from io.Reader, target Target) error {
	r := NewReader(from)
	first, err := r.Next()
	if err != nil {
		return cutShort(err)
	}
	// The user named this path, so a link here is theirs to follow.
	destination := target.resolve(first)
	if first.Mode.IsDir() {
		return unpackFolder(r, destination)
	}
	if err := unpackFile(r, destination); err != nil {
		return err
	}
	if extra, err := r.Next(); !errors.Is(err, io.EOF) {
		return errors.Join(err, fmt.Errorf("one file was asked for, but %q came too", extra.Name))
	}
	return nil
}

func unpackFile(r *Reader, destination string) error {
	info, err := os.Stat(destination)
	if err == nil && isDevice(info) {
		device, err := os.OpenFile(destination, os.O_WRONLY, 0)
		if err != nil {
			return err
		}
		defer device.Close()
		return r.copyTo(device)
	}
	if resolved, err := filepath.EvalSymlinks(destination); err == nil {
		destination = resolved
	}
	u, err := newUnpacker(r, filepath.Dir(destination))
	if err != nil {
		return err
	}
	defer u.close()
	err = u.file(filepath.Base(destination))
	if err == nil || errors.Is(err, ErrCutShort) {
		return err
	}
	u.problems.Add(destination, err)
	return u.problems.Err()
}

func isDevice(info fs.FileInfo) bool { return info.Mode()&(fs.ModeDevice|fs.ModeNamedPipe) != 0 }

func unpackFolder(r *Reader, destination string) error {
	u, err := newUnpacker(r, destination)
	if err != nil {
		return err
	}
	defer u.close()
	defer u.setFolderModes()
	for {
		entry, err := r.Next()
		if errors.Is(err, io.EOF) {
			return u.problems.Err()
		}
		if err != nil {
			return err
		}
		if entry.Mode.IsDir() {
			err = u.folder(entry)
		} else {
			err = u.file(entry.Name)
		}
		if err != nil && !errors.Is(err, ErrTorn) {
			u.problems.Add(entry.Name, err)
		}
	}
}

type unpacker struct {
	*Reader
	root *os.Root
	// parent is the folder last written to. Keeping it open spares each file a walk from the root.
	parent     *os.Root
	parentName string
	made       []Entry
	problems   Problems
}

func newUnpacker(r *Reader, folder string) (*unpacker, error) {
	if err := os.MkdirAll(folder, 0o755); err != nil {
		return nil, err
	}
	root, err := os.OpenRoot(folder)
	if err != nil {
		return nil, err
	}
	return &unpacker{Reader: r, root: root}, nil
}

func (u *unpacker) close() {
	if u.parent != nil {
		u.parent.Close()
	}
	u.root.Close()
}

func (u *unpacker) enter(folder string) error {
	if u.parent != nil && u.parentName == folder {
		return nil
	}
	opened, err := u.root.OpenRoot(folder)
	if err != nil {
		return err
	}
	if u.parent != nil {
		u.parent.Close()
	}
	u.parent, u.parentName = opened, folder
	return nil
}

func (u *unpacker) folder(entry Entry) error {
	err := u.root.Mkdir(entry.Name, 0o700)
	if err == nil {
		u.made = append(u.made, entry)
	}
	if errors.Is(err, fs.ErrExist) {
		return u.enter(entry.Name)
	}
	return err
}

// setFolderModes comes last, since a folder's mode may forbid writing.
func (u *unpacker) setFolderModes() {
	for _, folder := range slices.Backward(u.made) {
		_ = u.root.Chmod(folder.Name, folder.Mode.Perm()) // Some file systems have no modes, and the folder stays private.
	}
}

func (u *unpacker) file(name string) error {
	if err := u.enter(path.Dir(name)); err != nil {
		return err
	}
	base := path.Base(name)
	existing, err := u.parent.Lstat(base)
	if errors.Is(err, fs.ErrNotExist) {
		return u.replace(base, nil)
	}
	switch {
	case err != nil:
		return err
	case existing.IsDir():
		return errors.New("a folder has that name")
	case !u.entry.Mode.IsRegular():
		return u.replace(base, nil)
	case existing.Mode().Type() == fs.ModeSymlink:
		return u.throughLink(name)
	}
	// As with cp, a file that may not be written is not replaced.
	file, err := u.parent.OpenFile(base, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	if isDevice(existing) {
		return u.copyTo(file)
	}
	file.Close() // Windows replaces no file that is open.
	return u.replace(base, existing)
}

func (u *unpacker) throughLink(name string) error {
	top, err := filepath.EvalSymlinks(u.root.Name())
	if err != nil {
		return err
	}
	target, err := filepath.EvalSymlinks(filepath.Join(top, name))
	if err != nil {
		return errors.New("a link to nothing has that name")
	}
	inside, err := filepath.Rel(top, target)
	if err != nil || !filepath.IsLocal(inside) {
		return errors.New("a link that leads out of the folder has that name")
	}
	return u.file(filepath.ToSlash(inside))
}

// replace gives the present entry a name in the open folder, and the mode and owner of any file that had it.
func (u *unpacker) replace(name string, existing fs.FileInfo) error {
	if existing != nil {
		u.entry.Mode = existing.Mode().Perm() // A private file is not open to others even while it arrives.
	}
	partial, err := u.Save(u.parent)
	if err != nil {
		return err
	}
	if existing != nil {
		keepOwner(u.parent, partial, existing)
		_ = u.parent.Chmod(partial, existing.Mode().Perm()) // This only undoes the umask.
	}
	if err := u.parent.Rename(partial, name); err != nil {
		_ = u.parent.Remove(partial) // The first error is the one to report.
		return err
	}
	return nil
}
