package helper

import (
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/kubectl-gpu/kubectl-gpu/sidecar/dotfiles"
)

func TestTheDotfilesCommand(t *testing.T) {
	home := dotfiles.Home{Dir: t.TempDir(), Store: dotfiles.Store(t.TempDir()), Record: filepath.Join(t.TempDir(), "record"), Origin: "box.1"}
	if err := home.Open(); err != nil {
		t.Fatal(err)
	}
	vimrc := filepath.Join(home.Dir, ".vimrc")
	for _, step := range []struct {
		edit, args, want string
	}{
		{"", "", `^No dotfiles are saved yet`},
		{"one", "", `\n\.vimrc +7692c3ad3540 .* box\.1 +this home, new homes\n`},
		{"two", "list", `\n\.vimrc +3fc4ccfe7458 .* new homes\n\.vimrc +7692c3ad3540 .* -\n`},
		{"", "restore " + vimrc, `^Restored version 7692c3ad3540 of \.vimrc\.\nTo undo that: gpu dotfiles restore \.vimrc 3fc4ccfe7458\n$`},
		{"", "restore .vimrc 3fc4ccfe7458", `^Restored version 3fc4ccfe7458`},
		{"", "restore .vimrc \x1b[2J", `^error: .* no version "\\x1b\[2J"`},
		{"", "restore ../.vimrc", `^error: .* is not a dotfile that is saved`},
		{"", "restore .zshrc", `^error: .* no other version`},
		{"", "restore", `^error: usage: `},
	} {
		if step.edit != "" {
			if err := os.WriteFile(vimrc, []byte(step.edit), 0o644); err != nil {
				t.Fatal(err)
			}
		}
		var out strings.Builder
		if err := dotfilesCommand(home, strings.Fields(step.args), &out, &out); err != nil {
			out.WriteString("error: " + err.Error())
		}
		if !regexp.MustCompile(step.want).MatchString(out.String()) {
			t.Errorf("gpu dotfiles %q printed %q, want %s", step.args, out.String(), step.want)
		}
	}
	home.Store += "/absent"
	if err := dotfilesCommand(home, nil, os.Stdout, os.Stderr); err == nil || errors.Is(err, ErrUsage) {
		t.Errorf("with no shared storage: %v", err)
	}
}
