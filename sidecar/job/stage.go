package job

import (
	"bufio"
	"encoding/gob"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"time"

	"github.com/kubectl-gpu/kubectl-gpu/api/results"
	"github.com/kubectl-gpu/kubectl-gpu/api/tree"
	"github.com/kubectl-gpu/kubectl-gpu/sidecar/helper"
)

// passRequest asks a rank for what has changed since the last pass.
type passRequest struct {
	// Last is set once the rank's programs have gone.
	Last bool
	// Again names what rank 0 did not store.
	Again []string
	// Held names all that rank 0 has, in the last pass. Someone may have deleted the rest.
	Held map[string]bool
}

func newPassRequest(staged string, again []string, last bool) passRequest {
	request := passRequest{Last: last, Again: again, Held: map[string]bool{}}
	if last {
		tree.Walk(staged, func(name string, _ fs.FileInfo) bool {
			request.Held[name] = true
			return true
		})
	}
	return request
}

// Stage is run by rank 0 on another rank. It answers each passRequest with a tree stream.
func Stage([]string) error {
	j, release, err := openLocked(holdFile)
	if err != nil {
		return err
	}
	defer release()
	sent, err := results.Load(j.sentFile())
	if err != nil {
		return err
	}
	if _, err := os.Stdout.WriteString("\n"); err != nil {
		return err
	}
	s, requests := newStager(j.work(), sent), bufio.NewReader(os.Stdin)
	for {
		var request passRequest
		err := gob.NewDecoder(requests).Decode(&request)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		if err := s.pass(os.Stdout, request); err != nil {
			return err
		}
	}
}

// stager keeps rank 0's copy of a rank's results up to date.
type stager struct {
	folder string
	sent   results.Record
	seen   map[string]sight
}

// sight is an entry as a pass found it.
type sight struct {
	info fs.FileInfo
	at   time.Time
	// digest is what it held. It is empty if rank 0 may not have that.
	digest results.Digest
	// staged is set if rank 0 may have anything of this name.
	staged bool
}

// writeBack is how long the kernel can leave a page dirty. Until then, more writes
// through a mapping of it change none of the file's times.
const writeBack = time.Minute

// isCurrent reports whether an entry need not be read again.
func (s sight) isCurrent(now fs.FileInfo, last bool) bool {
	if s.digest == "" || !os.SameFile(s.info, now) || s.info.Size() != now.Size() || !changeTime(s.info).Equal(changeTime(now)) {
		return false
	}
	return !last || s.at.Sub(changeTime(now)) > writeBack
}

func newStager(folder string, sent results.Record) *stager {
	return &stager{folder: folder, sent: sent, seen: map[string]sight{}}
}

func (s *stager) pass(to io.Writer, request passRequest) error {
	w, err := tree.NewWriter(to, s.folder)
	if err != nil {
		return err
	}
	before := s.seen
	for _, name := range request.Again {
		before[name] = sight{staged: true}
	}
	for name, seen := range before {
		if request.Last && seen.staged && !request.Held[name] {
			before[name] = sight{staged: true}
		}
	}
	s.seen = map[string]sight{}
	unread := tree.Walk(s.folder, func(name string, info fs.FileInfo) bool {
		s.seen[name] = s.update(w, name, info, before[name], request.Last)
		return true
	})
	w.Skipped = append(w.Skipped, unread...)
	// These come last, so that a pass which is cut short leaves too much and not too little.
	for name := range before {
		if s.isDeleted(name) {
			w.Remove(name)
		}
	}
	return w.Close()
}

// isDeleted is false for what was in a folder that is itself gone, which takes all with it.
func (s *stager) isDeleted(name string) bool {
	if _, present := s.seen[name]; present {
		return false
	}
	parent, present := s.seen[path.Dir(name)]
	hasFolder := path.Dir(name) == "." || present && parent.info.IsDir()
	if !hasFolder {
		return false
	}
	_, err := os.Lstat(filepath.Join(s.folder, name))
	return errors.Is(err, fs.ErrNotExist)
}

func (s *stager) update(w *tree.Writer, name string, info fs.FileInfo, before sight, last bool) sight {
	if before.isCurrent(info, last) {
		return before
	}
	file := filepath.Join(s.folder, name)
	now := sight{info: info, at: time.Now(), staged: before.staged}
	switch {
	case before.digest.Matches(file, info):
		now.digest = before.digest
	case s.sent[name].Matches(file, info):
		now.digest, now.staged = s.sent[name], false
		if before.staged {
			w.Remove(name) // It is as it was sent again.
		}
	default:
		if !last {
			now.digest, _ = results.DigestOf(file, info) // Without one, it is sent again.
		}
		now.staged = true
		if !w.Add(name, "") {
			now.digest = ""
		}
	}
	return now
}

var errNoRoom = errors.New("there is too little room")

// receivePass applies one pass to a rank's staged files. It returns the names to ask
// for again, and all that either side left out.
func receivePass(from io.Reader, staged string, last bool) (again []string, left tree.Problems, err error) {
	r := tree.NewReader(from)
	var root *os.Root
	unusable := os.MkdirAll(staged, 0o755)
	if unusable == nil {
		root, unusable = os.OpenRoot(staged)
	}
	if unusable == nil {
		defer root.Close()
	}
	for {
		entry, err := r.Next()
		if errors.Is(err, io.EOF) {
			return again, append(left, r.Skipped...), nil
		}
		if err != nil {
			return nil, nil, err
		}
		switch {
		case entry.Name == ".":
		case unusable != nil:
			err = unusable
		case !last && entry.Size > helper.Room(staged)/2:
			err = errNoRoom // Rank 0's own program comes first.
		default:
			err = apply(r, root, entry)
		}
		if err != nil {
			again = append(again, entry.Name)
			left.Add(entry.Name, err)
		}
	}
}

func apply(r *tree.Reader, root *os.Root, entry tree.Entry) error {
	if entry.Removed {
		return root.RemoveAll(entry.Name)
	}
	existing, err := root.Lstat(entry.Name)
	wasFolder := err == nil && existing.IsDir()
	if entry.Mode.IsDir() && wasFolder {
		return nil
	}
	if entry.Mode.IsDir() || wasFolder {
		if err := root.RemoveAll(entry.Name); err != nil {
			return err
		}
	}
	if entry.Mode.IsDir() {
		return root.Mkdir(entry.Name, entry.Mode.Perm()|0o700)
	}
	partial, err := r.Save(root)
	if err != nil {
		return err
	}
	return root.Rename(partial, entry.Name)
}
