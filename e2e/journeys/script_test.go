package journeys

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	. "github.com/kubectl-gpu/kubectl-gpu/e2e/harness"
)

// TestScripts runs each file in testdata in a namespace of its own. Beside
// testscript's own commands there are "gpu ARGS", "status N ARGS" for a gpu
// command that must exit with N, and "until TEXT ARGS" to repeat one.
func TestScripts(t *testing.T) {
	t.Parallel()
	files, err := filepath.Glob("testdata/*.txtar")
	Check(t, err)
	for _, file := range files {
		t.Run(filepath.Base(file), func(t *testing.T) {
			t.Parallel()
			u := world.Namespace(t)
			gpu := func(ts *testscript.TestScript, args []string) (status int) {
				err := ts.Exec(u.Tool("kubectl"), u.GPU("", args...).Args[1:]...)
				if exit := new(exec.ExitError); errors.As(err, &exit) {
					return exit.ExitCode()
				}
				ts.Check(err)
				return 0
			}
			expect := func(ts *testscript.TestScript, want string, args []string) {
				if got := strconv.Itoa(gpu(ts, args)); got != want {
					ts.Fatalf("the status is %s, want %s", got, want)
				}
			}
			testscript.Run(t, testscript.Params{
				Files: []string{file},
				Setup: func(env *testscript.Env) error {
					// A script's log prints these, so this machine's own are left out.
					env.Vars = append(slices.Clone(u.Env[len(os.Environ()):]), "WORK="+env.WorkDir, "NAMESPACE="+u.Namespace, "PWD="+env.WorkDir)
					return nil
				},
				Cmds: map[string]func(*testscript.TestScript, bool, []string){
					"gpu":    func(ts *testscript.TestScript, _ bool, args []string) { expect(ts, "0", args) },
					"status": func(ts *testscript.TestScript, _ bool, args []string) { expect(ts, args[0], args[1:]) },
					"until": func(ts *testscript.TestScript, _ bool, args []string) {
						Eventually(t, func() error {
							gpu(ts, args[1:])
							output := ts.ReadFile("stdout") + ts.ReadFile("stderr")
							return Want(strings.Contains(output, args[0]), "%q lacks %q:\n%s", args[1:], args[0], output)
						})
					},
				},
			})
		})
	}
}
