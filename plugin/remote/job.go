package remote

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/go-git/go-git/v5/plumbing/format/gitignore"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/tree"
)

// Unignored returns the filter that leaves out .git and what git would ignore in dir.
func Unignored(dir string) tree.Filter {
	// Patterns hold from the top of the repository, which may be above dir.
	top, _ := filepath.Abs(dir)
	var below []string
	for at, parts := top, []string{}; at != filepath.Dir(at); at, parts = filepath.Dir(at), slices.Insert(slices.Clone(parts), 0, filepath.Base(at)) {
		if _, err := os.Stat(filepath.Join(at, ".git")); err == nil {
			top, below = at, parts
			break
		}
	}
	var patterns []gitignore.Pattern
	read := func(folder []string, file string) {
		text, _ := os.ReadFile(filepath.Join(top, filepath.Join(folder...), file)) // Most folders have none.
		for line := range strings.Lines(strings.TrimPrefix(string(text), "\ufeff")) {
			if line = strings.TrimRight(line, "\r\n"); strings.TrimSpace(line) != "" && !strings.HasPrefix(line, "#") {
				patterns = append(patterns, gitignore.ParsePattern(line, folder))
			}
		}
	}
	read(nil, ".git/info/exclude")
	for i := range len(below) + 1 {
		read(below[:i], ".gitignore")
	}
	// A folder that is ignored as a whole was still asked for by name.
	if len(below) > 0 && gitignore.NewMatcher(patterns).Match(below, true) {
		patterns = nil
		read(below, ".gitignore")
	}
	return func(name string, info fs.FileInfo) bool {
		parts := slices.Concat(below, strings.Split(name, "/"))
		if info.Name() == ".git" || gitignore.NewMatcher(patterns).Match(parts, info.IsDir()) {
			return false
		}
		if info.IsDir() {
			read(parts, ".gitignore")
		}
		return true
	}
}

var errTooLarge = errors.New("too large")

type cappedBuffer struct {
	bytes.Buffer
	limit int
}

func (b *cappedBuffer) Write(p []byte) (int, error) {
	if b.Len()+len(p) > b.limit {
		return 0, errTooLarge
	}
	return b.Buffer.Write(p)
}

// PackJob returns a job's files compressed, or nil if they come to more than limit.
func PackJob(dir string, limit int) ([]byte, error) {
	packed := &cappedBuffer{limit: limit}
	compressor, _ := gzip.NewWriterLevel(packed, gzip.BestSpeed) // The level is valid.
	switch err := errors.Join(tree.Pack(compressor, dir, Unignored(dir)), compressor.Close()); {
	case errors.Is(err, errTooLarge):
		return nil, nil
	case err != nil:
		return nil, err
	}
	return packed.Bytes(), nil
}

// Hold keeps a job's box up until it is closed.
type Hold struct{ input *io.PipeWriter }

// HoldJob takes a Hold.
func (c *Conn) HoldJob(ctx context.Context) Hold {
	reader, writer := io.Pipe()
	go func() { reader.CloseWithError(c.Helper(ctx, reader, io.Discard, "job-hold")) }()
	return Hold{writer}
}

// Close lets the box end.
func (h Hold) Close() error { return h.input.Close() }

// UploadJob copies a job's files, and then lets it begin.
func (c *Conn) UploadJob(ctx context.Context, hold Hold, dir string, sent *atomic.Int64) error {
	if err := c.Upload(ctx, dir+"/.", path.Join(keys.JobDir(c.box.ID), keys.JobWork), Unignored(dir), sent); err != nil {
		return err
	}
	_, err := hold.input.Write([]byte{'\n'})
	return err
}

// JobLog prints a job's log from its start. With follow it goes on until the job
// ends, and returns its status.
func (c *Conn) JobLog(ctx context.Context, stdout, stderr io.Writer, follow bool) (int, error) {
	words := []string{keys.BoxBinary, "job-follow"}
	if follow {
		words = append(words, "follow")
	}
	return c.Run(ctx, Command{Words: words, Stdout: stdout, Stderr: stderr})
}

// FetchResults copies what a job made into dir. It spares, and returns, each
// local file that is newer than the result or was changed after a time.
func (c *Conn) FetchResults(ctx context.Context, dir string, since time.Time, received *atomic.Int64) (spared []string, err error) {
	err = c.download(ctx, tree.Target{Path: dir, Name: ".", Spare: func(name string, existing fs.FileInfo, incoming time.Time) bool {
		newer := existing.ModTime().After(incoming) || existing.ModTime().After(since)
		if newer {
			spared = append(spared, name)
		}
		return newer
	}}, received, "job-results")
	return spared, err
}
