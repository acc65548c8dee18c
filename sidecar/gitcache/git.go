// Package gitcache keeps mirrors of repositories, and clones from them. A clone
// copies a mirror's pack files as they are, which skips the work that makes
// cloning slow, and then fetches what is new. It keeps no tie to the cache.
package gitcache

import (
	"bytes"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
)

// Cache is the folder that holds the mirrors.
type Cache string

// Mounted is the cache as a box sees it.
const Mounted Cache = keys.GitCacheDir

// git runs git in a folder, and returns its output. Its complaint is the error.
func git(dir string, args ...string) (string, error) {
	cmd := exec.Command("git", append([]string{"-C", dir, "-c", "checkout.workers=0", "-c", "advice.detachedHead=false"}, args...)...)
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("git %s: %s", args[0], strings.TrimSpace(stderr.String()+" ("+err.Error()+")"))
	}
	return strings.TrimSpace(string(output)), nil
}

func gitSteps(dir string, steps ...[]string) error {
	for _, step := range steps {
		if _, err := git(dir, step...); err != nil {
			return err
		}
	}
	return nil
}

var scpForm = regexp.MustCompile(`^(?:[^/@]+@)?([^/:]+):([^/].*)$`)

// identity is the same for every way of writing one repository's address.
func identity(address string) string {
	if parsed, err := url.Parse(address); err == nil && parsed.Host != "" {
		address = parsed.Host + parsed.Path
	} else if m := scpForm.FindStringSubmatch(address); m != nil {
		address = m[1] + "/" + m[2]
	}
	return strings.ToLower(strings.TrimSuffix(strings.TrimRight(address, "/"), ".git"))
}

// FolderName is where git would clone a repository.
func FolderName(address string) string {
	name := path.Base(strings.TrimRight(address, "/"))
	return strings.TrimSuffix(name[strings.LastIndex(name, ":")+1:], ".git")
}

func (c Cache) mirror(address string) string {
	return filepath.Join(string(c), "mirrors", keys.Hash(identity(address))+".git")
}

func (c Cache) nameFile(name string) string {
	return filepath.Join(string(c), "names", url.PathEscape(strings.ToLower(name)))
}

// resolve returns the address that a mirror's name stands for, or source itself.
func (c Cache) resolve(source string) (string, error) {
	if strings.ContainsAny(source, "/:") {
		return source, nil
	}
	address, err := os.ReadFile(c.nameFile(source))
	if err == nil {
		return string(address), nil
	}
	names := "none"
	if entries, _ := os.ReadDir(filepath.Join(string(c), "names")); len(entries) > 0 {
		names = entries[0].Name()
		for _, entry := range entries[1:] {
			names += ", " + entry.Name()
		}
	}
	return "", fmt.Errorf("%q is neither a URL nor a mirror; the mirrors are: %s", source, names)
}

// submodule is an entry of .gitmodules that a commit really has.
type submodule struct{ path, address, commit string }

// submodules returns those of a commit, with relative addresses made whole.
func submodules(dir, commit, parent string) ([]submodule, error) {
	config, err := git(dir, "config", "--blob", commit+":.gitmodules", "--null", "--list")
	if err != nil {
		return nil, nil //nolint:nilerr // There is no such file.
	}
	values := map[string]string{}
	var names []string
	for entry := range strings.SplitSeq(config, "\x00") {
		key, value, _ := strings.Cut(entry, "\n")
		if values[key] = value; strings.HasSuffix(key, ".path") {
			names = append(names, strings.TrimSuffix(key, ".path"))
		}
	}
	var found []submodule
	for _, name := range names {
		s := submodule{path: values[name+".path"], address: relativeTo(parent, values[name+".url"])}
		if !filepath.IsLocal(s.path) || values[name+".update"] == "none" {
			continue
		}
		entry, err := git(dir, "ls-tree", commit, "--", s.path)
		if err != nil {
			return nil, err
		}
		// As git does, a repository from the network may not name one on this machine.
		if isRemote(parent) && !isRemote(s.address) {
			return nil, fmt.Errorf("the submodule %s has the address %q, which is not on a server", s.path, s.address)
		}
		if fields := strings.Fields(entry); len(fields) > 3 && fields[1] == "commit" {
			s.commit = fields[2]
			found = append(found, s)
		}
	}
	return found, nil
}

var remoteForm = regexp.MustCompile(`^(?:(?:https?|ssh|git)://|(?:\w[^/@:]*@)?\w[^/:]*:[^:/])`)

func isRemote(address string) bool { return remoteForm.MatchString(address) }

func relativeTo(parent, address string) string {
	if !strings.HasPrefix(address, "./") && !strings.HasPrefix(address, "../") {
		return address
	}
	if parsed, err := url.Parse(parent); err == nil && parsed.Host != "" {
		return parsed.JoinPath(address).String()
	}
	return path.Join(parent, address)
}
