package journeys

import (
	"crypto/rand"
	"os"
	"strings"
	"testing"
	"time"

	. "github.com/kubectl-gpu/kubectl-gpu/e2e/harness"
)

func TestALargeJobKeepsBothSidesOfAClash(t *testing.T) {
	t.Parallel()
	p := withSSH(world.Namespace(t))
	large := make([]byte, 8<<20)
	_, _ = rand.Read(large) // It never fails.
	p.Write("project/large", string(large))
	p.Write("project/notes", "old")
	job := p.GPU("submit box -t h100 --sync project --", `cat notes; echo job > notes; cp large copy; echo waiting; until test -e /workspace/go; do sleep 0.1; done`).Background()
	job.Await("too large to go with the request")
	p.Write("project/notes", "mine")
	job.Await("oldwaiting")
	p.sh("touch /workspace/go").Expect(0)
	job.Expect(0, `"notes" is kept as "project/notes.box"`)
	if p.Read("project/notes")+p.Read("project/notes.box") != "minejob\n" || p.Read("project/copy") != string(large) {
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

// endsWith checks that a job's outcome is the same by the routes that are left once it has ended.
func (p *person) endsWith(name string, status int, texts ...string) {
	p.T.Helper()
	if shown := p.Show(name).ExitStatus; shown == nil || *shown != status {
		p.T.Errorf("show gives the status %v, want %d", shown, status)
	}
	p.GPU("logs -f "+name).Expect(status, texts...)
	p.Gone(name)
	p.GPU("logs -f "+name).Expect(status, texts...)
}

func TestAJobThatSavesAsItsTimeRunsOutHasNotSucceeded(t *testing.T) {
	t.Parallel()
	p := withSSH(world.Namespace(t))
	p.Write("project/run.sh", `trap 'echo saved | tee checkpoint; exit 0' TERM; echo working; sleep 1000 & wait`)
	job := p.GPU("submit job -t h100 --disk none --duration 15s --sync project -- sh run.sh").Background()
	job.Await("working")
	follower := p.GPU("logs -f job").Background()
	for _, route := range []*Command{job, follower} {
		route.Expect(1, "working\nsaved\n", "its time ran out")
	}
	p.endsWith("job", 1, "saved\n", "its time ran out")
	if got := p.Read("project/checkpoint"); got != "saved\n" {
		t.Errorf("got %q", got)
	}
}

func TestAJobThatOutlastsItsGraceSaysSoAndKeepsItsFiles(t *testing.T) {
	t.Parallel()
	p := withSSH(world.Namespace(t))
	p.Write("project/run.sh", `trap '' TERM; echo part > checkpoint; echo working; sleep 1000`)
	job := p.GPU("submit job -t h100 --sync project -- sh run.sh").Background()
	job.Await("working")
	p.GPU("cancel job").Expect(0)
	job.Expect(137, "Out of time to save: killed", "was cancelled")
	if got := p.Read("project/checkpoint"); got != "part\n" {
		t.Errorf("got %q", got)
	}
}

func TestLogsGivesTheLogAndTheStatusAtEveryMomentOfTheEnd(t *testing.T) {
	t.Parallel()
	p := withSSH(world.Namespace(t))
	p.GPU("submit job -t h100 --disk none --detach --",
		`echo first; until test -e /workspace/go; do sleep 0.1; done; sleep 0.5; echo last; exit 4`).Expect(0)
	p.Sees("logs job", "first")
	p.sh("touch /workspace/go").Expect(0)
	var followers []*Command
	for len(p.Pods("job")) > 0 && len(followers) < 40 {
		followers = append(followers, p.GPU("logs -f job").Background())
		time.Sleep(300 * time.Millisecond)
	}
	for _, follower := range followers {
		follower.Expect(4, "first\nlast\n")
	}
	p.endsWith("job", 4, "first\nlast\n")
}

func TestTheLogNeverKillsAJobAndNamesWhatDid(t *testing.T) {
	t.Parallel()
	p := withSSH(world.Namespace(t))
	p.Reserve("box -t b200-mig-1g --disk default")
	p.GPU("submit job -t b200-mig-1g --detach --if-disk-busy wait --", "seq 100000 && echo survived; tail /dev/zero").Expect(0)
	folder := "jobs/" + p.Show("job").ID
	p.GPU("connect box --", "mkdir -p "+folder+"; ln -s /dev/full "+folder+"/log").Expect(0)
	follower := p.GPU("logs -f job").Background()
	p.GPU("cancel box").Expect(0)
	follower.Expect(137, "no space left on device", "100000\nsurvived\n", "kubectl gpu: Out of memory: ")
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
