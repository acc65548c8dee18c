package remote

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"path"
	"path/filepath"
	"strings"
	"sync/atomic"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/tree"
)

// inBox makes a path as people type it relative to the home, where helpers run.
func inBox(typed string) string {
	if typed == "~" {
		return "."
	}
	return cmp.Or(strings.TrimPrefix(typed, "~/"), ".")
}

// List returns the entries of a folder in the box.
func (c *Conn) List(ctx context.Context, folder string) (listing keys.Listing, err error) {
	var answer bytes.Buffer
	if err := c.Helper(ctx, nil, &answer, "list", inBox(folder)); err != nil {
		return listing, err
	}
	return listing, json.Unmarshal(answer.Bytes(), &listing)
}

// nameOf returns the name under which a source lands in a folder.
func nameOf(slashed string) string {
	if name := path.Base(slashed); name != ".." && name != "/" {
		return name
	}
	return "."
}

// counter counts the bytes that pass, for a progress line.
type counter struct {
	io.Writer
	count *atomic.Int64
}

func (c counter) Write(p []byte) (int, error) {
	c.count.Add(int64(len(p)))
	return c.Writer.Write(p)
}

// Upload copies a local file or folder into the box, as cp -r would.
func (c *Conn) Upload(ctx context.Context, source, target string, keep tree.Filter, sent *atomic.Int64) error {
	reader, writer := io.Pipe()
	packed := make(chan error, 1)
	go func() {
		packed <- tree.Pack(counter{writer, sent}, source, keep)
		writer.Close()
	}()
	err := c.Helper(ctx, reader, io.Discard, "unpack", inBox(target), nameOf(filepath.ToSlash(source)))
	reader.Close()
	if local := <-packed; local != nil && !errors.Is(local, io.ErrClosedPipe) {
		return local
	}
	return err
}

// Download copies a file or folder out of the box, as cp -r would.
func (c *Conn) Download(ctx context.Context, source string, target tree.Target, received *atomic.Int64) error {
	target.Name = nameOf(inBox(source))
	return c.download(ctx, target, received, "pack", inBox(source))
}

func (c *Conn) download(ctx context.Context, target tree.Target, received *atomic.Int64, helper ...string) error {
	reader, writer := io.Pipe()
	unpacked := make(chan error, 1)
	go func() {
		err := tree.Unpack(reader, target)
		if err == nil {
			_, _ = io.Copy(io.Discard, reader)
		}
		reader.Close()
		unpacked <- err
	}()
	err := c.Helper(ctx, nil, counter{writer, received}, helper...)
	writer.Close()
	if local := <-unpacked; local != nil && (err == nil || !errors.Is(local, tree.ErrCutShort)) {
		return local
	}
	return err
}
