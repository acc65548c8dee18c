package build

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/kubectl-gpu/kubectl-gpu/api/tree"
)

func TestOnlyWhatIsBuiltChangesTheHash(t *testing.T) {
	source := Context{Dir: t.TempDir(), Dockerfile: "Dockerfile", Arch: "amd64"}
	write := func(name, text string) {
		path := filepath.Join(source.Dir, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o644)); err != nil {
			t.Fatal(err)
		}
	}
	hash := func() string {
		keep, err := source.Filter()
		hash, hashErr := source.Hash(keep)
		if err := errors.Join(err, hashErr); err != nil {
			t.Fatal(err)
		}
		// The builder must get the same from what it receives.
		var stream bytes.Buffer
		received := source
		received.Dir = filepath.Join(t.TempDir(), "context")
		err = errors.Join(tree.Pack(&stream, source.Dir, keep), tree.Unpack(&stream, tree.Target{Path: received.Dir}))
		if theirs, hashErr := received.Hash(nil); theirs != hash {
			t.Errorf("the builder would get another hash: %v", errors.Join(err, hashErr))
		}
		return hash
	}
	write(".dockerignore", "\ufeff# data\r\ndata\r\n!data/small\r\n**/*.pyc\r\nDockerfile\r\n")
	for _, name := range []string{"Dockerfile", "data/large", "data/small", "src/a.py"} {
		write(name, "old")
	}
	for _, step := range []struct {
		name, text string
		changes    bool
	}{
		{"src/a.py", "old", false}, {"data/large", "new", false}, {"src/a.pyc", "new", false},
		{"src/a.py", "new", true}, {"data/small", "new", true}, {"Dockerfile", "new", true},
		{"Dockerfile.dockerignore", "src", true}, {"src/a.py", "newer", false}, {"data/large", "newer", true},
	} {
		before := hash()
		if write(step.name, step.text); (hash() != before) != step.changes {
			t.Errorf("writing %s: want a change to be %v", step.name, step.changes)
		}
	}
}
