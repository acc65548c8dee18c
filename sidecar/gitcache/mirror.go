package gitcache

import (
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
)

// Refresh brings up to date the mirrors that pairs of name and address give,
// and those of their submodules. One that fails does not stop the others.
func (c Cache) Refresh(pairs []string) error {
	done := map[string]bool{}
	var err error
	for ; len(pairs) >= 2; pairs = pairs[2:] {
		name := c.nameFile(pairs[0])
		err = errors.Join(err, c.refresh(pairs[1], "HEAD", done), os.MkdirAll(filepath.Dir(name), 0o755), os.WriteFile(name, []byte(pairs[1]), 0o644))
	}
	return err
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
	if _, err := os.Stat(dir); err != nil {
		partial := dir + ".new"
		if err := errors.Join(os.RemoveAll(partial), os.MkdirAll(partial, 0o755)); err != nil {
			return err
		}
		if _, err := git(partial, "clone", "--quiet", "--bare", "--no-local", "-c", "fetch.unpackLimit=1", "-c", "gc.auto=0", "--", address, "."); err != nil {
			return err
		}
		return os.Rename(partial, dir)
	}
	return gitSteps(dir,
		[]string{"fetch", "--quiet", "--prune", "--", address, "+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*"},
		[]string{"repack", "--quiet", "--geometric=2", "-d"},
		[]string{"pack-refs", "--all"})
}
