package gitcache

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"

	"golang.org/x/sync/errgroup"
)

// ErrExists means that the target was there already, and has been left alone.
var ErrExists = errors.New("exists already, and was left as it is")

// parallelSubmodules is bounded to be fair to the server.
const parallelSubmodules = 8

// Clone makes target an ordinary, up-to-date clone of a mirror's name or a URL,
// with its submodules. The target appears only once it is whole.
func (c Cache) Clone(source, ref, target string) error {
	if _, err := exec.LookPath("git"); err != nil {
		return errors.New("the image has no git")
	}
	address, err := c.resolve(source)
	if err != nil {
		return err
	}
	target, err = vacantTarget(target)
	if err != nil {
		return err
	}
	stage, err := newStage(target)
	if err != nil {
		return fmt.Errorf("making a folder beside %s: %w", target, err)
	}
	defer stage.remove()
	if err := c.clone(address, ref, stage.checkout(), true); err != nil {
		return err
	}
	return stage.moveTo(target)
}

func (c Cache) clone(address, ref, dir string, isTop bool) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	if err := gitSteps(dir, []string{"init", "--quiet"}, []string{"remote", "add", "--", "origin", address}); err != nil {
		return err
	}
	c.seed(address, filepath.Join(dir, ".git"))
	// A submodule is pinned, so if the mirror has its commit the server has nothing to add.
	if isTop || !has(dir, ref) {
		if _, err := git(dir, "fetch", "--quiet", "--prune", "--no-auto-gc", "origin"); err != nil {
			return err
		}
	}
	if err := checkOut(dir, ref); err != nil {
		return err
	}
	found, err := submodules(dir, "HEAD", address)
	if err != nil || len(found) == 0 {
		return err
	}
	var clones errgroup.Group
	clones.SetLimit(parallelSubmodules)
	for _, s := range found {
		clones.Go(func() error { return c.clone(s.address, s.commit, filepath.Join(dir, s.path), false) })
	}
	if err := clones.Wait(); err != nil {
		return err
	}
	return gitSteps(dir, []string{"submodule", "--quiet", "init"}, []string{"submodule", "--quiet", "absorbgitdirs"})
}

// seed copies a mirror's packs and refs into a new repository. If there is no
// mirror, or a refresh moves a pack away, the fetch that follows brings it all.
func (c Cache) seed(address, gitDir string) {
	mirror := c.mirror(address)
	// Refs are read first, so that the packs hold at least all that they name.
	refs, err := os.ReadFile(filepath.Join(mirror, "packed-refs"))
	packs, _ := filepath.Glob(filepath.Join(mirror, "objects", "pack", "pack-*.idx"))
	for _, index := range packs {
		for _, file := range []string{strings.TrimSuffix(index, ".idx") + ".pack", index} {
			if err == nil {
				err = copyFile(file, filepath.Join(gitDir, "objects", "pack", filepath.Base(file)))
			}
		}
	}
	if err == nil && len(packs) > 0 {
		// The names stay in order, since refs/remotes sorts before refs/tags too.
		_ = os.WriteFile(filepath.Join(gitDir, "packed-refs"), []byte(strings.ReplaceAll(string(refs), " refs/heads/", " refs/remotes/origin/")), 0o644)
	}
}

func copyFile(from, to string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	target, err := os.OpenFile(to, os.O_CREATE|os.O_WRONLY|os.O_EXCL, 0o444)
	if err != nil {
		return err
	}
	_, err = io.Copy(target, source)
	if err = errors.Join(err, target.Close()); err != nil {
		_ = os.Remove(to) // Half a pack is worse than none.
	}
	return err
}

func has(dir, revision string) bool {
	_, err := git(dir, "rev-parse", "--quiet", "--verify", "--end-of-options", revision+"^{commit}")
	return err == nil
}

var (
	pullRequest = regexp.MustCompile(`^(?i:pr)/(\d+)$`)
	commitID    = regexp.MustCompile(`^[0-9a-fA-F]{7,64}$`)
)

func checkOut(dir, ref string) error {
	if ref == "" {
		if _, err := git(dir, "remote", "set-head", "origin", "--auto"); err != nil {
			return err
		}
		head, err := git(dir, "symbolic-ref", "refs/remotes/origin/HEAD")
		if err != nil {
			return err
		}
		ref = strings.TrimPrefix(head, "refs/remotes/origin/")
	}
	fetched := func(name string) bool {
		_, err := git(dir, "fetch", "--quiet", "origin", name)
		return err == nil
	}
	var how []string
	switch pr := pullRequest.FindStringSubmatch(ref); {
	case pr != nil && fetched("refs/pull/"+pr[1]+"/head"):
		how = []string{"-B", "pr/" + pr[1], "FETCH_HEAD"}
	case has(dir, "refs/remotes/origin/"+ref):
		how = []string{"-B", ref, "--track", "refs/remotes/origin/" + ref}
	case has(dir, "refs/tags/"+ref):
		how = []string{"--detach", "refs/tags/" + ref}
	case commitID.MatchString(ref) && (has(dir, ref) || fetched(ref)):
		how = []string{"--detach", ref}
	default:
		return fmt.Errorf("the repository has no branch, tag, commit or pull request %q", ref)
	}
	_, err := git(dir, append([]string{"checkout", "--quiet"}, how...)...)
	return err
}
