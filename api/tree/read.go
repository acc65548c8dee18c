package tree

import (
	"archive/tar"
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"
)

// Reader takes a stream apart.
type Reader struct {
	// Skipped is what the sender left out. It is set at the end.
	Skipped Problems

	archive *tar.Reader
	buffer  []byte
	entry   Entry
	// ahead is the next header, once it has been read to see whether a file is whole.
	ahead *tar.Header
	// err is the first failure of the stream itself.
	err error
}

// NewReader reads one stream. For several in a row, give it the same Buffer each time.
func NewReader(from io.Reader) *Reader {
	return &Reader{archive: tar.NewReader(Buffer(from)), buffer: make([]byte, bufferSize)}
}

// Buffer returns a reader from which NewReader takes no more than one stream.
func Buffer(from io.Reader) *bufio.Reader { return bufio.NewReaderSize(from, bufferSize) }

// Next returns the next entry, and io.EOF after the last.
func (r *Reader) Next() (Entry, error) {
	r.lookAhead()
	if r.err != nil {
		return Entry{}, r.err
	}
	header := r.ahead
	r.ahead = nil
	if header.Typeflag == tar.TypeFifo {
		r.Skipped = strings.FieldsFunc(header.PAXRecords[skippedRecord], func(c rune) bool { return c == 0 })
		_, _ = r.archive.Next() // This takes tar's own trailer, which says nothing more.
		r.err = io.EOF
		return Entry{}, r.err
	}
	if !isBelow(header.Name) {
		r.err = fmt.Errorf("the copy has an entry named %q, which is not inside it", header.Name)
		return Entry{}, r.err
	}
	r.entry = Entry{
		Name: header.Name, Mode: header.FileInfo().Mode(), Link: header.Linkname, Size: header.Size, Modified: header.ModTime,
		Note: header.PAXRecords[noteRecord], Removed: header.Typeflag == tar.TypeChar,
	}
	return r.entry, nil
}

// isBelow is fs.ValidPath for names that need not be UTF-8.
func isBelow(name string) bool {
	return name == "." || !slices.ContainsFunc(strings.Split(name, "/"), func(part string) bool { return part == "" || part == "." || part == ".." })
}

func (r *Reader) lookAhead() {
	if r.ahead != nil || r.err != nil {
		return
	}
	header, err := r.archive.Next()
	r.ahead, r.err = header, cutShort(err)
}

func cutShort(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return ErrCutShort
	}
	return err
}

// ErrTorn is for a file that the sender could not read whole. It is in Skipped too.
var ErrTorn = errors.New("it changed while it was being read")

// Save stores the present file or link in a folder, under a new name that it
// returns. If it fails, nothing is left there. The stream can go on unless Next says otherwise.
func (r *Reader) Save(folder *os.Root) (string, error) {
	name := partialName()
	if r.entry.Mode.Type() == fs.ModeSymlink {
		return name, folder.Symlink(r.entry.Link, name)
	}
	file, err := folder.OpenFile(name, os.O_CREATE|os.O_EXCL|os.O_WRONLY, r.entry.Mode.Perm())
	if err != nil {
		return "", err
	}
	err = r.copyTo(file)
	err = cmp.Or(err, file.Close())
	if err != nil {
		_ = folder.Remove(name) // The first error is the one to report.
		return "", err
	}
	_ = folder.Chtimes(name, time.Time{}, r.entry.Modified) // Some file systems refuse, and the content is what matters.
	return name, nil
}

func (r *Reader) copyTo(to io.Writer) error {
	// Hiding the file's ReadFrom has our large buffer used.
	if _, err := io.CopyBuffer(struct{ io.Writer }{to}, r.archive, r.buffer); err != nil {
		return cutShort(err)
	}
	r.lookAhead()
	if r.err != nil {
		return r.err
	}
	if r.ahead.PAXRecords[tornRecord] != "" {
		return ErrTorn
	}
	return nil
}
