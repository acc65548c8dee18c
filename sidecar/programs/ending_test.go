package programs

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
)

// actor is a process in a story, whose times are seconds from the start of the ending.
type actor struct {
	name, parent, line string
	// traits is any of: catches, exit-trap, background, terminal, reads, writes.
	traits string
	born   int
	// lasts is how long it lives after SIGTERM, and leaves is when it goes by itself, if it does.
	lasts, leaves int
}

func (a actor) process(pid, parent int) Process {
	has := func(trait string) bool { return slices.Contains(strings.Fields(a.traits), trait) }
	p := Process{PID: pid, Name: a.name, parent: parent, args: []string{a.name}}
	if a.line != "" {
		p.args = strings.Fields(a.line)
	}
	if has("catches") {
		p.caught |= 1 << (syscall.SIGTERM - 1)
	}
	if has("exit-trap") {
		p.caught |= 1<<(syscall.SIGTERM-1) | 1<<(syscall.SIGSEGV-1)
	}
	if has("background") {
		p.ignored |= 1 << (syscall.SIGINT - 1)
	}
	if has("terminal") {
		p.Terminal = 34816
	}
	if has("reads") {
		p.input = "pipe:[1]"
	}
	if has("writes") {
		p.outputs = []string{"pipe:[1]"}
	}
	return p
}

// play returns who was signalled when, in a grace of two minutes.
func play(cast []actor) string {
	var told []string
	start, signalledAt := time.Unix(0, 0), map[int]int{}
	ending := NewEnding(start, 2*time.Minute)
	for now := range 120 {
		var alive []Process
		for i, a := range cast {
			at, signalled := signalledAt[i]
			if now >= a.born && (a.leaves == 0 || now < a.leaves) && (!signalled || now <= at+a.lasts) {
				alive = append(alive, a.process(i+10, slices.IndexFunc(cast, func(b actor) bool { return b.name == a.parent })+10))
			}
		}
		due, _ := ending.Step(start.Add(time.Duration(now)*time.Second), alive)
		for _, pid := range due {
			signalledAt[pid-10] = now
			told = append(told, fmt.Sprintf("%s@%d", cast[pid-10].name, now))
		}
	}
	return strings.Join(told, " ")
}

func TestWhoIsSignalledWhen(t *testing.T) {
	train := func(parent, traits string) actor {
		return actor{name: "train", parent: parent, line: "python train.py --lr=1 7", traits: "catches " + traits, lasts: 20}
	}
	promptIn := func(parent string) actor { return actor{name: "bash", parent: parent, traits: "catches terminal"} }
	worker := actor{name: dataLoaderWorker, parent: "train", traits: "catches"}
	script := actor{name: "run.sh", line: "/bin/bash ./run.sh"}
	trapped := actor{name: "run.sh", line: "/bin/bash ./run.sh", traits: "catches", lasts: 21}
	for name, test := range map[string]struct {
		cast []actor
		want string
	}{
		"workers outlive their program": {[]actor{train("", ""), worker}, "train@0 pt_data_worker@21"},
		"nothing can save": {
			[]actor{script, {name: "train", parent: "run.sh"}, worker}, "run.sh@0 train@0 pt_data_worker@0",
		},
		"a wrapper outlives its program": {[]actor{script, train("run.sh", "")}, "train@0 run.sh@25"},
		"a wrapper copies the checkpoint": {
			[]actor{script, train("run.sh", ""), {name: "rsync", parent: "run.sh", traits: "catches", born: 21, leaves: 60}}, "train@0 run.sh@64",
		},
		"a loop starts the next run": {
			[]actor{script, train("run.sh", ""), {name: "next", parent: "run.sh", line: "python train.py --lr=2e-3 8", born: 21}},
			"train@0 run.sh@21 next@21",
		},
		"a wrapper runs the same file for another step": {
			[]actor{script, train("run.sh", ""), {name: "next", parent: "run.sh", line: "python train.py export", born: 21, leaves: 60}},
			"train@0 run.sh@64",
		},
		"a feeder outlives its reader": {[]actor{{name: "feed", traits: "writes"}, train("", "reads")}, "train@0 feed@25"},
		"a compressor gets the last lines": {
			[]actor{{name: "prog", traits: "writes"}, {name: "gzip", traits: "reads catches"}}, "prog@0 gzip@5",
		},
		"a script passes the signal on":            {[]actor{trapped, train("run.sh", "background"), worker}, "run.sh@0 train@22 pt_data_worker@43"},
		"a script's trap waits for the foreground": {[]actor{trapped, train("run.sh", ""), worker}, "run.sh@0 train@0 pt_data_worker@21"},
		"a script would clean up on exit": {
			[]actor{{name: "run.sh", line: "bash run.sh", traits: "exit-trap"}, train("run.sh", "")}, "train@0 run.sh@25",
		},
		"a reader outlives its writer": {[]actor{train("", "writes"), {name: "tee", traits: "reads"}}, "train@0 tee@25"},
		"a parent reads its child":     {[]actor{train("", "reads"), {name: "child", parent: "train", traits: "writes"}}, "train@0 child@21"},
		"torchrun would signal the workers": {
			[]actor{{name: "pt_elastic", traits: "catches"}, train("pt_elastic", ""), worker}, "train@0 pt_data_worker@21 pt_elastic@25",
		},
		"a launcher with no handler": {[]actor{{name: "spawn"}, train("spawn", "")}, "train@0 spawn@25"},
		"tmux and prompts are left": {
			[]actor{{name: "tmux: server", traits: "catches"}, promptIn("tmux: server"), train("bash", "terminal")}, "train@0",
		},
		"an editor holds the terminal": {
			[]actor{{name: "node", traits: "catches"}, promptIn("node"), train("bash", "terminal")}, "train@0 node@25",
		},
		"a job's tools are left": {[]actor{{name: "job", line: keys.BoxBinary + " job {}", traits: "catches"}, train("job", "")}, "train@0"},
		"time is short": {
			[]actor{script, {name: "train", parent: "run.sh", traits: "catches", lasts: 200}, worker, {name: "cp", line: keys.BoxBinary + " pack ."}},
			"train@0 run.sh@110 pt_data_worker@110 cp@110",
		},
	} {
		if got := play(test.cast); got != test.want {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}

func FuzzParseStat(f *testing.F) {
	f.Add("tmux: server) R (")
	f.Fuzz(func(t *testing.T, name string) {
		parseStat(1, name)
		p, alive := parseStat(7, "7 ("+name+") S 5 7 7 34816"+strings.Repeat(" 0", 16)+" 10"+strings.Repeat(" 0", 8)+" 2 16384 0")
		if !alive || p.Name != name || p.parent != 5 || p.Resident == 0 || !p.ignored.has(syscall.SIGINT) || !p.caught.has(syscall.SIGTERM) {
			t.Errorf("%q gave %+v", name, p)
		}
	})
}
