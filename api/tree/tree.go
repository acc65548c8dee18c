// Package tree carries files and folders between the plugin and a box as one
// tar stream, so that many small files cost no round trips. Both ends use it,
// and it needs only the standard library.
package tree

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"
)

const bufferSize = 256 << 10

// endMark names the last entry. A tar stream cut between entries looks whole without it.
const endMark = "end"

// Our own PAX records.
const (
	noteRecord = "KUBECTLGPU.note"
	// tornRecord says that the entry before could not be read whole, and was padded.
	tornRecord = "KUBECTLGPU.torn"
	// skippedRecord is on the end mark, and holds Problems with a NUL between them.
	skippedRecord = "KUBECTLGPU.skipped"
)

// Entry is a file, folder or link in a stream.
type Entry struct {
	// Name is slash-separated, and below the source. The source itself is ".".
	Name     string
	Mode     fs.FileMode
	Link     string
	Size     int64
	Modified time.Time
	// Note is whatever the sender has to say about it.
	Note string
	// Removed says that the sender no longer has anything of this name.
	Removed bool
}

// ErrCutShort means that the sender stopped before the end.
var ErrCutShort = errors.New("the copy was cut short")

// PartialPrefix begins the name of a file that has yet to arrive whole.
const PartialPrefix = ".kubectl-gpu-partial-"

func partialName() string { return PartialPrefix + rand.Text() }

// IsPartial reports whether a slash-separated name is that of a file which is still arriving.
func IsPartial(name string) bool { return strings.HasPrefix(path.Base(name), PartialPrefix) }

// Problems lists the entries that were left out, each with its cause.
type Problems []string

// Add notes that an entry was left out.
func (p *Problems) Add(name string, cause error) {
	// These errors would name a file by a path that the user never gave.
	if inner, isPathError := errors.AsType[*fs.PathError](cause); isPathError {
		cause = inner.Err
	}
	if inner, isLinkError := errors.AsType[*os.LinkError](cause); isLinkError {
		cause = inner.Err
	}
	*p = append(*p, fmt.Sprintf("%q: %v", name, cause))
}

// mostNamed is how many problems are spelled out.
const mostNamed = 100

func (p Problems) shortened() Problems {
	if len(p) <= mostNamed+1 {
		return p
	}
	return append(p[:mostNamed:mostNamed], fmt.Sprintf("and %d more", len(p)-mostNamed))
}

// Err returns nil if there are none.
func (p Problems) Err() error {
	if len(p) == 0 {
		return nil
	}
	return errors.New("could not copy " + strings.Join(p.shortened(), "\n  "))
}

// Filter says whether to take an entry, by its slash-separated path below the
// source. Leaving out a folder leaves out all that is in it.
type Filter func(name string, info fs.FileInfo) bool

// Walk shows a filter all that is below a folder, parents first. It follows no
// link, and goes on past what it cannot read.
func Walk(folder string, visit Filter) Problems {
	var problems Problems
	walk(folder, ".", visit, &problems)
	return problems
}

func walk(top, folder string, visit Filter, problems *Problems) {
	entries, err := os.ReadDir(filepath.Join(top, folder))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		problems.Add(folder, err)
	}
	for _, entry := range entries {
		name := path.Join(folder, entry.Name())
		info, err := entry.Info()
		switch {
		case errors.Is(err, fs.ErrNotExist): // It has just been deleted.
		case err != nil:
			problems.Add(name, err)
		case visit(name, info) && info.IsDir():
			walk(top, name, visit, problems)
		}
	}
}
