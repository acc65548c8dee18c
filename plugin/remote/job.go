package remote

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/results"
	"github.com/kubectl-gpu/kubectl-gpu/api/tree"
)

// Input is the files of a job.
type Input struct {
	Folder string
	Names  []string
}

// Store writes the files as one stream, to a temporary file that the caller must close and remove.
func (in Input) Store() (*os.File, error) {
	file, err := os.CreateTemp("", "kubectl-gpu-job-")
	if err != nil {
		return nil, fmt.Errorf("packing %s: %w", in.Folder, err)
	}
	_ = os.Remove(file.Name()) // Where this works, not even a kill leaves it behind.
	if err := in.pack(file); err != nil {
		file.Close()
		_ = os.Remove(file.Name())
		return nil, fmt.Errorf("packing %s in %s: %w", in.Folder, os.TempDir(), err)
	}
	return file, nil
}

func (in Input) pack(to io.Writer) error { return tree.PackNames(to, in.Folder, in.Names) }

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

// Compress returns the files as one compressed stream, or nil if that comes to more than limit.
func (in Input) Compress(limit int) ([]byte, error) {
	packed := &cappedBuffer{limit: limit}
	compressor, _ := gzip.NewWriterLevel(packed, gzip.BestSpeed) // The level is valid.
	err := in.pack(compressor)
	if err == nil {
		err = compressor.Close()
	}
	if errors.Is(err, errTooLarge) {
		return nil, nil
	}
	return packed.Bytes(), err
}

// Hold keeps a job's box up until it is closed.
type Hold struct {
	input *io.PipeWriter
	ended <-chan struct{}
}

// HoldJob takes a Hold.
func (c *Conn) HoldJob(ctx context.Context) Hold {
	reader, writer := io.Pipe()
	ended := make(chan struct{})
	go func() {
		reader.CloseWithError(c.Helper(ctx, reader, io.Discard, "job-hold"))
		close(ended)
	}()
	return Hold{writer, ended}
}

// Close lets the box end. It waits for the box, which by then has all that the hold was to tell it.
func (h Hold) Close() {
	h.input.Close()
	<-h.ended
}

// UploadJob copies the files that Input.Store packed, and then lets it begin.
func (c *Conn) UploadJob(ctx context.Context, hold Hold, packed *os.File, sent *atomic.Int64) error {
	work := path.Join(c.box.Live.Terms.JobDir(c.box.ID), keys.JobWork)
	send := func(to io.Writer) error {
		_, err := io.CopyBuffer(to, io.NewSectionReader(packed, 0, math.MaxInt64), make([]byte, 256<<10))
		return err
	}
	if err := c.upload(ctx, send, work, ".", sent); err != nil {
		return err
	}
	_, err := hold.input.Write([]byte{'\n'})
	return err
}

// JobLog prints what a job's log has so far.
func (c *Conn) JobLog(ctx context.Context, to io.Writer) error {
	return c.Helper(ctx, nil, to, "job-follow")
}

// FollowJob prints a job's log from an offset until the job ends, and returns its status.
func (c *Conn) FollowJob(ctx context.Context, to io.Writer, offset int64) (int, error) {
	var fault strings.Builder
	words := []string{keys.BoxBinary, "job-follow", "follow", strconv.FormatInt(offset, 10)}
	status, err := c.Run(ctx, Command{Words: words, Stdout: to, Stderr: &fault})
	// The job's own output never comes this way, so with these words the status is not the job's.
	if err == nil && fault.Len() > 0 {
		err = errors.New(strings.TrimSpace(fault.String()))
	}
	return status, cmp.Or(ctx.Err(), err)
}

// FetchResults gives receive the results of the job with an id, which need not be the
// box's own. If it keeps them all, a box that has the only copy is told that it can end.
func (c *Conn) FetchResults(ctx context.Context, id string, received *atomic.Int64, receive func(io.Reader) (*results.Folder, error)) error {
	answer, answering := io.Pipe()
	defer answer.Close()
	return c.download(ctx, answer, received, func(stream io.Reader) error {
		folder, err := receive(stream)
		go func() {
			if err == nil && len(folder.Left) == 0 {
				_, _ = answering.Write([]byte{'\n'}) // A box that has no need of it does not wait.
			}
			answering.Close()
		}()
		return err
	}, "job-results", id)
}
