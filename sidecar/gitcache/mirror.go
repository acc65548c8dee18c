package gitcache

import (
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
)

// Refresh brings up to date the mirrors that pairs of name and address give,
// and those of their submodules. One that fails does not stop the others.
func (c Cache) Refresh(pairs []string) error {
	done := map[string]bool{}
	var err error
	for ; len(pairs) >= 2; pairs = pairs[2:] {
		name, address := pairs[0], pairs[1]
		// A name works without its mirror: the clone then comes from the server.
		err = errors.Join(err, c.refresh(address, "HEAD", done), c.recordName(name, address))
	}
	return err
}

// recordName renames the file into place, since boxes read it at any time.
func (c Cache) recordName(name, address string) error {
	file, partial := c.nameFile(name), filepath.Join(string(c), keys.Hash(name)+".new")
	if err := os.MkdirAll(filepath.Dir(file), 0o755); err != nil {
		return fmt.Errorf("making the folder of names: %w", err)
	}
	if err := os.WriteFile(partial, []byte(address), 0o644); err != nil {
		return fmt.Errorf("writing the address of %s: %w", name, err)
	}
	return os.Rename(partial, file)
}

func (c Cache) refresh(address, commit string, done map[string]bool) error {
	dir := c.mirror(address)
	if done[dir] {
		return nil
	}
	done[dir] = true
	log.Printf("refreshing %s", address)
	if err := update(dir, address); err != nil {
		return fmt.Errorf("%s: %w", address, err)
	}
	found, err := submodules(dir, commit, address)
	for _, s := range found {
		err = errors.Join(err, c.refresh(s.address, s.commit, done))
	}
	return err
}

// update keeps every object in a pack and every ref in packed-refs, so that
// those files alone are the whole mirror.
func update(dir, address string) error {
	_, err := os.Stat(dir)
	if errors.Is(err, os.ErrNotExist) {
		return create(dir, address)
	}
	if err != nil {
		return fmt.Errorf("looking for its mirror: %w", err)
	}
	return gitSteps(dir,
		[]string{"fetch", "--quiet", "--prune", "--", address, "+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*"},
		[]string{"repack", "--quiet", "--geometric=2", "-d"},
		[]string{"pack-refs", "--all"})
}

// create makes a mirror, which appears only once it is whole.
func create(dir, address string) error {
	partial := dir + ".new"
	if err := os.RemoveAll(partial); err != nil {
		return fmt.Errorf("removing an unfinished mirror: %w", err)
	}
	if err := os.MkdirAll(partial, 0o755); err != nil {
		return fmt.Errorf("making the mirror's folder: %w", err)
	}
	_, err := git(partial, "clone", "--quiet", "--bare", "--no-local", "-c", "fetch.unpackLimit=1", "-c", "gc.auto=0", "--", address, ".")
	if err != nil {
		return err
	}
	return os.Rename(partial, dir)
}
