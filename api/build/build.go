// Package build is what the plugin and the builder agree on about a --dockerfile build.
package build

import (
	"archive/tar"
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/moby/patternmatcher"
	"github.com/moby/patternmatcher/ignorefile"

	"github.com/kubectl-gpu/kubectl-gpu/api/tree"
)

// MaxContext is the most bytes that a build's files may come to.
const MaxContext = 4 << 30

// A GET of Path answers with the image of an earlier build, or 404. A POST takes a
// tree stream, and answers with the log and then one of the two trailers.
const (
	Path         = "/build"
	ImageTrailer = "Image"
	ErrorTrailer = "Error"
)

// The parameters of both.
const (
	DockerfileParam = "dockerfile"
	ArchParam       = "arch"
	// HashParam is only for looking up. The builder works it out again before it stores.
	HashParam = "hash"
	// CacheParam is a secret that keeps one user's cache mounts from another's.
	CacheParam = "cache"
	// OwnerParam is keys.Hash of the user. The builder cannot check it, and need not:
	// a false one makes an image that its sender cannot run and its owner never looks up.
	OwnerParam = "owner"
)

// ownerFolder begins the last part of the repository that holds one user's images.
const ownerFolder = "built-for-"

// Repository returns where one user's images go, below the policy's repository.
func Repository(base, ownerHash string) string { return base + "/" + ownerFolder + ownerHash }

// OwnedPattern matches an image in any user's repository, however its registry is spelled.
const OwnedPattern = "/" + ownerFolder + "([0-9a-f]{24})"

var owned = regexp.MustCompile(OwnedPattern)

// OwnerOf returns keys.Hash of the user for whom an image was built, or "".
func OwnerOf(image string) string {
	if match := owned.FindStringSubmatch(image); match != nil {
		return match[1]
	}
	return ""
}

// UnownedPattern matches an image directly in the policy's repository, where format
// version 1 put everyone's. Those builds are named by digest.
func UnownedPattern(base string) string {
	_, path, _ := strings.Cut(strings.TrimPrefix(base, "http://"), "/")
	return "/" + regexp.QuoteMeta(path) + `(:[0-9a-f]{64}|(:[^/@]*)?@.*)$`
}

// Context is a folder, the name of the Dockerfile in it, and the CPU architecture to build for.
type Context struct{ Dir, Dockerfile, Arch string }

// Filter returns what is sent: all that .dockerignore lets through, and those two files themselves.
func (c Context) Filter() (tree.Filter, error) {
	name := c.Dockerfile + ".dockerignore"
	text, err := os.ReadFile(filepath.Join(c.Dir, name))
	if errors.Is(err, fs.ErrNotExist) {
		name = ".dockerignore"
		text, err = os.ReadFile(filepath.Join(c.Dir, name))
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	patterns, err := ignorefile.ReadAll(bytes.NewReader(text))
	matcher, patternErr := patternmatcher.New(patterns)
	if err := cmp.Or(err, patternErr); err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return func(path string, info fs.FileInfo) bool {
		ignored, err := matcher.MatchesOrParentMatches(path)
		// An exception further down can bring back a file of an ignored folder. BuildKit filters again.
		return err == nil && !ignored || path == c.Dockerfile || path == name || info.IsDir() && slices.ContainsFunc(matcher.Patterns(), func(p *patternmatcher.Pattern) bool {
			return p.Exclusion() && (strings.HasPrefix(filepath.ToSlash(p.String()), path+"/") || strings.ContainsAny(p.String(), "*?["))
		})
	}, nil
}

// Hash names the build by all that goes into it. The times of files do not count.
func (c Context) Hash(keep tree.Filter) (string, error) {
	reader, writer := io.Pipe()
	defer reader.Close()
	go func() { writer.CloseWithError(tree.Pack(writer, c.Dir, keep)) }()
	sum, archive, size := sha256.New(), tar.NewReader(reader), int64(0)
	fmt.Fprintf(sum, "%q %q\n", c.Dockerfile, c.Arch)
	for {
		entry, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return hex.EncodeToString(sum.Sum(nil)), nil
		}
		if err != nil {
			return "", err
		}
		if size += entry.Size; size > MaxContext {
			return "", fmt.Errorf("the files beside the Dockerfile come to over %d GiB; leave some out with .dockerignore", MaxContext>>30)
		}
		if entry.Name == "." || entry.Typeflag == tar.TypeSymlink {
			entry.Mode = 0 // These differ by system, and are not built into anything.
		}
		fmt.Fprintf(sum, "%q %c %o %q %d\n", entry.Name, entry.Typeflag, entry.Mode, entry.Linkname, entry.Size)
		if _, err := io.Copy(sum, archive); err != nil {
			return "", err
		}
	}
}
