package sshconfig

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/kubectl-gpu/kubectl-gpu/plugin/home"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// machine is a user's home. In the texts that it is given, OURS stands for the path of the plugin's ssh_config.
type machine struct {
	t      *testing.T
	home   string
	dir    home.Dir
	config string
}

func newMachine(t *testing.T) machine {
	userHome := t.TempDir()
	t.Setenv("HOME", userHome)
	check(t, os.Mkdir(filepath.Join(userHome, ".ssh"), 0o700))
	return machine{t, userHome, home.Dir(filepath.Join(userHome, ".kube", "gpu")), UserConfig(userHome)}
}

func (m machine) expand(text string) string {
	return strings.ReplaceAll(text, "OURS", m.dir.Path(configFile))
}

func (m machine) write(path, text string, mode os.FileMode) {
	m.t.Helper()
	check(m.t, os.WriteFile(path, []byte(m.expand(text)), mode))
}

func (m machine) expectConfig(want string) {
	m.t.Helper()
	got, err := os.ReadFile(m.config)
	check(m.t, err)
	if string(got) != m.expand(want) {
		m.t.Errorf("the config is %q, want %q", got, m.expand(want))
	}
}

func (m machine) expectInstall(wantChange bool) {
	m.t.Helper()
	changed, err := Install(m.dir, Cluster{}, m.home)
	check(m.t, err)
	if changed != wantChange || !IsInstalled(m.dir) {
		m.t.Errorf("changed: %v, installed: %v", changed, IsInstalled(m.dir))
	}
}

func (m machine) expectRefusal(reason string) {
	m.t.Helper()
	_, err := Install(m.dir, Cluster{}, m.home)
	for _, want := range []string{reason, "left alone", m.expand(`Include "OURS"`)} {
		if err == nil || !strings.Contains(err.Error(), want) {
			m.t.Errorf("got %v, want an error with %q", err, want)
		}
	}
	if IsInstalled(m.dir) {
		m.t.Error("it counts as installed")
	}
}

func TestIncludeHarmsNothing(t *testing.T) {
	for before, want := range map[string]string{
		"":                         "Include \"OURS\"\n",
		"Host a\n  User b":         "Include \"OURS\"\nHost a\n  User b",
		"Host a\r\n":               "Include \"OURS\"\r\nHost a\r\n",
		"\ufeffHost a\n":           "\ufeffInclude \"OURS\"\nHost a\n",
		"# Include OURS\n":         "Include \"OURS\"\n# Include OURS\n",
		"Include other # OURS\n":   "Include \"OURS\"\nInclude other # OURS\n",
		"Include OURS.old config*": "Include \"OURS\"\nInclude OURS.old config*",
	} {
		m := newMachine(t)
		target := filepath.Join(m.home, "dotfile")
		m.write(target, before, 0o640)
		check(t, os.Symlink(target, m.config))
		m.expectInstall(true)
		m.expectInstall(false)
		m.expectConfig(want)
		_, err := os.Readlink(m.config)
		check(t, err)
	}
}

func TestOurIncludeIsKnownHoweverItIsWritten(t *testing.T) {
	for _, config := range []string{
		"include OURS", "\tINCLUDE  \"OURS\" \r\n", "Include=OURS", "Include = 'OURS' # boxes", "Include other OURS", `"Include" OURS`,
		"Include ~/.kube/gpu/ssh_config", "Include ../.kube/gpu/ssh_config", "Include ~/.kube/*/ssh_config", `Include ~/.ssh/my\ hosts`,
		"HostKeyAlias a\nInclude OURS\nHost b\nInclude OURS",
	} {
		m := newMachine(t)
		m.write(filepath.Join(m.home, ".ssh", "my hosts"), "Include OURS", 0o600)
		m.write(m.config, config, 0o400)
		m.expectInstall(false)
		m.expectConfig(config)

		// ssh must agree. It takes ~ from the account, so that is spelled out. -G connects to nothing.
		if strings.Contains(config, "../") {
			continue
		}
		spelledOut := filepath.Join(m.home, "spelled-out")
		m.write(spelledOut, strings.ReplaceAll(config, "~", m.home), 0o600)
		settings, err := exec.Command("ssh", "-F", spelledOut, "-G", "train.gpu").CombinedOutput()
		if !strings.Contains(string(settings), ProxyCommand) {
			t.Errorf("with %q, ssh does not use the proxy: %v: %.200s", config, err, settings)
		}
	}
}

func TestAnIncludeInsideABlockIsNoSuccess(t *testing.T) {
	for _, config := range []string{"Host work\n  User me\nInclude \"OURS\"\n", "match=user me\n\n include ~/.kube/gpu/ssh_config"} {
		m := newMachine(t)
		m.write(m.config, config, 0o600)
		m.expectRefusal("line 3 is inside the Host or Match block that starts on line 1")
		m.expectConfig(config)
	}
}

func TestAReadOnlyConfigIsLeftAlone(t *testing.T) {
	m := newMachine(t)
	m.write(m.config, "Host work\n", 0o444)
	m.expectRefusal("is read-only")
	m.expectConfig("Host work\n")
}

func TestADanglingLinkIsLeftAlone(t *testing.T) {
	m := newMachine(t)
	check(t, os.Symlink("unmounted", m.config))
	m.expectRefusal(`is a link to "unmounted"`)
	if _, err := os.Stat(m.config); err == nil {
		t.Error("the link was replaced, or its target was made")
	}
}

// Whatever a config holds, the line that we add is read back as it was meant, and moves the others down by one.
func FuzzParseIncludes(f *testing.F) {
	for _, seed := range []string{"Host a\n Include 'b c' d\\ e # f", "\ufeffinclude=\"a\r\n", `Include a\`, "Match\n=\n\"Include\" \"\""} {
		f.Add(seed, "/O'Brien & co/#1")
	}
	f.Fuzz(func(t *testing.T, config, path string) {
		if path == "" || strings.ContainsAny(path, "\"\\\n") || strings.HasPrefix(config, byteOrderMark+byteOrderMark) {
			t.Skip()
		}
		before, after := parseIncludes(config), parseIncludes(prepend(`Include "`+path+`"`, config))
		if len(after) != len(before)+1 || after[0].block != 0 || !slices.Equal(after[0].patterns, []string{path}) {
			t.Fatalf("%+v became %+v", before, after)
		}
		for i, line := range before {
			moved := after[i+1]
			if moved.number != line.number+1 || (moved.block == 0) != (line.block == 0) || !slices.Equal(moved.patterns, line.patterns) {
				t.Errorf("%+v became %+v", line, moved)
			}
		}
	})
}
