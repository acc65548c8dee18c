// Package gitfiles asks git which of a folder's files are to be sent.
package gitfiles

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kubectl-gpu/kubectl-gpu/api/tree"
)

// List returns the slash-separated names of what git tracks in a folder and its submodules, and of all
// else that it does not ignore. A folder that is in no repository is taken for a new one.
func List(ctx context.Context, folder string) ([]string, error) {
	folder, err := filepath.Abs(folder)
	if err != nil {
		return nil, err
	}
	folder, err = filepath.EvalSymlinks(folder)
	if err != nil {
		return nil, err
	}
	names, err := listAny(ctx, folder)
	if err != nil {
		return nil, err
	}
	slices.Sort(names)
	// A file in a conflict is listed once for each side.
	return slices.DeleteFunc(slices.Compact(names), tree.IsPartial), nil
}

func listAny(ctx context.Context, folder string) ([]string, error) {
	if !isInRepository(folder) {
		return listAsNew(ctx, folder, nil)
	}
	names, err := list(ctx, folder, nil, nil)
	if err != nil || len(names) > 0 {
		return names, err
	}
	// A folder that is ignored as a whole was still asked for by name.
	if _, notIgnored := git(ctx, folder, "check-ignore", "--quiet", "."); notIgnored == nil {
		return listAsNew(ctx, folder, rulesAbove(folder))
	}
	return nil, nil
}

// rulesAbove returns flags for the ignore files that hold in a folder's parent. Where git itself
// would not look inside the folder, they still say what its owner means to keep out, such as .env.
func rulesAbove(folder string) []string {
	parent := filepath.Dir(folder)
	files := []string{filepath.Join(parent, ".git", "info", "exclude"), filepath.Join(parent, ".gitignore")}
	var flags []string
	if parent != folder && !hasRepository(parent) && isInRepository(parent) {
		flags = rulesAbove(parent)
	}
	for _, file := range files {
		if _, err := os.Stat(file); err == nil {
			flags = append(flags, "--exclude-from="+file)
		}
	}
	return flags
}

// isInRepository does not ask git, which gives the same answer for a repository that it will not read.
func isInRepository(folder string) bool {
	if hasRepository(folder) {
		return true
	}
	parent := filepath.Dir(folder)
	return parent != folder && isInRepository(parent)
}

func hasRepository(folder string) bool {
	_, err := os.Lstat(filepath.Join(folder, ".git"))
	return err == nil
}

func listAsNew(ctx context.Context, folder string, rules []string) ([]string, error) {
	repository, err := os.MkdirTemp("", "kubectl-gpu-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(repository)
	if _, err := git(ctx, repository, "init", "--bare", "--quiet"); err != nil {
		return nil, err
	}
	return list(ctx, folder, []string{"--git-dir=" + repository, "--work-tree=" + folder}, rules)
}

func list(ctx context.Context, folder string, location, rules []string) ([]string, error) {
	untracked := slices.Concat(location, []string{"ls-files", "-z", "--others", "--exclude-standard"}, rules)
	files, err := git(ctx, folder, append(slices.Clone(untracked), "--cached")...)
	if err != nil {
		return nil, err
	}
	// Only this lists an empty folder, which a job may expect to write in.
	folders, err := git(ctx, folder, append(untracked, "--directory")...)
	if err != nil {
		return nil, err
	}
	var names []string
	for _, name := range folders {
		if strings.HasSuffix(name, "/") && name != "./" {
			names = append(names, path.Clean(name))
		}
	}
	for _, name := range files {
		inner, err := listInner(ctx, folder, name)
		if err != nil {
			return nil, err
		}
		names = append(names, inner...)
	}
	return names, nil
}

// listInner returns a name that git listed and, if it is a repository of its own, all that is to be sent of that.
func listInner(ctx context.Context, folder, listed string) ([]string, error) {
	name := path.Clean(listed)
	names := []string{name}
	inner := filepath.Join(folder, name)
	info, err := os.Lstat(inner)
	if err != nil || !info.IsDir() || name == "." || !hasRepository(inner) {
		return names, nil //nolint:nilerr // What is wrong with it is said when it is sent.
	}
	var rules []string
	if isSubmodule := !strings.HasSuffix(listed, "/"); !isSubmodule {
		rules = rulesAbove(inner)
	}
	below, err := list(ctx, inner, nil, rules)
	for _, own := range below {
		names = append(names, path.Join(name, own))
	}
	return names, err
}

// git returns the names that a command prints.
func git(ctx context.Context, folder string, args ...string) ([]string, error) {
	cmd := exec.CommandContext(ctx, "git", args...)
	cmd.Dir = folder
	// In a git hook these name the hook's repository, whatever the folder.
	cmd.Env = slices.DeleteFunc(cmd.Environ(), func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		return name == "GIT_DIR" || name == "GIT_WORK_TREE" || name == "GIT_INDEX_FILE"
	})
	var complaint bytes.Buffer
	cmd.Stderr = &complaint
	output, err := cmd.Output()
	if errors.Is(err, exec.ErrNotFound) {
		return nil, errors.New("--sync asks git which files to send, and git is not installed")
	}
	// git only warns of a folder or an ignore file that it cannot read, and its list is then wrong.
	if err != nil || strings.Contains(complaint.String(), "could not open directory") || strings.Contains(complaint.String(), "unable to access") {
		return nil, fmt.Errorf("git cannot list the files of %s: %s", folder, strings.TrimSpace(complaint.String()))
	}
	return strings.FieldsFunc(string(output), func(c rune) bool { return c == 0 }), nil
}

// Link is a symbolic link.
type Link struct{ Name, Target string }

// LinksOut returns the links among a folder's names that lead to something which is not sent with them.
func LinksOut(folder string, names []string) []Link {
	sent := map[string]bool{".": true}
	for _, name := range names {
		for ; !sent[name]; name = path.Dir(name) {
			sent[name] = true
		}
	}
	var links []Link
	for _, name := range names {
		target, err := os.Readlink(filepath.Join(folder, name))
		if err != nil {
			continue // It is no link.
		}
		leadsTo := path.Join(path.Dir(name), filepath.ToSlash(target))
		_, missing := os.Stat(filepath.Join(folder, name))
		// One that leads to nothing yet is most likely for the job to fill.
		isLeftBehind := !sent[leadsTo] && !errors.Is(missing, fs.ErrNotExist)
		if filepath.IsAbs(target) || !filepath.IsLocal(leadsTo) || isLeftBehind {
			links = append(links, Link{name, target})
		}
	}
	return links
}
