//go:build soak

package journeys

import (
	"crypto/rand"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
	. "github.com/kubectl-gpu/kubectl-gpu/e2e/harness"
	"github.com/kubectl-gpu/kubectl-gpu/e2e/sandbox"
)

// Each of these outlasts one of a job's own waits, which is too slow for `make test`.

func TestSlowJobARankStartsLongAfterTheFirst(t *testing.T) {
	p := withSSH(world.Namespace(t))
	large := make([]byte, 8<<20)
	_, _ = rand.Read(large) // It never fails.
	p.Write("project/large", string(large))
	world.SetPolicy(t, func(policy *v1alpha1.GPUPolicySpec) { policy.Startup = "10m" })
	p.Sees("reserve -t h100 --disk none --dry-run=server", `"startup":600`)
	image := sandbox.Workspace()
	image.Name = sandbox.ImageName("late")
	_, err := world.LoadImage(t.Context(), image)
	Check(t, err)
	Check(t, world.RemoveImage(t.Context(), "h100-1", image.Name))

	job := p.GPU("submit job -t h100 -g 16 --disk none --sync project --image "+image.Name+" --", "wc -c < large > $NODE_RANK").Background()
	job.Await("job is starting on")
	if nodes := p.Becomes("job", v1alpha1.Starting, "").Nodes; nodes[1] != "h100-1" {
		t.Fatalf("rank 1 is not the late one: %q", nodes)
	}
	time.Sleep(100 * time.Second)
	image.Files["/changed"] = "so that it is loaded again"
	_, err = world.LoadImage(t.Context(), image)
	Check(t, err)
	job.Expect(0)
	if got := p.Read("project/0") + p.Read("project/1"); got != "8388608\n8388608\n" {
		t.Errorf("got %q", got)
	}
}

func TestSlowJobALostRanksFilesAreKeptAsTheyWereStaged(t *testing.T) {
	p := withSSH(world.Namespace(t))
	p.Write("project/run.sh", "echo made > $NODE_RANK; echo working; sleep 1000")
	job := p.GPU("submit job -t h100 -g 16 --sync project -- sh run.sh").Background()
	job.Await("[0] working", "[1] working")
	p.sh("until test -e jobs/*/ranks/1/1; do sleep 0.2; done").Expect(0)
	lost := p.Pods("job")[1]
	p.As("admin").Kubectl("delete pod --now --wait=false " + lost.Name).Expect(0)
	p.killContainer(&lost)
	// Its program may get the signal first, or go with its container.
	if result := job.Result(); result.Status == 0 || !strings.Contains(result.Stdout, "rank 1") {
		t.Errorf("got %+v", result)
	}
	if got := p.Read("project/0") + p.Read("project/1"); got != "made\nmade\n" {
		t.Errorf("got %q", got)
	}
}

func TestSlowJobARankStaysWhileItHasTheOnlyCopy(t *testing.T) {
	p := withSSH(world.Namespace(t))
	p.Write("project/run.sh", "echo made > $NODE_RANK; test $NODE_RANK = 1 || touch ../ranks; sleep 1")
	p.GPU("submit job -t h100 -g 16 --sync project -- sh run.sh").Expect(1, "rank 1 still has them", "its box is still up")
	p.GPU("cp --rank 1 job:jobs/" + p.Show("job").ID + "/work/1 project").Expect(0)
	if got := p.Read("project/0") + p.Read("project/1"); got != "made\nmade\n" {
		t.Errorf("got %q", got)
	}
	p.GPU("cancel job").Expect(0)
	p.Gone("job")
}

func TestSlowJobAPausedReaderKeepsNoGPUs(t *testing.T) {
	p := withSSH(world.Namespace(t))
	p.GPU("submit job -t h100 --disk none --detach --", "sleep 3; seq 2000000").Expect(0)
	unread, log, err := os.Pipe()
	Check(t, err)
	defer unread.Close()
	pager := p.GPU("logs -f job")
	pager.Stdout = log
	pager.Background()
	p.Becomes("job", v1alpha1.Completed, "")
}
