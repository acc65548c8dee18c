// Package tree carries files and folders between the plugin and a box as one
// tar stream, so that many small files cost no round trips. Both ends use it,
// and it needs only the standard library.
package tree

import (
	"archive/tar"
	"bufio"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"
)

const bufferSize = 256 << 10

// Filter says whether to send an entry, by its slash-separated path below the
// source. Leaving out a folder leaves out all that is in it.
type Filter func(path string, info fs.FileInfo) bool

// Pack writes a file or folder to w. Its first entry, named ".", is source itself.
// Links inside it are sent as links, and devices and sockets are left out.
func Pack(w io.Writer, source string, keep Filter) error {
	source, err := filepath.EvalSymlinks(source)
	if err != nil {
		return err
	}
	buffered := bufio.NewWriterSize(w, bufferSize)
	archive, buffer := tar.NewWriter(buffered), make([]byte, bufferSize)
	err = filepath.Walk(source, func(path string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		name, _ := filepath.Rel(source, path) // The path is under source.
		name = filepath.ToSlash(name)
		switch {
		case name == "." || keep == nil || keep(name, info):
			return packEntry(archive, path, name, info, buffer)
		case info.IsDir():
			return filepath.SkipDir
		}
		return nil
	})
	if err != nil {
		// With no end mark, the other side knows that the stream is not whole.
		return err
	}
	return errors.Join(archive.WriteHeader(&tar.Header{Name: endMark, Typeflag: tar.TypeFifo}), archive.Close(), buffered.Flush())
}

// endMark names the last entry. A tar stream cut between entries looks whole without it.
const endMark = "end"

func packEntry(archive *tar.Writer, path, name string, info fs.FileInfo, buffer []byte) error {
	header := &tar.Header{Name: name, Mode: int64(info.Mode().Perm()), ModTime: info.ModTime(), Format: tar.FormatPAX}
	switch {
	case info.IsDir():
		header.Typeflag = tar.TypeDir
	case info.Mode().Type() == fs.ModeSymlink:
		target, err := os.Readlink(path)
		if err != nil {
			return err
		}
		header.Typeflag, header.Linkname = tar.TypeSymlink, target
	case info.Mode().IsRegular():
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		defer file.Close()
		header.Size = info.Size()
		if err := archive.WriteHeader(header); err != nil {
			return err
		}
		// A file that grows, such as a log, is sent as it was.
		if n, err := io.CopyBuffer(archive, io.LimitReader(file, header.Size), buffer); err != nil || n == header.Size {
			return err
		}
		return fmt.Errorf("%s shrank while it was being read", path)
	case name == ".":
		return fmt.Errorf("%s is not a file or a folder", path)
	default:
		return nil
	}
	return archive.WriteHeader(header)
}

// Target says where a stream goes, by the rules of cp: into Path as Name if Path
// is a folder, and otherwise to Path itself.
type Target struct {
	Path, Name string
	// Spare, if set, is asked about each file that exists already, and keeps it by returning true.
	Spare func(path string, existing fs.FileInfo, incoming time.Time) bool
}

// Unpack writes what Pack sent. Nothing in the stream can reach outside the
// target, and a file is replaced only once all of it has arrived.
func Unpack(r io.Reader, target Target) error {
	archive := tar.NewReader(bufio.NewReaderSize(r, bufferSize))
	first, err := archive.Next()
	if err != nil {
		return cutShort(err)
	}
	path := target.Path
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		path = filepath.Join(path, target.Name)
	} else if path != "" && os.IsPathSeparator(path[len(path)-1]) && first.Typeflag != tar.TypeDir {
		path = filepath.Join(path, target.Name)
	}
	// The user named this path, so a link here is theirs to follow.
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		path = resolved
	}
	dir, name := path, "."
	if first.Typeflag != tar.TypeDir {
		dir, name = filepath.Dir(path), filepath.Base(path)
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	u := &unpacker{Target: target, root: root, archive: archive, buffer: make([]byte, bufferSize)}
	if name != "." {
		if err := u.file(name, first); err != nil {
			return err
		}
	}
	return u.rest(name == ".")
}

func cutShort(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return ErrCutShort
	}
	return err
}

// ErrCutShort means that the sender stopped before the end.
var ErrCutShort = errors.New("the copy was cut short")

type unpacker struct {
	Target
	root    *os.Root
	archive *tar.Reader
	buffer  []byte
}

func (u *unpacker) rest(isFolder bool) error {
	var made []*tar.Header
	for {
		header, err := u.archive.Next()
		switch {
		case err != nil:
			return cutShort(err)
		case header.Typeflag == tar.TypeFifo:
			// Folders get their own modes last, since those may forbid writing.
			for _, folder := range slices.Backward(made) {
				err = errors.Join(err, u.root.Chmod(folder.Name, folder.FileInfo().Mode().Perm()))
			}
			return err
		case !isFolder:
			return fmt.Errorf("one file was asked for, but %q came too", header.Name)
		case header.Typeflag == tar.TypeDir:
			if err = u.root.Mkdir(header.Name, 0o700); err == nil {
				made = append(made, header)
			} else if errors.Is(err, fs.ErrExist) {
				err = nil
			}
		default:
			err = u.file(header.Name, header)
		}
		if err != nil {
			return err
		}
	}
}

func (u *unpacker) file(name string, header *tar.Header) error {
	existing, err := u.root.Lstat(name)
	if err == nil && u.Spare != nil && u.Spare(name, existing, header.ModTime) {
		return nil
	}
	written := name
	if err == nil {
		written = filepath.Join(filepath.Dir(name), ".kubectl-gpu-"+rand.Text())
	}
	if header.Typeflag == tar.TypeSymlink {
		err = u.root.Symlink(header.Linkname, written)
	} else {
		err = u.write(written, header)
	}
	if err == nil && written != name {
		err = u.root.Rename(written, name)
	}
	if err != nil {
		_ = u.root.Remove(written) // It may never have been made.
	}
	return cutShort(err)
}

func (u *unpacker) write(name string, header *tar.Header) error {
	file, err := u.root.OpenFile(name, os.O_CREATE|os.O_EXCL|os.O_WRONLY, header.FileInfo().Mode().Perm())
	if err != nil {
		return err
	}
	_, err = io.CopyBuffer(struct{ io.Writer }{file}, u.archive, u.buffer)
	return errors.Join(err, file.Close(), u.root.Chtimes(name, time.Time{}, header.ModTime))
}
