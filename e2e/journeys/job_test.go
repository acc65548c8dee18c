package journeys

import (
	"crypto/rand"
	"os"
	"strings"
	"testing"

	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
	. "github.com/kubectl-gpu/kubectl-gpu/e2e/harness"
)

func TestALargeJobSparesNewerLocalFiles(t *testing.T) {
	t.Parallel()
	p := withSSH(world.Namespace(t))
	large := make([]byte, 8<<20)
	_, _ = rand.Read(large) // It never fails.
	p.Write("project/large", string(large))
	p.Write("project/notes", "old")
	job := p.GPU("submit box -t h100 --sync project --", `echo job > notes; cp large copy; echo waiting; until test -e /workspace/go; do sleep 0.1; done`).Background()
	job.Await("too large to go with the request", "waiting")
	p.Write("project/notes", "mine")
	p.sh("touch /workspace/go").Expect(0)
	job.Expect(0, "Kept your newer notes")
	if p.Read("project/notes") != "mine" || p.Read("project/copy") != string(large) {
		t.Error("the results are wrong")
	}
}

func TestAJobOutlivesItsClient(t *testing.T) {
	t.Parallel()
	p := withSSH(world.Namespace(t))
	job := p.GPU("submit box -t h100 --", `echo first; until test -e /workspace/go; do sleep 0.1; done; echo last; exit 5`).Background()
	job.Await("first")
	Check(t, job.Process.Signal(os.Kill))
	follower := p.GPU("logs -f box").Background()
	follower.Await("first")
	p.sh("touch /workspace/go").Expect(0)
	follower.Expect(5, "first\nlast\n")
	p.Gone("box")
	p.GPU("debug box").Expect(0, "status 5", "last")
	if theirs := p.As("user2").GPU("debug user1/box").Expect(0, "status 5").Stdout; strings.Contains(theirs, "first") {
		t.Errorf("another user reads the log:\n%s", theirs)
	}
}

// It takes every H100, so it is not parallel.
func TestOneFailedRankEndsTheJob(t *testing.T) {
	p := withSSH(world.Namespace(t))
	p.Write("project/run.sh", `echo "rank $NODE_RANK of $NNODES" | tee result; test $NODE_RANK = 0 && exec sleep 1000; sleep 1; exit 7`)
	p.GPU("submit job -t h100 -g 16 --sync project -- sh run.sh").Expect(7, "rank 0 of 2", "rank 1 of 2")
	if got := p.Read("project/result") + p.Read("project/rank-1/result"); got != "rank 0 of 2\nrank 1 of 2\n" {
		t.Errorf("got %q", got)
	}
	p.Becomes("job", v1alpha1.Failed, "status 7")
}

func TestDebugExplainsAFailedMount(t *testing.T) {
	t.Parallel()
	u := world.Namespace(t)
	u.Kubectl("create -f -").Input(`apiVersion: v1
kind: Pod
metadata: {name: box, labels: {kubectl-gpu.dev/reservation: box}, annotations: {kubectl-gpu.dev/gpu-type: h100, kubectl-gpu.dev/disk: none}}
spec:
  volumes: [{name: settings, configMap: {name: absent}}]
  containers: [{name: workspace, volumeMounts: [{name: settings, mountPath: /settings}]}]`).Expect(0)
	u.Sees("debug box", "FailedMount", `"absent" not found`)
	u.GPU("cancel box").Expect(0)
	u.Gone("box")
	u.Sees("debug box", `"absent" not found`)
}

func TestTheGuideAsksAndPrintsTheCommand(t *testing.T) {
	t.Parallel()
	p := withSSH(world.Namespace(t))
	term := p.onTerminal(p.GPU("reserve box --env TOKEN=secret --no-connect"))
	for _, step := range [][2]string{{"Which type?", "\r"}, {"slice 1g", "\r"}, {"For how long?", "\x1b[A\r"}, {"Which disk?", "\x1b[B\r"}} {
		term.shows(step[0])
		term.send(step[1])
	}
	term.shows("Next time: kubectl gpu reserve box --env TOKEN --no-connect", "-t b200 -g 1 --duration 4h --disk none")
	term.Expect(0)
	if r := p.Show("box"); r.Type != "b200" || r.GPUs != 1 || r.Disk != "none" {
		t.Errorf("got %+v", r)
	}
}
