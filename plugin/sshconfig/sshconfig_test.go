package sshconfig

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kubectl-gpu/kubectl-gpu/plugin/home"
)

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
