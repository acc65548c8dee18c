package runner

import (
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/kubectl-gpu/kubectl-gpu/sidecar/helper"
	"github.com/kubectl-gpu/kubectl-gpu/sidecar/programs"
)

const (
	stopPoll = 20 * time.Millisecond
	// hangUpTime is how long prompts get to save their history.
	hangUpTime = 300 * time.Millisecond
)

// stopPrograms ends the user's programs, and kills those that outlast the grace.
func (r *runner) stopPrograms(grace time.Duration) {
	began := time.Now()
	// A job and the end of the box can both ask, and no program may be signalled by both.
	r.stopping.Lock()
	defer r.stopping.Unlock()
	ending := programs.NewEnding(began, grace)
	for {
		due, working := ending.Step(time.Now(), r.inspect())
		if time.Since(began) >= grace {
			kill(working, grace)
			return
		}
		if len(working) == 0 {
			return
		}
		signalEach(due, syscall.SIGTERM)
		signalEach(due, syscall.SIGCONT)
		// A long wait need not be watched so closely, and the saving needs the CPU.
		time.Sleep(min(stopPoll+time.Since(began)/50, 5*stopPoll))
	}
}

func kill(pids []int, grace time.Duration) {
	var names []string
	for _, pid := range pids {
		if p, alive := programs.Read(pid); alive {
			names = append(names, p.Name)
		}
	}
	if len(names) > 0 {
		names = slices.Compact(slices.Sorted(slices.Values(names)))
		notice(helper.Outlasted+"killed %.200s after %s.", strings.Join(names, ", "), grace)
	}
	signalEach(pids, syscall.SIGKILL)
}

func (r *runner) inspect() (all []programs.Process) {
	_ = r.account.asUser(func() error { // The runner is root, so it can take any user's rights.
		all = programs.Inspect()
		return nil
	})
	return all
}

func signalEach(pids []int, number syscall.Signal) {
	for _, pid := range pids {
		_ = syscall.Kill(pid, number) // It has just exited.
	}
}

// hangUp has prompts save their history. The kernel kills whatever is left when the runner exits.
func hangUp() {
	var pids []int
	for _, p := range programs.List() {
		pids = append(pids, p.PID)
	}
	signalEach(pids, syscall.SIGHUP)
	signalEach(pids, syscall.SIGCONT)
	deadline := time.Now().Add(hangUpTime)
	for len(programs.List()) > 0 && time.Now().Before(deadline) {
		time.Sleep(stopPoll)
	}
}
