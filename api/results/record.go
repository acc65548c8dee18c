// Package results decides what a job made, and puts that beside other files
// without losing any. Both are judged by content, never by a clock.
package results

import (
	"crypto/sha256"
	"encoding/gob"
	"encoding/hex"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/kubectl-gpu/kubectl-gpu/api/tree"
)

// Digest stands for an entry's content. It is "folder", "link HASH" or "SIZE HASH".
type Digest string

const folderDigest Digest = "folder"

// kindOf returns the part of a digest that is known without reading.
func kindOf(info fs.FileInfo) string {
	switch {
	case info.IsDir():
		return string(folderDigest)
	case info.Mode().Type() == fs.ModeSymlink:
		return "link"
	case info.Mode().IsRegular():
		return strconv.FormatInt(info.Size(), 10)
	}
	return ""
}

// DigestOf reads a file, folder or link. Anything else has no digest.
func DigestOf(path string, info fs.FileInfo) (Digest, error) {
	sum := sha256.New()
	switch {
	case info.Mode().Type() == fs.ModeSymlink:
		target, err := os.Readlink(path)
		if err != nil {
			return "", err
		}
		sum.Write([]byte(target))
	case info.Mode().IsRegular():
		file, err := os.Open(path)
		if err != nil {
			return "", err
		}
		defer file.Close()
		buffer := make([]byte, min(info.Size()+1, 256<<10))
		if _, err := io.CopyBuffer(sum, struct{ io.Reader }{file}, buffer); err != nil {
			return "", err
		}
	default:
		return Digest(kindOf(info)), nil
	}
	return Digest(kindOf(info) + " " + hex.EncodeToString(sum.Sum(nil))), nil
}

// Matches reports whether an entry has this content. One that cannot be read does not.
func (d Digest) Matches(path string, info fs.FileInfo) bool {
	kind, _, _ := strings.Cut(string(d), " ")
	if d == "" || kind != kindOf(info) {
		return false
	}
	actual, err := DigestOf(path, info)
	return err == nil && actual == d
}

// Record holds what a job was sent, by slash-separated name.
type Record map[string]Digest

// Take records a folder as it is now.
func Take(folder string) (Record, error) {
	record := Record{}
	var unread tree.Problems
	unlisted := tree.Walk(folder, func(name string, info fs.FileInfo) bool {
		digest, err := DigestOf(filepath.Join(folder, name), info)
		if err != nil {
			unread.Add(name, err)
		}
		record[name] = digest
		return true
	})
	return record, append(unread, unlisted...).Err()
}

// Save stores a record. It is encoded with gob, which unlike JSON keeps names that are not UTF-8.
func (r Record) Save(path string) error {
	file, err := os.Create(path + ".partial")
	if err != nil {
		return err
	}
	defer file.Close()
	if err := gob.NewEncoder(file).Encode(r); err != nil {
		return fmt.Errorf("writing %s: %w", path, err)
	}
	if err := file.Close(); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}

// Load reads a record. A job that has none is taken to have been sent nothing, so
// all that it has is a result, and replaces nothing.
func Load(path string) (Record, error) {
	record := Record{}
	file, err := os.Open(path)
	if os.IsNotExist(err) {
		return record, nil
	}
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if err := gob.NewDecoder(file).Decode(&record); err != nil {
		return nil, fmt.Errorf("reading %s: %w", path, err)
	}
	return record, nil
}

// IsResult reports whether an entry of a folder differs from the record.
func (r Record) IsResult(folder, name string, info fs.FileInfo) bool {
	return kindOf(info) != "" && !r[name].Matches(filepath.Join(folder, name), info)
}

// Send writes a folder's results as a stream. Each entry's note is what was sent under its name.
// The receiver is told of all that could not be read, and of what is known to be missing.
func Send(to io.Writer, folder string, sent Record, missing tree.Problems) error {
	w, err := tree.NewWriter(to, folder)
	if err != nil {
		return err
	}
	unread := tree.Walk(folder, func(name string, info fs.FileInfo) bool {
		if sent.IsResult(folder, name, info) {
			return w.Add(name, string(sent[name]))
		}
		return true
	})
	w.Skipped = slices.Concat(missing, w.Skipped, unread)
	return w.Close()
}
