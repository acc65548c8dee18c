package journeys

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/creack/pty"

	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
	. "github.com/kubectl-gpu/kubectl-gpu/e2e/harness"
	"github.com/kubectl-gpu/kubectl-gpu/e2e/sandbox"
)

func TestReserveOpensAShell(t *testing.T) {
	t.Parallel()
	p := withSSH(world.Namespace(t))
	term := p.onTerminal(p.GPU("reserve box -t H100 -g 2 --hours 4 --disk none"))
	term.shows("/home/dev is temporary", "box ends in 4h", "kubectl gpu extend box", prompt)
	term.send("nvidia-smi -L; stty size\r")
	term.shows("GPU 1: simulated", "50 200")
	Check(t, pty.Setsize(term.master, &pty.Winsize{Cols: 90, Rows: 30}))
	term.send("until [ \"$(stty size)\" = '30 90' ]; do sleep 0.1; done; echo re''sized; sleep 1000\r")
	term.shows("resized")
	Eventually(t, func() error {
		return Want(p.sh("ps -o args | grep '^sleep 1000'").Result().Status == 0, "sleep has not started")
	})
	term.send("\x03")
	term.shows("^C")
	term.send("exit 7\r")
	term.Expect(7)
	term.shows("box is still yours")
}

func TestCommandsAndTheirStatus(t *testing.T) {
	t.Parallel()
	p := withSSH(world.Namespace(t))
	if result := p.GPU("reserve box -t h100 --disk none --", "echo out; echo err >&2; exit 5").Expect(5); result.Stdout != "out\n" || !strings.HasSuffix(result.Stderr, "\nerr\n") {
		t.Errorf("got %+v", result)
	}
	p.GPU("connect -- printf %s|", "a  b", "$HOME", "", "\xff").Prints("a  b|$HOME||\xff|")
	p.GPU("connect -- nothing here").Expect(127, "not found")
	p.sh("kill -9 $$").Expect(137)
	p.sh("cat; echo $HOME $PWD; grep root /etc/passwd").Input("piped\n").Prints("piped\n/home/dev /home/dev\nroot:x:0:0:root:/home/dev:/bin/bash\n")
	p.sh("test ! -e /var/run/secrets").Expect(0)

	interrupted := p.sh("trap 'exit 9' INT; echo ready; sleep 1000").Background()
	interrupted.Await("ready")
	Check(t, interrupted.Process.Signal(os.Interrupt))
	interrupted.Expect(9)

	// A broken rc file is no lock-out.
	p.sh("echo 'exit 3' | tee .profile .bashrc").Expect(0)
	p.GPU("connect").Input("echo in").Expect(3)
	p.GPU("connect --no-rc").Input("echo in").Prints("in\n")
}

func TestExactOutputAndStatusAThousandTimes(t *testing.T) {
	t.Parallel()
	p := newBox(t)
	// They share a connection, which is the harder case: sessions race within it.
	socket := "-oControlPath=" + fmt.Sprintf("/tmp/kubectl-gpu-test-%d", os.Getpid())
	p.ssh("ssh", socket, "-MN", "box.gpu").Background()
	defer p.ssh("ssh", socket, "-O", "exit", "box.gpu").Result()
	Eventually(t, func() error {
		return Want(p.ssh("ssh", socket, "-O", "check", "box.gpu").Result().Status == 0, "no master")
	})
	var workers sync.WaitGroup
	for range 4 {
		workers.Go(func() {
			for range 125 {
				// Each leaves an orphan, whose end must not be taken for its own.
				for command, want := range map[string]Result{"(true &); exit 5": {Status: 5}, "uname; echo e >&2": {Stdout: "Linux\n", Stderr: "e\n"}} {
					if got := p.ssh("ssh", socket, "box.gpu", command).Result(); got != want {
						t.Errorf("%q gave %+v", command, got)
						return
					}
				}
			}
		})
	}
	workers.Wait()
	Eventually(t, func() error {
		states := p.sh("ps -o stat").Expect(0).Stdout
		return Want(!strings.Contains(states, "Z"), "there are zombies:\n%s", states)
	})
}

func TestABusyboxImageWithItsOwnUserAndEnvironment(t *testing.T) {
	t.Parallel()
	p := withSSH(world.Namespace(t))
	JSON[v1alpha1.Reservation](p.User, "reserve box -t h100 --disk none --image "+busybox.Name, "--env", "MINE="+awkward+"$(AWKWARD)")
	const line = `printf '%s|%s|%s' "$AWKWARD" "$MINE" "$(id -u)"`
	want := awkward + "|" + awkward + "$(AWKWARD)|0"
	p.sh(line).Prints(want)
	p.ssh("ssh", "-tt", "box.gpu", line).Prints(strings.ReplaceAll(want, "\n", "\r\n"))
	p.GPU("connect").Input(line).Prints(want)
	if spec := p.Kubectl("get pods -o yaml").Expect(0).Stdout; strings.Contains(spec, "two  spaces") {
		t.Error("the value is in the pod")
	}
}

func TestOnlyTheWorkspaceSeesItsGPUs(t *testing.T) {
	t.Parallel()
	p := newBox(t, "-g 2")
	// A login shell, whose /etc/profile resets PATH.
	if listed := p.GPU("connect").Input("nvidia-smi -L").Expect(0).Stdout; strings.Count(listed, "GPU-h100") != 2 {
		t.Errorf("the box sees %q", listed)
	}
	p.GPU("reserve -t cpu-x86 --disk none --", "echo $NVIDIA_VISIBLE_DEVICES").Prints("void\n")
	p.GPU("reserve -t h100 --env NVIDIA_VISIBLE_DEVICES=all").Expect(1, "cannot be set")
	p.GPU("connect box --", "dd if=/dev/zero of=/dev/shm/batch bs=1M count=1024 && du -m /dev/shm/batch").Expect(0, "1024\t")
}

func TestEverySliceAndGPUOfANodeStarts(t *testing.T) {
	u := world.Namespace(t)
	var commands []*Command
	for _, kind := range slices.Concat(slices.Repeat([]string{"b200-mig-1g"}, 4), slices.Repeat([]string{"b200-mig-2g", "b200-mig-3g"}, 2), []string{"b200 -g 6"}) {
		commands = append(commands, u.GPU("reserve --disk none --timeout 1m -t "+kind+" -- nvidia-smi -L").Background())
	}
	var devices []string
	for _, command := range commands {
		for line := range strings.Lines(command.Expect(0).Stdout) {
			devices = append(devices, line[strings.Index(line, "UUID"):])
		}
	}
	if distinct := slices.Compact(slices.Sorted(slices.Values(devices))); len(distinct) != 14 {
		t.Errorf("the boxes got %q", devices)
	}
}

func TestRunningOutOfMemoryEndsOneProcess(t *testing.T) {
	t.Parallel()
	p := withSSH(world.Namespace(t))
	p.Reserve("box -t b200-mig-1g")
	p.sh("echo kept > work; nohup sleep 1000 > /dev/null 2>&1 &").Expect(0)
	p.sh("tail /dev/zero").Expect(137)
	p.sh("cat work; pidof sleep").Expect(0, "kept")
	p.onTerminal(p.GPU("connect")).shows("Out of memory", prompt)
}

func TestKillingTheFirstProcessRestartsTheWorkspace(t *testing.T) {
	t.Parallel()
	p := newBox(t)
	p.sh("echo kept > /workspace/work; kill 1").Result()
	p.Becomes("box", v1alpha1.Active, "restarted because its first process was sent SIGTERM")
	p.Sees("connect box -- cat /workspace/work", "kept")
}

func TestABadImageIsNamedWhileWaiting(t *testing.T) {
	t.Parallel()
	u := world.Namespace(t)
	waiting := u.GPU("reserve box -t h100 --disk none --image " + sandbox.ImageName("missing")).Background()
	waiting.Await("box is starting on", "missing")
	waiting.Expect(1, "box failed: it could not start")
	u.GPU("reserve -t h100 --disk none --image NOT::AN-IMAGE").Expect(1, "InvalidImageName")
}

func TestShellsCanRunAsAnotherUser(t *testing.T) {
	world.SetPolicy(t, func(p *v1alpha1.GPUPolicySpec) { p.ShellUID = 1000 })
	p := withSSH(world.Namespace(t))
	p.Sees("reserve -t h100 --disk none --dry-run=server", `"uid":1000`)
	p.Reserve("box -t h100")
	p.sh("touch mine && echo $(id -u) $USER > /dev/stdout").Prints("1000 dev\n")
	p.ssh("ssh", "-tt", "box.gpu", "echo hello > $SSH_TTY").Prints("hello\r\n")
}
