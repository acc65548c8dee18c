package runner

import (
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// process is one of the workspace's processes, other than the runner.
type process struct {
	pid         int
	name        string
	hasTerminal bool
	// resident is its memory, in bytes.
	resident int64
}

func processes() []process {
	entries, _ := os.ReadDir("/proc") // Without /proc there is nothing to find.
	var found []process
	for _, entry := range entries {
		pid, _ := strconv.Atoi(entry.Name())
		if pid <= 1 {
			continue
		}
		stat, _ := os.ReadFile("/proc/" + entry.Name() + "/stat")
		if p, alive := parseStat(pid, string(stat)); alive {
			found = append(found, p)
		}
	}
	return found
}

// parseStat reads /proc/PID/stat, in which the name can hold any character.
func parseStat(pid int, stat string) (p process, alive bool) {
	first, last := strings.IndexByte(stat, '('), strings.LastIndexByte(stat, ')')
	fields := strings.Fields(stat[last+1:])
	if first < 0 || last < first || len(fields) < 22 {
		return p, false
	}
	pages, _ := strconv.ParseInt(fields[21], 10, 64)
	// A zombie that still has threads is a live program whose main thread has left.
	return process{pid, stat[first+1 : last], fields[4] != "0", pages * int64(os.Getpagesize())}, fields[0] != "Z" || fields[17] != "1"
}

var (
	shells       = []string{"sh", "ash", "bash", "dash", "ksh", "zsh", "fish", "tcsh", "csh"}
	multiplexers = []string{"tmux", "tmux: server", "tmux: client", "screen", "SCREEN", "zellij"}
)

// onlyHosts reports whether p has no work of its own to save: it is a prompt, or
// holds terminals for others. Ending it early would hang up on programs that
// are still saving.
func (p process) onlyHosts() bool {
	if slices.Contains(multiplexers, p.name) {
		return true
	}
	if !p.hasTerminal || !slices.Contains(shells, p.name) {
		return false
	}
	cmdline, _ := os.ReadFile("/proc/" + strconv.Itoa(p.pid) + "/cmdline")
	args := strings.Split(strings.TrimSuffix(string(cmdline), "\x00"), "\x00")
	// Editors start their terminals' shells with a file of their own.
	if i := slices.IndexFunc(args, func(arg string) bool { return arg == "--init-file" || arg == "--rcfile" }); i > 0 && i+1 < len(args) {
		args = slices.Delete(args, i, i+2)
	}
	return !slices.ContainsFunc(args[1:], func(arg string) bool { return !strings.HasPrefix(arg, "-") })
}

// stopEverything sends SIGTERM to the user's programs and waits for them, up to
// the grace. Prompts are then hung up, so that they save their history. The
// kernel kills whatever is left when the runner exits.
func stopEverything(grace time.Duration) {
	deadline := time.Now().Add(grace)
	working := func() []process { return slices.DeleteFunc(processes(), process.onlyHosts) }
	signalAndWait(working, syscall.SIGTERM, deadline)
	signalAndWait(processes, syscall.SIGHUP, time.Now().Add(300*time.Millisecond))
}

func signalAndWait(list func() []process, number syscall.Signal, deadline time.Time) {
	// Programs that these start from now on are part of their saving, and are only waited for.
	for _, p := range list() {
		_ = syscall.Kill(p.pid, number) // It has just exited.
		_ = syscall.Kill(p.pid, syscall.SIGCONT)
	}
	for len(list()) > 0 && time.Now().Before(deadline) {
		time.Sleep(20 * time.Millisecond)
	}
}
