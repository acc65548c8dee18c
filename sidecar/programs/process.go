// Package programs tells the user's programs from the processes round them, and
// ends them in an order that lets them save their work.
package programs

import (
	"os"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
)

// Process is one of the workspace's processes, other than the runner.
type Process struct {
	PID  int
	Name string
	// Resident is its memory, in bytes.
	Resident int64
	// Terminal is the device number of its controlling terminal.
	Terminal uint64

	parent int
	// started tells it from a later process with the same id.
	started         string
	ignored, caught signalSet
	args            []string
	// input is the pipe that it reads, and outputs are what it writes to.
	input   string
	outputs []string
}

// signalSet has bit N-1 for signal N.
type signalSet uint64

func (s signalSet) has(number syscall.Signal) bool { return s>>(number-1)&1 == 1 }

// List returns the processes that are alive.
func List() []Process {
	entries, _ := os.ReadDir("/proc") // Without /proc there is nothing to find.
	var found []Process
	for _, entry := range entries {
		pid, _ := strconv.Atoi(entry.Name())
		if pid <= 1 {
			continue
		}
		if p, alive := Read(pid); alive {
			found = append(found, p)
		}
	}
	return found
}

// Read returns one process.
func Read(pid int) (p Process, alive bool) {
	stat, _ := os.ReadFile(procFile(pid, "stat")) // It may have just exited.
	return parseStat(pid, string(stat))
}

func procFile(pid int, name string) string { return "/proc/" + strconv.Itoa(pid) + "/" + name }

// The fields of /proc/PID/stat, counted from the one after the name. See proc_pid_stat(5).
const (
	stateField    = 0
	parentField   = 1
	terminalField = 4
	threadsField  = 17
	startedField  = 19
	residentField = 21
	ignoredField  = 30
	caughtField   = 31
)

const noTerminal = 0

// parseStat reads /proc/PID/stat, in which the name can hold any character.
func parseStat(pid int, stat string) (p Process, alive bool) {
	first, last := strings.IndexByte(stat, '('), strings.LastIndexByte(stat, ')')
	fields := strings.Fields(stat[last+1:])
	if first < 0 || last < first || len(fields) <= caughtField {
		return p, false
	}
	read := func(field int) uint64 {
		n, _ := strconv.ParseUint(fields[field], 10, 64) // The kernel wrote it.
		return n
	}
	p = Process{
		PID: pid, Name: stat[first+1 : last], Resident: int64(read(residentField)) * int64(os.Getpagesize()),
		parent: int(read(parentField)), started: fields[startedField], Terminal: read(terminalField),
		ignored: signalSet(read(ignoredField)), caught: signalSet(read(caughtField)),
	}
	// A zombie that still has threads is a live program whose main thread has left.
	return p, fields[stateField] != "Z" || fields[threadsField] != "1"
}

// Inspect is List with all that Ending needs. The kernel shows a process's pipes
// only to its own user.
func Inspect() []Process {
	all := List()
	for i := range all {
		p := &all[i]
		cmdline, _ := os.ReadFile(procFile(p.PID, "cmdline")) // It may have just exited.
		p.args = strings.Split(strings.TrimSuffix(string(cmdline), "\x00"), "\x00")
		if input, _ := os.Readlink(procFile(p.PID, "fd/0")); strings.HasPrefix(input, "pipe:") {
			p.input = input
		}
		for _, fd := range []string{"fd/1", "fd/2"} {
			output, _ := os.Readlink(procFile(p.PID, fd))
			p.outputs = append(p.outputs, output)
		}
	}
	return all
}

var (
	shells       = []string{"sh", "ash", "bash", "dash", "ksh", "zsh", "fish", "tcsh", "csh"}
	multiplexers = []string{"tmux", "tmux: server", "tmux: client", "screen", "SCREEN", "zellij"}
	// launchers catch SIGTERM only to pass it on, and do harm in that: torchrun, Open MPI
	// and timeout signal a program's workers too, and the others kill it or delete its files.
	launchers = []string{
		"pt_elastic", "torchrun", "deepspeed", "mpirun", "mpiexec", "orterun", "orted", "prterun", "prted", "timeout", "make", "conda",
		"jupyter-lab", "jupyter-noteboo", "jupyter-server",
	}
)

// dataLoaderWorker is the name that PyTorch gives one.
const dataLoaderWorker = "pt_data_worker"

// savesNothing names the programs that catch SIGTERM only to tidy up and die.
var savesNothing = []string{dataLoaderWorker, "gzip", "pigz", "bzip2", "xz", "zstd", "sort", "pv", "gpg"}

// isShell goes by the first argument, because a script's process is named after the script.
func (p *Process) isShell() bool {
	return slices.Contains(shells, strings.TrimPrefix(path.Base(p.args[0]), "-"))
}

// isPrompt reports whether p is a shell that takes its commands from a terminal.
func (p *Process) isPrompt() bool {
	if p.Terminal == noTerminal || !p.isShell() {
		return false
	}
	args := slices.Clone(p.args[1:])
	// Editors start their terminals' shells with a file of their own.
	i := slices.IndexFunc(args, func(arg string) bool { return arg == "--init-file" || arg == "--rcfile" })
	if i >= 0 && i+1 < len(args) {
		args = slices.Delete(args, i, i+2)
	}
	return !slices.ContainsFunc(args, func(arg string) bool { return !strings.HasPrefix(arg, "-") })
}

// isJobTool reports whether p looks after a job, which it must outlive.
func (p *Process) isJobTool() bool {
	return len(p.args) > 1 && p.args[0] == keys.BoxBinary && strings.HasPrefix(p.args[1], "job")
}

// isCopy reports whether p is `kubectl gpu cp`, which is saving work already.
func (p *Process) isCopy() bool {
	return len(p.args) > 1 && p.args[0] == keys.BoxBinary && (p.args[1] == "pack" || p.args[1] == "unpack")
}

// IsCopying reports whether the plugin is copying files in or out.
func IsCopying() bool {
	return slices.ContainsFunc(Inspect(), func(p Process) bool { return p.isCopy() })
}

// onlyHosts reports whether p has no work of its own to save. Ending it early
// would hang up on programs that are still saving.
func (p *Process) onlyHosts() bool {
	return p.isJobTool() || p.isPrompt() || slices.Contains(multiplexers, p.Name)
}

// canSave reports whether SIGTERM gives p a chance to do anything but die.
func (p *Process) canSave() bool {
	return p.caught.has(syscall.SIGTERM) && !slices.Contains(savesNothing, p.Name) && !p.onlyHosts()
}

// hasExitTrap reports whether a shell has a trap on EXIT. For that, bash catches every fatal signal.
func (p *Process) hasExitTrap() bool { return p.caught.has(syscall.SIGSEGV) }

// isInBackground reports whether a script started p with &, which has it ignore
// the keyboard's signals. A program may take SIGINT back, and bash always ignores SIGQUIT.
func (p *Process) isInBackground() bool {
	return p.ignored.has(syscall.SIGINT) || p.ignored.has(syscall.SIGQUIT) && !p.isShell() && p.Name != "bash"
}

var numeral = regexp.MustCompile(`(^|=)[-+]?[0-9.]+(e[-+]?[0-9]+)?$`)

// command is what the runs of a loop have in common: all of the command line but its numbers.
func (p *Process) command() string {
	words := make([]string, len(p.args))
	for i, arg := range p.args {
		words[i] = numeral.ReplaceAllString(arg, "$1")
	}
	return strings.Join(words, "\x00")
}
