package runner

import (
	"cmp"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/kubectl-gpu/kubectl-gpu/sidecar/helper"
	"github.com/kubectl-gpu/kubectl-gpu/sidecar/programs"
)

// cgroupFiles says where one version of cgroups keeps the memory figures.
type cgroupFiles struct {
	limit, stat, events string
	// pinned are the entries of stat that the kernel cannot reclaim.
	pinned []string
}

var cgroupVersions = []cgroupFiles{
	{"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory.stat", "/sys/fs/cgroup/memory.events", []string{"anon", "shmem", "pagetables", "slab_unreclaimable"}},
	{"/sys/fs/cgroup/memory/memory.limit_in_bytes", "/sys/fs/cgroup/memory/memory.stat", "/sys/fs/cgroup/memory/memory.oom_control", []string{"rss", "shmem"}},
}

// fastestFill is how many bytes programs are assumed able to touch in a millisecond.
const fastestFill = 10 << 20

// guardMemory ends the largest process when the workspace nears its limit. On
// cgroup v2 the kernel would end every process instead, tmux and editors included.
func (r *runner) guardMemory() {
	for _, files := range cgroupVersions {
		text, _ := os.ReadFile(files.limit)
		if limit, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64); err == nil {
			files.guard(limit)
		}
	}
}

func (files cgroupFiles) guard(limit int64) {
	threshold := limit - min(max(limit/25, 48<<20), limit/4, 4<<30)
	for kills := sum(files.events, "oom_kill"); ; {
		if now := sum(files.events, "oom_kill"); now > kills {
			kills = now
			notice(helper.OutOfMemory+"the kernel ended a process at the box's limit of %d MiB.", limit>>20)
		}
		room := threshold - sum(files.stat, files.pinned...)
		if room <= 0 {
			endLargest(programs.List(), limit)
		}
		// The closer to the limit, the sooner the next look.
		time.Sleep(min(max(time.Duration(room/fastestFill)*time.Millisecond, 5*time.Millisecond), time.Second))
	}
}

func endLargest(all []programs.Process, limit int64) {
	if len(all) == 0 {
		return
	}
	largest := slices.MaxFunc(all, func(a, b programs.Process) int { return cmp.Compare(a.Resident, b.Resident) })
	_ = syscall.Kill(largest.PID, syscall.SIGKILL) // It has just exited.
	notice(helper.OutOfMemory+"ended %s (pid %d), which held %d MiB of the box's %d MiB.",
		largest.Name, largest.PID, largest.Resident>>20, limit>>20)
	// Its memory comes back slowly, and a second process must not pay for that.
	for deadline := time.Now().Add(10 * time.Second); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		if _, alive := programs.Read(largest.PID); !alive {
			return
		}
	}
}

// sum adds up some entries of a file of "name number" lines.
func sum(path string, names ...string) (total int64) {
	text, _ := os.ReadFile(path)
	for line := range strings.Lines(string(text)) {
		if name, value, _ := strings.Cut(strings.TrimSpace(line), " "); slices.Contains(names, name) {
			n, _ := strconv.ParseInt(value, 10, 64)
			total += n
		}
	}
	return total
}
