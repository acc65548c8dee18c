package dotfiles

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// earlierVersions is how many are kept of each dotfile, besides the current one.
const earlierVersions = 10

// Version is one saved edit of a dotfile.
type Version struct {
	// ID is a hash of the content, so it means the same in every box, at any time.
	ID     string
	Edited time.Time
	// Origin is the box in which the edit was made.
	Origin string
	// Current is set on the version that a new home gets.
	Current bool

	path   string
	stored time.Time
}

// history is the folder of one dotfile's versions. Each is a file named
// TIME_ID_ORIGIN, which is never changed once it is there.
type history string

const timeLayout = "20060102T150405.000000000Z"

// versionName admits no character that could drive a terminal.
var versionName = regexp.MustCompile(`^([0-9TZ.]+)_([0-9a-f]{12})_([a-z0-9.-]+)$`)

func parseVersion(name string) (v Version, ok bool) {
	parts := versionName.FindStringSubmatch(name)
	if parts == nil {
		return v, false
	}
	edited, err := time.Parse(timeLayout, parts[1])
	return Version{ID: parts[2], Edited: edited, Origin: parts[3]}, err == nil
}

func (v Version) fileName() string {
	return v.Edited.UTC().Format(timeLayout) + "_" + v.ID + "_" + v.Origin
}

func (h history) add(f *file, edited time.Time, origin string) error {
	name := Version{ID: f.id, Edited: edited, Origin: origin}.fileName()
	if _, ok := parseVersion(name); !ok {
		return fmt.Errorf("%q cannot name a version", name)
	}
	if err := os.MkdirAll(string(h), 0o755); err != nil {
		return err
	}
	return writeWhole(filepath.Join(string(h), name), f.data, f.mode)
}

// list returns the newest edit first, in an order on which all boxes agree.
func (h history) list() ([]Version, error) {
	entries, err := os.ReadDir(string(h))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var versions []Version
	for _, entry := range slices.Backward(entries) {
		v, ok := parseVersion(entry.Name())
		if !ok {
			continue
		}
		info, err := entry.Info()
		if errors.Is(err, fs.ErrNotExist) {
			continue // Another box has just pruned it.
		}
		if err != nil {
			return nil, err
		}
		v.path, v.stored = filepath.Join(string(h), entry.Name()), info.ModTime()
		versions = append(versions, v)
	}
	return versions, nil
}

// prune removes the versions that are no longer kept.
func (h history) prune() error {
	versions, err := h.list()
	if err != nil {
		return err
	}
	for _, v := range surplus(versions) {
		if err := os.Remove(v.path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	h.removeStalePartials()
	return nil
}

// surplus returns the versions that can go, of those that list gave. What stays is the
// newest edit, the contents that were stored last, and the last edit of each recent
// box, so that an afternoon's tinkering in one box cannot push out all that came before.
func surplus(versions []Version) []Version {
	if len(versions) == 0 {
		return nil
	}
	// An old edit that arrives late is kept for as long as any other.
	byArrival := slices.Clone(versions)
	slices.SortStableFunc(byArrival, func(a, b Version) int { return b.stored.Compare(a.stored) })
	ids, origins := map[string]bool{versions[0].ID: true}, map[string]bool{versions[0].Origin: true}
	for _, v := range byArrival {
		if len(ids) <= earlierVersions {
			ids[v.ID] = true
		}
		if len(origins) <= earlierVersions {
			origins[v.Origin] = true
		}
	}
	var unwanted []Version
	for _, v := range versions {
		if !ids[v.ID] && !origins[v.Origin] {
			unwanted = append(unwanted, v)
		}
		// Only the newest of each content, and of each box, is wanted.
		delete(ids, v.ID)
		delete(origins, v.Origin)
	}
	return unwanted
}

// removeStalePartials clears up after boxes that were killed as they saved. What it cannot remove does no harm.
func (h history) removeStalePartials() {
	entries, _ := os.ReadDir(string(h))
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), partialPrefix) {
			continue
		}
		var stat unix.Stat_t
		path := filepath.Join(string(h), entry.Name())
		if err := unix.Lstat(path, &stat); err == nil && time.Since(time.Unix(stat.Ctim.Unix())) > 24*time.Hour {
			_ = os.Remove(path)
		}
	}
}
