package job

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/kubectl-gpu/kubectl-gpu/sidecar/wire"
)

// overflowFile takes the rest of a log that its own disk has no room for.
const overflowFile = wire.UserDir + "/job-log"

// overflowLimit keeps that file from filling the scratch space, which would end the box.
const overflowLimit = 256 << 20

// jobLog is a job's output. Writing to it never fails, because that would kill the job.
type jobLog struct {
	path, overflowPath string
	// console is the container's own log.
	console io.Writer

	mu sync.Mutex
	// file is at path, until that fails. It is nil when the overflow has failed too.
	file        *os.File
	overflowing bool
	overflowed  int64
	inLine      bool
}

func openLog(path, overflowPath string, console io.Writer) *jobLog {
	l := &jobLog{path: path, overflowPath: overflowPath, console: console}
	err := os.MkdirAll(filepath.Dir(path), 0o755)
	if err == nil {
		l.file, err = appendTo(path)
	}
	if err != nil || exists(overflowPath) {
		l.overflow(err)
	}
	return l
}

func appendTo(path string) (*os.File, error) {
	return os.OpenFile(path, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o644)
}

func (l *jobLog) Write(data []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(data) == 0 {
		return 0, nil
	}
	l.inLine = data[len(data)-1] != '\n'
	_, _ = l.console.Write(data)
	rest := data
	if !l.overflowing {
		written, err := l.file.Write(data)
		if err == nil {
			return len(data), nil
		}
		rest = data[written:]
		l.overflow(nil)
		defer l.sayWhy(err)
	}
	before := l.overflowed
	l.overflowed += int64(len(rest))
	switch {
	case l.overflowed <= overflowLimit:
		_, _ = l.file.Write(rest)
	case before <= overflowLimit:
		notef(l.file, "the log has no more room. `kubectl logs` has its end.")
	}
	return len(data), nil
}

func (l *jobLog) overflow(cause error) {
	l.file.Close()
	l.file, _ = appendTo(l.overflowPath) // Writes to a nil file fail, and the console still has it all.
	l.overflowing = true
	if cause != nil {
		l.sayWhy(cause)
	}
}

func (l *jobLog) sayWhy(cause error) {
	both := io.MultiWriter(unfailing{l.console}, l.file)
	if l.inLine {
		fmt.Fprintln(both)
		l.inLine = false
	}
	notef(both, "the log cannot be stored (%v). The job goes on.", cause)
}

// notef adds a line of our own. It may be called only while no command writes.
func (l *jobLog) notef(format string, args ...any) {
	if l.inLine {
		fmt.Fprintln(l)
	}
	notef(l, format, args...)
}

// close puts the overflow with the rest, if there is room by now.
func (l *jobLog) close() {
	l.file.Close()
	overflow, err := os.Open(l.overflowPath)
	if err != nil {
		return
	}
	defer overflow.Close()
	stored, err := appendTo(l.path)
	if err != nil {
		return
	}
	defer stored.Close()
	_ = os.Remove(l.overflowPath) // Nobody must read these lines twice.
	_, _ = io.Copy(stored, overflow)
}

// logReader reads some files as one. It keeps them open, so it goes on if a job deletes its log.
type logReader struct {
	paths  []string
	files  map[string]*os.File
	offset int64
}

func (r *logReader) printNew(to io.Writer) error {
	if r.files == nil {
		r.files = map[string]*os.File{}
	}
	// A file that follows another is begun only when that is complete, so it is opened first.
	for _, path := range slices.Backward(r.paths) {
		if r.files[path] == nil {
			r.files[path], _ = os.Open(path) // It may not have been begun.
		}
	}
	skip := r.offset
	for _, path := range r.paths {
		file := r.files[path]
		if file == nil {
			continue
		}
		info, err := file.Stat()
		if err != nil {
			return err
		}
		printed, err := io.Copy(to, io.NewSectionReader(file, skip, max(info.Size()-skip, 0)))
		r.offset += printed
		if err != nil {
			return err
		}
		skip = max(skip-info.Size(), 0)
	}
	return nil
}

func notef(output io.Writer, format string, args ...any) {
	fmt.Fprintf(output, "kubectl gpu: %s\n", fmt.Sprintf(format, args...))
}

// unfailing drops what cannot be written.
type unfailing struct{ io.Writer }

func (u unfailing) Write(data []byte) (int, error) {
	_, _ = u.Writer.Write(data)
	return len(data), nil
}
