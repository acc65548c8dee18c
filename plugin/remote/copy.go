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
func (c *Conn) Upload(ctx context.Context, source, target string, sent *atomic.Int64) error {
	pack := func(to io.Writer) error { return tree.Copy(to, source, nil) }
	return c.upload(ctx, pack, inBox(target), nameOf(filepath.ToSlash(source)), sent)
}

func (c *Conn) upload(ctx context.Context, pack func(io.Writer) error, target, name string, sent *atomic.Int64) error {
	reader, writer := io.Pipe()
	packed := make(chan error, 1)
	go func() {
		packed <- pack(counter{writer, sent})
		writer.Close()
	}()
	err := c.Helper(ctx, reader, io.Discard, "unpack", target, name)
	reader.Close()
	if local := <-packed; !errors.Is(local, io.ErrClosedPipe) {
		return errors.Join(local, err)
	}
	return err
}

// Download copies a file or folder out of the box, as cp -r would.
func (c *Conn) Download(ctx context.Context, source, target string, received *atomic.Int64) error {
	unpack := func(stream io.Reader) error {
		return tree.Unpack(stream, tree.Target{Path: target, Name: nameOf(inBox(source))})
	}
	return c.download(ctx, nil, received, unpack, "pack", inBox(source))
}

func (c *Conn) download(ctx context.Context, input io.Reader, received *atomic.Int64, unpack func(io.Reader) error, helper ...string) error {
	reader, writer := io.Pipe()
	unpacked := make(chan error, 1)
	go func() {
		err := unpack(reader)
		if err == nil {
			_, _ = io.Copy(io.Discard, reader)
		}
		reader.Close()
		unpacked <- err
	}()
	err := c.Helper(ctx, input, counter{writer, received}, helper...)
	writer.Close()
	local := <-unpacked
	switch {
	case errors.Is(local, tree.ErrCutShort):
		return cmp.Or(err, local) // The other side knows why.
	case errors.Is(err, io.ErrClosedPipe):
		return local
	}
	return errors.Join(local, err)
}
