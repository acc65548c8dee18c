//go:build soak

package journeys

import (
	"crypto/rand"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
	. "github.com/kubectl-gpu/kubectl-gpu/e2e/harness"
	"github.com/kubectl-gpu/kubectl-gpu/e2e/sandbox"
)

// withPyTorch puts conda-forge's PyTorch at /datasets/pytorch, and returns an image with the C library that it needs.
func (p *person) withPyTorch() (image string) {
	p.SharedClaim("pytorch")
	var claim corev1.PersistentVolumeClaim
	Check(p.T, world.Admin.Get(p.T.Context(), client.ObjectKey{Namespace: p.Namespace, Name: "pytorch"}, &claim))
	p.Command("cp", "-al", pyTorchDir()+"/.", filepath.Join(world.VolumeDir(), claim.Spec.VolumeName)).Expect(0)

	spec := sandbox.Workspace()
	spec.Name, spec.Copies = sandbox.ImageName("pytorch"), map[string]string{}
	for _, name := range strings.Fields("libm.so.6 libpthread.so.0 libdl.so.2 librt.so.1 libutil.so.1 libresolv.so.2") {
		found, _ := filepath.Glob("/lib/*-linux-gnu/" + name) // The pattern is well formed.
		for _, library := range found {
			spec.Copies[library] = library
		}
	}
	spec.Files["/bin/torchrun"] = "#!/bin/sh\nexec /datasets/pytorch/bin/python /datasets/pytorch/bin/torchrun \"$@\"\n"
	_, err := world.LoadImage(p.T.Context(), spec)
	Check(p.T, err)
	return spec.Name
}

func pyTorchDir() string { return filepath.Join(world.Checkout, ".cache", "pytorch") }

func TestPyTorchSavesAShardedCheckpointAsItsTimeRunsOut(t *testing.T) {
	p := withSSH(world.Namespace(t))
	image := p.withPyTorch()
	world.SetPolicy(t, func(policy *v1alpha1.GPUPolicySpec) {
		policy.Grace, policy.Shared.DatasetClaims = "60s", []string{"pytorch"}
	})
	p.Sees("reserve -t h100 --disk none --dry-run=server", `"grace":60`)
	for _, name := range []string{"train.py", "load.py"} {
		text, err := os.ReadFile(filepath.Join("testdata", "pytorch", name))
		Check(t, err)
		p.Write("project/"+name, string(text))
	}
	job := p.GPU("submit job -t h100 -g 16 --duration 60s --sync project --image " + image + " -- torchrun --nproc-per-node 1 train.py")
	output := job.Expect(1, "[0] saved after 1 signal", "[1] saved after 1 signal", "its time ran out").Stdout
	if strings.Contains(output, "Traceback") {
		t.Errorf("something failed:\n%s", output)
	}
	p.Command(filepath.Join(pyTorchDir(), "bin", "python"), "project/load.py", "project").Expect(0, "the checkpoint is whole")
}

// It is here because it must outlast the time that a job gives its plugin to connect.
func TestARankStartsLongAfterTheFirst(t *testing.T) {
	p := withSSH(world.Namespace(t))
	large := make([]byte, 8<<20)
	_, _ = rand.Read(large) // It never fails.
	p.Write("project/large", string(large))
	late, err := os.FindProcess(world.NodePrograms("h100-1").PID("containerd"))
	Check(t, err)
	Check(t, late.Signal(syscall.SIGSTOP))
	resume := func() { Check(t, late.Signal(syscall.SIGCONT)) }
	defer resume()

	job := p.GPU("submit job -t h100 -g 16 --disk none --sync project --", "wc -c < large > $NODE_RANK").Background()
	if nodes := p.Becomes("job", v1alpha1.Starting, "").Nodes; nodes[1] != "h100-1" {
		t.Fatalf("rank 1 is not the late one: %q", nodes)
	}
	time.Sleep(100 * time.Second)
	resume()
	job.Expect(0)
	if got := p.Read("project/0") + p.Read("project/1"); got != "8388608\n8388608\n" {
		t.Errorf("got %q", got)
	}
}

// It is here because it must wait for a rank's files to be staged.
func TestALostRanksFilesAreKeptAsTheyWereStaged(t *testing.T) {
	p := withSSH(world.Namespace(t))
	p.Write("project/run.sh", "echo made > $NODE_RANK; echo working; sleep 1000")
	job := p.GPU("submit job -t h100 -g 16 --sync project -- sh run.sh").Background()
	job.Await("[0] working", "[1] working")
	p.sh("until test -e jobs/*/ranks/1/1; do sleep 0.2; done").Expect(0)
	lost := p.Pods("job")[1]
	p.As("admin").Kubectl("delete pod --now --wait=false " + lost.Name).Expect(0)
	p.killContainer(&lost)
	// Its program may get the signal first, or go with its container.
	if result := job.Result(); result.Status == 0 || !strings.Contains(result.Stdout, "some files of rank 1 may be missing") {
		t.Errorf("got %+v", result)
	}
	if got := p.Read("project/0") + p.Read("project/1"); got != "made\nmade\n" {
		t.Errorf("got %q", got)
	}
}
