package gitfiles

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// project runs a script in a new folder, for a user whose own git configuration ignores .env.
func project(t *testing.T, script string) string {
	t.Helper()
	home, folder := t.TempDir(), t.TempDir()
	t.Setenv("HOME", home)
	t.Setenv("GIT_CONFIG_GLOBAL", filepath.Join(home, "config"))
	t.Setenv("GIT_CONFIG_NOSYSTEM", "1")
	cmd := exec.Command("sh", "-ec", `echo .env > ~/ignore; git config --global core.excludesFile ~/ignore
git config --global user.name a; git config --global user.email a@example.com; git config --global protocol.file.allow always
`+script)
	cmd.Dir = folder
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	return folder
}

func TestList(t *testing.T) {
	const files = `printf '*.bin\n/data/\n' > .gitignore; mkdir data src out; touch .env a.bin data/x data/y.bin src/main src/.env; `
	for name, test := range map[string]struct{ script, folder, want string }{
		"no repository":                        {files, ".", ".gitignore out src src/main"},
		"a tracked file that would be ignored": {files + "git init -q; git add -f a.bin src", ".", ".gitignore a.bin out src/.env src/main"},
		"below the top":                        {files + "git init -q; touch src/b.bin", "src", "main"},
		"an ignored folder, by name":           {files + "git init -q; touch data/.env", "data", "x"},
		"the repository's own excludes":        {"git init -q; echo b > .git/info/exclude; touch a b", ".", "a"},
		"odd names":                            {`git init -q; touch "$(printf 'a\377')" '"b"'`, ".", "\"b\" a\xff"},
		"a submodule, and a repository that is none": {
			`git init -q ~/lib; (cd ~/lib; echo built > .gitignore; git add .; git commit -qm a)
git init -q; git submodule -q add ~/lib lib; touch lib/built lib/new; git init -q inner; touch inner/a inner/.env inner/k.pem
echo '*.pem' > .git/info/exclude`,
			".", ".gitmodules inner inner/a lib lib/.gitignore lib/new",
		},
	} {
		t.Run(name, func(t *testing.T) {
			names, err := List(t.Context(), filepath.Join(project(t, test.script), test.folder))
			if got := strings.Join(names, " "); got != test.want || err != nil {
				t.Errorf("got %q and %v, want %q", got, err, test.want)
			}
		})
	}
}

func TestARepositoryThatGitWillNotReadIsNotTakenForAPlainFolder(t *testing.T) {
	_, err := List(t.Context(), project(t, "git init -q; echo broken > .git/index; touch a"))
	if err == nil || !strings.Contains(err.Error(), "index") {
		t.Errorf("got %v", err)
	}
}

func TestLinksOut(t *testing.T) {
	folder := project(t, `mkdir src; touch src/a .env; ln -s src in; ln -s future later
ln -s /data absolute; ln -s ../.. src/up; ln -s .env secret; ln -s a src/b`)
	names, err := List(t.Context(), folder)
	want := []Link{{"absolute", "/data"}, {"secret", ".env"}, {"src/up", "../.."}}
	if diff := cmp.Diff(want, LinksOut(folder, names)); diff != "" || err != nil {
		t.Error(diff, err)
	}
}
