//go:build soak

package journeys

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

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
