package runner

import (
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/sidecar/wire"
)

// startUp starts what runs without being asked for over SSH.
func (r *runner) startUp(argv []string, restarted bool) {
	info := r.info.Load()
	if info.Terms.Reader {
		return
	}
	if info.Warm && info.HasDisk() && !restarted {
		go r.run([]string{keys.BoxBinary, "warm"}, os.Stdout)
	}
	go r.trimCompilerCache()
	cloned := make(chan int, 1)
	go func() {
		status := 0
		if info.Terms.Repo != "" {
			if status = r.run([]string{keys.BoxBinary, "repo"}, os.Stdout); status != 0 {
				notice("%s could not be cloned; `kubectl gpu logs` says why.", info.Terms.Repo)
			}
		}
		cloned <- status
	}()
	script := filepath.Join(keys.Home, "startup.sh")
	if stat, err := os.Stat(script); err == nil {
		argv := []string{script}
		if stat.Mode()&0o100 == 0 {
			argv = []string{r.account.shell, script}
		}
		go func() {
			if status := r.runLogged(argv, filepath.Join(keys.Home, "startup.log")); status != 0 {
				notice("~/startup.sh exited with status %d; see ~/startup.log.", status)
			}
		}()
	}
	if info.Terms.Jupyter {
		go r.runLogged([]string{keys.BoxBinary, "jupyter"}, filepath.Join(wire.UserDir, "jupyter-start.log"))
	}
	if len(argv) > 0 {
		r.command = make(chan int, 1)
		go func() {
			status := r.runCommand(argv, restarted, cloned)
			r.command <- status
			r.end(keys.Exit{Cause: keys.CommandEnded, Status: status})
		}()
	}
}

func (r *runner) runCommand(argv []string, restarted bool, cloned <-chan int) int {
	// The command was killed with the workspace, and may not be safe to run twice.
	// A job knows that, and only gathers what its command left.
	if restarted && !keys.IsJob(argv) {
		return 128 + int(syscall.SIGKILL)
	}
	if status := <-cloned; status != 0 {
		return status
	}
	status := r.run(argv, os.Stdout)
	// If a job's own process is killed, another gathers what it left.
	for attempt := 0; keys.IsJob(argv) && attempt < mostJobRestarts; attempt++ {
		if _, err := os.Stat(wire.JobDoneFile); err == nil {
			break
		}
		status = r.run(argv, os.Stdout)
	}
	return status
}

const mostJobRestarts = 3

// trimCompilerCache holds the cache to its size, which ccache does not do by
// itself when it keeps no statistics. One box does it every few hours.
func (r *runner) trimCompilerCache() {
	const stamp = keys.CompilerCacheDir + "/trimmed"
	if _, err := exec.LookPath("ccache"); err != nil || os.Getenv("CCACHE_DIR") != keys.CompilerCacheDir {
		return
	}
	if info, err := os.Stat(stamp); (err != nil || time.Since(info.ModTime()) > 6*time.Hour) && os.WriteFile(stamp, nil, 0o666) == nil {
		r.run([]string{"ccache", "--cleanup"}, os.Stdout)
	}
}

func (r *runner) runLogged(argv []string, logPath string) int {
	var output *os.File
	err := r.account.asUser(func() (err error) {
		output, err = os.OpenFile(logPath, os.O_CREATE|os.O_WRONLY|os.O_TRUNC, 0o600)
		return err
	})
	if err != nil {
		log.Printf("running %s: %v", argv[0], err)
		return cannotExecute
	}
	defer output.Close()
	return r.run(argv, output)
}

// run runs a program with no input, and returns its exit status.
func (r *runner) run(argv []string, output *os.File) int {
	input, err := os.Open(os.DevNull)
	if err != nil {
		log.Printf("running %s: %v", argv[0], err)
		return cannotExecute
	}
	defer input.Close()
	_, status := r.spawn(&wire.Spawn{Argv: argv}, []*os.File{input, output, output})
	return <-status
}
