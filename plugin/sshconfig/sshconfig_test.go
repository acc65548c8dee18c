package sshconfig

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kubectl-gpu/kubectl-gpu/plugin/home"
)

func TestIncludeHarmsNothing(t *testing.T) {
	for before, want := range map[string]string{
		"":                     "Include x\n",
		"Host a\n  User b":     "Include x\nHost a\n  User b",
		"Host a\r\n":           "Include x\r\nHost a\r\n",
		"\ufeffHost a\n":       "\ufeffInclude x\nHost a\n",
		"# mine\nInclude x \n": "# mine\nInclude x \n",
	} {
		target, link := filepath.Join(t.TempDir(), "dotfile"), filepath.Join(t.TempDir(), "config")
		if os.WriteFile(target, []byte(before), 0o640) != nil || os.Symlink(target, link) != nil {
			t.Fatal("cannot make the files")
		}
		for range 2 {
			if _, err := include(link, "Include x"); err != nil {
				t.Fatal(err)
			}
		}
		got, _ := os.ReadFile(target)
		info, _ := os.Stat(target)
		if _, err := os.Readlink(link); string(got) != want || info.Mode().Perm() != 0o640 || err != nil {
			t.Errorf("%q became %q with mode %v; link: %v", before, got, info.Mode(), err)
		}
	}
}

func TestOnlyPlainHostNamesReachTheShell(t *testing.T) {
	dir := home.Dir(filepath.Join(t.TempDir(), "O'Brien & co"))
	config, err := Print(dir, Cluster{})
	if err != nil || os.WriteFile(dir.Path("config"), []byte(config), 0o600) != nil {
		t.Fatal(err)
	}
	for host, want := range map[string]bool{"1.train.gpu": true, "example.com": false, "a'b.gpu": false, `a\b.gpu`: false} {
		// -G prints the settings and connects to nothing. Newer versions refuse odd names by themselves.
		settings, _ := exec.Command("ssh", "-F", dir.Path("config"), "-G", host).Output()
		if got := strings.Contains(string(settings), ProxyCommand); got != want {
			t.Errorf("%s uses the proxy: %v, want %v", host, got, want)
		}
	}
	if _, err := Print(home.Dir(filepath.Join(t.TempDir(), "$(x)")), Cluster{}); err == nil {
		t.Error("a path that the shell would expand was accepted")
	}
}
