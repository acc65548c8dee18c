package runner

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/sidecar/wire"
)

// Exit statuses that shells give for a program that cannot be run.
const (
	cannotExecute = 126
	notFound      = 127
)

// streams are the two sides of a process's input and output.
type streams struct {
	// child is standard input, output and error.
	child  []*os.File
	parent []*os.File
}

func (r *runner) openStreams(spawn *wire.Spawn) (s streams, err error) {
	if spawn.Terminal != nil {
		master, slave, err := pty.Open()
		if err != nil {
			return s, fmt.Errorf("opening a terminal: %w", err)
		}
		s = streams{child: []*os.File{slave, slave, slave}, parent: []*os.File{master}}
		setUpTerminal(slave, spawn.Terminal)
		spawn.Env = append(spawn.Env, "TERM="+spawn.Terminal.Term, "SSH_TTY="+slave.Name())
		if spawn.Command == nil && spawn.Argv == nil {
			fmt.Fprint(slave, r.greeting())
		}
	}
	for len(s.child) < 3 {
		child, parent, err := os.Pipe()
		if err != nil {
			wire.CloseAll(slices.Concat(s.child, s.parent)...)
			return s, err
		}
		if len(s.child) > 0 {
			child, parent = parent, child
		}
		s.child, s.parent = append(s.child, child), append(s.parent, parent)
		_, _ = unix.FcntlInt(child.Fd(), unix.F_SETPIPE_SZ, 256<<10) // A smaller pipe is only slower.
	}
	for _, file := range s.child {
		// Without this, a user who is not root cannot open /dev/stdout.
		_ = file.Chown(r.account.uid, r.account.gid)
	}
	return s, nil
}

// spawn starts a process in a session of its own. If it cannot, it says why on
// the process's standard error and gives the status that a shell would.
func (r *runner) spawn(spawn *wire.Spawn, stdio []*os.File) (pid int, status <-chan int) {
	path, argv, err := r.account.command(spawn)
	if err == nil {
		attributes := &syscall.ProcAttr{
			Dir: keys.Home, Env: r.account.environment(spawn), Files: []uintptr{stdio[0].Fd(), stdio[1].Fd(), stdio[2].Fd()},
			Sys: &syscall.SysProcAttr{Setsid: true, Setctty: spawn.Terminal != nil, Credential: r.account.credential()},
		}
		if pid, status, err = r.children.start(path, argv, attributes); err == nil {
			return pid, status
		}
		err = fmt.Errorf("%s: %w", path, err)
	}
	fmt.Fprintf(stdio[2], "kubectl gpu: %v\n", err)
	failed := make(chan int, 1)
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		failed <- notFound
	} else {
		failed <- cannotExecute
	}
	return 0, failed
}

// noRCFlags keep a shell that is not a login shell from reading any file.
var noRCFlags = map[string][]string{"bash": {"--norc"}, "zsh": {"-f"}, "fish": {"--no-config"}, "tcsh": {"-f"}}

func (a *account) command(spawn *wire.Spawn) (path string, argv []string, err error) {
	if spawn.Argv != nil {
		if path = spawn.Argv[0]; !strings.Contains(path, "/") {
			path, err = exec.LookPath(path)
		}
		return path, spawn.Argv, err
	}
	if a.shell == "" {
		return "", nil, fmt.Errorf("the image has no shell (%w); files can still be copied, and a program run by giving it and an argument after --", exec.ErrNotFound)
	}
	name := filepath.Base(a.shell)
	switch {
	case spawn.NoRC:
		argv = append([]string{name}, noRCFlags[name]...)
	case spawn.Command == nil:
		argv = []string{"-" + name}
	default:
		argv = []string{name}
	}
	if spawn.Command != nil {
		argv = append(argv, "-c", *spawn.Command)
	}
	return a.shell, argv, nil
}

// environment is the container's own, byte for byte, then the session's.
func (a *account) environment(spawn *wire.Spawn) []string {
	var env []string
	index := map[string]int{}
	for _, entry := range slices.Concat(os.Environ(), spawn.Env) {
		name, _, _ := strings.Cut(entry, "=")
		if spawn.NoRC && (name == "ENV" || name == "BASH_ENV") {
			continue
		}
		if i, set := index[name]; set {
			env[i] = entry
		} else {
			index[name], env = len(env), append(env, entry)
		}
	}
	return env
}
