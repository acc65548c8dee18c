package sshconfig

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"strings"

	"github.com/kubectl-gpu/kubectl-gpu/plugin/home"
)

// UserConfig returns the path of the user's own ssh_config.
func UserConfig(userHome string) string { return filepath.Join(userHome, ".ssh", "config") }

// include has the user's ssh_config include ours, and reports whether it changed the file.
func include(dir home.Dir, userHome string) (bool, error) {
	path := UserConfig(userHome)
	line := fmt.Sprintf(`Include "%s"`, filepath.ToSlash(dir.Path(configFile)))
	byHand := func(err error) error {
		return fmt.Errorf("%w, so it was left alone. Add this line to the top of your ssh config yourself:\n  %s", err, line)
	}
	content, err := home.ReadUserFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return false, byHand(err)
	}
	found := findInclude(dir, userHome, string(content))
	if found != nil && found.block != 0 {
		return false, fmt.Errorf("%s was left alone: its Include on line %d is inside the Host or Match block that starts on line %d. "+
			"Move it to the top of the file, where it applies to every host:\n  %s", path, found.number, found.block, line)
	}
	if found != nil {
		return false, nil
	}
	if err := dir.Edit(path, []byte(prepend(line, string(content)))); err != nil {
		return false, byHand(err)
	}
	return true, nil
}

// prepend puts a line at the top, where it is outside every block, and keeps the rest byte for byte.
func prepend(line, config string) string {
	ending := "\n"
	if strings.Contains(config, "\r\n") {
		ending = "\r\n"
	}
	if rest, marked := strings.CutPrefix(config, byteOrderMark); marked {
		return byteOrderMark + line + ending + rest
	}
	return line + ending + config
}

// findInclude returns the first line of the user's config that brings ours in, or nil.
func findInclude(dir home.Dir, userHome, config string) *includeLine {
	ours, err := os.Stat(dir.Path(configFile))
	if err != nil {
		return nil
	}
	search := includeSearch{ours: ours, userHome: userHome, visited: map[string]bool{UserConfig(userHome): true}}
	for _, line := range parseIncludes(config) {
		if search.reaches(line) {
			return &line
		}
	}
	return nil
}

// includeSearch looks for our file by identity, so that any way of naming it counts.
type includeSearch struct {
	ours     fs.FileInfo
	userHome string
	visited  map[string]bool
}

func (s includeSearch) reaches(line includeLine) bool {
	for _, pattern := range line.patterns {
		paths, _ := filepath.Glob(s.absolute(pattern)) // A bad pattern matches nothing.
		for _, path := range paths {
			if s.isOrIncludesOurs(path) {
				return true
			}
		}
	}
	return false
}

func (s includeSearch) isOrIncludesOurs(path string) bool {
	if s.visited[path] {
		return false
	}
	s.visited[path] = true
	info, err := os.Stat(path)
	if err != nil {
		return false
	}
	if os.SameFile(info, s.ours) {
		return true
	}
	content, _ := home.ReadUserFile(path) // What cannot be read includes nothing.
	for _, line := range parseIncludes(string(content)) {
		if line.block == 0 && s.reaches(line) {
			return true
		}
	}
	return false
}

// absolute expands ~ and ~NAME, and takes a relative path to be in ~/.ssh.
func (s includeSearch) absolute(pattern string) string {
	if filepath.IsAbs(pattern) {
		return pattern
	}
	first, rest, _ := strings.Cut(filepath.ToSlash(pattern), "/")
	name, hasTilde := strings.CutPrefix(first, "~")
	if !hasTilde {
		return filepath.Join(s.userHome, ".ssh", pattern)
	}
	if name == "" {
		return filepath.Join(s.userHome, rest)
	}
	account, err := user.Lookup(name)
	if err != nil {
		return ""
	}
	return filepath.Join(account.HomeDir, rest)
}
