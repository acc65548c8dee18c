package tree

import (
	"archive/tar"
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
)

// Writer makes a stream. An entry that cannot be read goes in Skipped, and does
// not stop the rest. Links are sent as links, and devices and sockets are left out.
type Writer struct {
	// Skipped reaches the reader too.
	Skipped Problems

	source   string
	isFolder bool
	buffered *bufio.Writer
	archive  *tar.Writer
	buffer   []byte
	// folders says, of each name that was tried, whether it went as a folder.
	folders map[string]bool
	torn    bool
	// err is the first failure of the stream itself.
	err error
}

// NewWriter begins a stream with source itself, which is a file or a folder.
func NewWriter(to io.Writer, source string) (*Writer, error) {
	resolved, err := filepath.EvalSymlinks(source)
	if err != nil {
		return nil, err
	}
	info, err := os.Stat(resolved)
	if err != nil {
		return nil, err
	}
	if !info.IsDir() && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a file or a folder", source)
	}
	w := &Writer{source: resolved, isFolder: info.IsDir(), buffer: make([]byte, bufferSize), folders: map[string]bool{".": true}}
	w.buffered = bufio.NewWriterSize(to, bufferSize)
	w.archive = tar.NewWriter(w.buffered)
	if err := w.send(".", info, ""); err != nil {
		return nil, fmt.Errorf("reading %s: %w", source, err)
	}
	return w, nil
}

// Add sends one entry, after any folder above it that has not been sent. It reports
// whether the entry went. One that does not exist, or is beyond a link, is passed over.
func (w *Writer) Add(name, note string) bool {
	if wentAsFolder, tried := w.folders[name]; tried {
		return wentAsFolder
	}
	parent := path.Dir(name)
	if w.err != nil || !w.Add(parent, "") || !w.folders[parent] {
		return false
	}
	info, err := os.Lstat(filepath.Join(w.source, name))
	if err == nil {
		w.folders[name] = info.IsDir()
		err = w.send(name, info, note)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		w.Skipped.Add(name, err)
	}
	return err == nil
}

// AddAll sends all that a filter takes, or with none, everything.
func (w *Writer) AddAll(keep Filter) {
	if !w.isFolder {
		return
	}
	unread := Walk(w.source, func(name string, info fs.FileInfo) bool {
		return (keep == nil || keep(name, info)) && w.Add(name, "")
	})
	w.Skipped = append(w.Skipped, unread...)
}

// Remove says that an entry which an earlier stream had is gone.
func (w *Writer) Remove(name string) {
	w.writeHeader(&tar.Header{Name: name, Typeflag: tar.TypeChar, PAXRecords: map[string]string{}})
}

// Close marks the stream as whole.
func (w *Writer) Close() error {
	skipped := strings.Join(w.Skipped.shortened(), "\x00")
	w.writeHeader(&tar.Header{Name: endMark, Typeflag: tar.TypeFifo, PAXRecords: map[string]string{skippedRecord: skipped}})
	if w.err != nil {
		return w.err
	}
	if err := w.archive.Close(); err != nil {
		return err
	}
	return w.buffered.Flush()
}

func (w *Writer) writeHeader(header *tar.Header) {
	header.Format = tar.FormatPAX
	if w.torn {
		header.PAXRecords[tornRecord] = "true"
		w.torn = false
	}
	if w.err == nil {
		w.err = w.archive.WriteHeader(header)
	}
}

// send returns only a fault in reading the entry.
func (w *Writer) send(name string, info fs.FileInfo, note string) error {
	header := &tar.Header{Name: name, Mode: int64(info.Mode().Perm()), ModTime: info.ModTime(), PAXRecords: map[string]string{}}
	if note != "" {
		header.PAXRecords[noteRecord] = note
	}
	switch {
	case info.IsDir():
		header.Typeflag = tar.TypeDir
	case info.Mode().Type() == fs.ModeSymlink:
		target, err := os.Readlink(filepath.Join(w.source, name))
		if err != nil {
			return err
		}
		header.Typeflag, header.Linkname = tar.TypeSymlink, target
	case info.Mode().IsRegular():
		return w.sendFile(header)
	default:
		return nil
	}
	w.writeHeader(header)
	return nil
}

var errShrank = errors.New("it shrank while it was being read")

func (w *Writer) sendFile(header *tar.Header) error {
	file, err := os.Open(filepath.Join(w.source, header.Name))
	if err != nil {
		return err
	}
	defer file.Close()
	// On NFS, only an open file's size is current.
	info, err := file.Stat()
	if err != nil {
		return err
	}
	header.Size = info.Size()
	w.writeHeader(header)

	// A file that grows, such as a log, is sent as it was.
	var fault error
	for left := header.Size; left > 0 && w.err == nil; {
		part := w.buffer[:min(left, bufferSize)]
		if fault == nil {
			_, fault = io.ReadFull(file, part)
		}
		_, w.err = w.archive.Write(part)
		left -= int64(len(part))
	}
	w.torn = fault != nil
	if errors.Is(fault, io.EOF) || errors.Is(fault, io.ErrUnexpectedEOF) {
		return errShrank
	}
	return fault
}

// Pack writes all of a file or folder that a filter takes. If any of that cannot be
// read, the stream gets no end mark, so that nobody takes it for whole.
func Pack(to io.Writer, source string, keep Filter) error {
	w, err := NewWriter(to, source)
	if err != nil {
		return err
	}
	w.AddAll(keep)
	return w.closeIfWhole()
}

// PackNames is Pack for a list of entries.
func PackNames(to io.Writer, source string, names []string) error {
	w, err := NewWriter(to, source)
	if err != nil {
		return err
	}
	for _, name := range names {
		w.Add(name, "")
	}
	return w.closeIfWhole()
}

func (w *Writer) closeIfWhole() error {
	if err := w.Skipped.Err(); err != nil {
		return err
	}
	return w.Close()
}

// Copy writes as much of a file or folder as can be read, as cp would. Its error names
// the rest. A link to a folder goes as that folder if follow takes the link's target.
func Copy(to io.Writer, source string, follow func(target string) bool) error {
	w, err := NewWriter(to, source)
	if err != nil {
		return err
	}
	w.AddAll(func(name string, info fs.FileInfo) bool {
		return follow == nil || info.Mode().Type() != fs.ModeSymlink || !w.addLinked(name, follow)
	})
	if err := w.Close(); err != nil {
		return err
	}
	return w.Skipped.Err()
}

func (w *Writer) addLinked(name string, follow func(target string) bool) bool {
	link := filepath.Join(w.source, name)
	target, err := os.Readlink(link)
	if err != nil || !follow(target) {
		return false
	}
	info, err := os.Stat(link)
	if err != nil || !info.IsDir() {
		return false
	}
	w.folders[name] = true
	_ = w.send(name, info, "") // There is nothing to read of a folder.
	var unread Problems
	walk(w.source, name, func(name string, _ fs.FileInfo) bool { return w.Add(name, "") }, &unread)
	w.Skipped = append(w.Skipped, unread...)
	return true
}
