package journeys

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
	. "github.com/kubectl-gpu/kubectl-gpu/e2e/harness"
	"github.com/kubectl-gpu/kubectl-gpu/e2e/sandbox"
)

const saver = `trap 'sleep 1; echo saved; exit 3' TERM; echo working; sleep 1000 & wait`

func TestABoxEndsOnTimeAndLetsWorkBeSaved(t *testing.T) {
	t.Parallel()
	p := withSSH(world.Namespace(t))
	p.GPU("reserve box -t h100 --disk none --duration 15s --", saver).Expect(3, "working\nsaved\n")
	p.Becomes("box", v1alpha1.Expired, "")
	p.Gone("box")
	p.ssh("ssh", "box.gpu").Expect(255, "box expired at", "kubectl gpu reserve --like box")
}

func TestCancelEndsEvenWhatIgnoresIt(t *testing.T) {
	t.Parallel()
	p := newBox(t)
	stubborn := p.sh("trap '' TERM HUP; echo working; while :; do sleep 1; done").Background()
	term := p.onTerminal(p.GPU("connect"))
	stubborn.Await("working")
	term.shows(prompt)
	p.GPU("cancel box --reason", "lunch \x1b[2J").Expect(0)
	term.shows("box is ending: Cancelled: by user1: lunch  [2J")
	if status := stubborn.Result().Status; status == 0 {
		t.Error("the command succeeded")
	}
	p.Gone("box")
}

func TestReleaseFromInside(t *testing.T) {
	t.Parallel()
	p := newBox(t, "--hours 2")
	p.sh("gpu status").Expect(0, "box ends in 2h", "1 x h100")
	p.sh("gpu release").Expect(0)
	p.Becomes("box", v1alpha1.Completed, "released")
}

func TestWarningsReachEveryTerminalAndNothingElse(t *testing.T) {
	t.Parallel()
	p := newBox(t, "--duration 4m --image", tools.Name)
	plain, multiplexed := p.onTerminal(p.ssh("ssh", "box.gpu")), p.onTerminal(p.GPU("connect"))
	piped := p.sh("echo start; until [ -e done ]; do sleep 0.2; done; echo end").Background()
	multiplexed.shows(prompt)
	multiplexed.send("LANG=C.utf8 tmux new -d -s work \"" + strings.ReplaceAll(saver, "echo saved", "echo saved > /proc/1/fd/1") + "\"; exit\r")
	multiplexed.Expect(0)
	const warning = "[kubectl gpu] box ends in 5m"
	plain.shows(prompt)
	piped.Await("start")
	p.GPU("extend --until +5m5s").Expect(0)
	plain.shows(warning, "kubectl gpu extend box")
	p.sh("LANG=C.utf8 tmux capture-pane -p -t work; touch done").Expect(0, warning)
	piped.Prints("start\nend\n")

	p.GPU("extend --until +5m5s").Expect(0)
	Eventually(t, func() error {
		return Want(strings.Count(plain.screen.String(), warning) == 2, "no second warning:\n%s", plain.screen.String())
	})

	// tmux stays up until what runs in it has saved.
	logs := p.Kubectl("logs -f -c workspace " + p.Pods("box")[0].Name).Background()
	p.sh("echo following > /proc/1/fd/1").Expect(0)
	logs.Await("following")
	p.GPU("cancel box").Expect(0)
	if output := logs.Result().Stdout; !regexp.MustCompile(`(?s)stopping.*saved`).MatchString(output) {
		t.Errorf("the work was not saved:\n%s", output)
	}
}

func TestAHelperThatIgnoresSIGTERMDelaysNoPromise(t *testing.T) {
	u := world.Namespace(t)
	other := u.As("user2")
	u.Kubectl("create -f -").Input(`apiVersion: v1
kind: Pod
metadata:
  name: box
  labels: {kubectl-gpu.dev/reservation: box}
  annotations: {kubectl-gpu.dev/gpu-type: h100, kubectl-gpu.dev/gpus: "16", kubectl-gpu.dev/disk: none, kubectl-gpu.dev/duration: 8s}
spec:
  volumes: [{name: both, emptyDir: {}}]
  initContainers:
    - name: helper
      image: ` + sandbox.Workspace().Name + `
      restartPolicy: Always
      command: [sh, -c, "echo sees $NVIDIA_VISIBLE_DEVICES > /both/said; trap '' TERM; while :; do sleep 1; done"]
      volumeMounts: [{name: both, mountPath: /both}]
  containers: [{name: workspace, volumeMounts: [{name: both, mountPath: /both}]}]`).Expect(0)
	u.Becomes("box", v1alpha1.Active, "")
	u.GPU("connect box --rank 1 --", "until cat /both/said; do sleep 0.1; done").Prints("sees void\n")
	u.Kubectl("delete pod box --grace-period=200").Expect(1, "cannot give it more")
	u.Kubectl("delete pod box --force").Expect(1, "only an admin")
	next := other.Reserve("next -t h100 -g 16")
	if next.PromiseMissed() {
		t.Errorf("it started at %v, and was promised %v", next.StartedAt, next.StartBy)
	}
	// The sandbox's kubelets have Kubernetes' default, which is no limit.
	u.As("admin").GPU("doctor").Expect(0, "no limit on a pod's processes", "podPidsLimit")
}

// trainer saves a moment after SIGTERM, and says how many it got and whether its worker was still there.
// It is bash under another name, so that it is not taken for a script.
const trainer = `#!/bin/bash
exec -a train bash -c 'sleep 1000 & worker=$!; signals=0; trap "signals=\$((signals + 1))" TERM; touch ready.$0
until [ $signals != 0 ] || [ $SECONDS = "$LIMIT" ]; do sleep 0.1; done
sleep 1; kill -0 $worker && echo saved after $signals; kill $worker' "$1"
`

func TestEveryWayOfStartingAProgramLetsItSave(t *testing.T) {
	p := withSSH(world.Namespace(t))
	p.withGrace(nil)
	p.Reserve("box -t h100 --disk default --image %s", tools.Name)
	p.sh("cat > train; chmod +x train; mkdir saved").Input(trainer).Expect(0)
	ways := map[string]string{
		"plain":     "exec ./train plain > saved/plain",
		"tmux":      `LANG=C.utf8 tmux new -d "./train tmux > saved/tmux"`,
		"piped":     "./train piped | cat | tee saved/piped",
		"wrapped":   "./train wrapped > /tmp/a; sleep 0.5; cp /tmp/a saved/wrapped",
		"cleaned":   "trap 'rm -r /tmp/b' EXIT; mkdir /tmp/b; ./train cleaned > /tmp/b/c; cp /tmp/b/c saved/cleaned",
		"forwarded": "./train forwarded > saved/forwarded & trap 'kill $!; wait' TERM; wait",
		"looped":    "./train looped > saved/looped; LIMIT=1 ./train looped; touch saved/the-loop-went-on",
		"mpirun":    "mpirun --allow-run-as-root -np 1 ./train mpirun > saved/mpirun",
	}
	want := map[string]string{}
	for name, line := range ways {
		p.sh(line).Background()
		want[name] = "saved after 1\n"
	}
	p.sh(fmt.Sprintf("until [ $(ls ready.* | wc -l) = %d ]; do sleep 0.1; done", len(ways))).Expect(0)
	p.GPU("cancel box").Expect(0)
	p.GPU("cp default:saved .").Expect(0)
	p.hasFiles("saved", want)
}
