//go:build soak

package journeys

import (
	"cmp"
	"os"
	"path/filepath"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
	. "github.com/kubectl-gpu/kubectl-gpu/e2e/harness"
	"github.com/kubectl-gpu/kubectl-gpu/e2e/images"
	"github.com/kubectl-gpu/kubectl-gpu/e2e/sandbox"
)

func TestADockerfileIsBuiltByBuildKitAndRun(t *testing.T) {
	p := withSSH(world.Namespace(t))
	busybox, err := os.ReadFile("/bin/busybox")
	Check(t, err)
	p.Write("app/busybox", string(busybox))
	p.Write("app/Dockerfile", "FROM scratch\nCOPY busybox /bin/busybox\nRUN [\"/bin/busybox\", \"--install\", \"/bin\"]\nCOPY . /app\nRUN echo built$((1+1)) | tee /made\n")
	p.Write("app/.dockerignore", "\ufeffprivate\r\n!private/shown\r\n")
	p.Write("app/private/secret", "one")
	p.Write("app/private/shown", "")
	reserve := func(name string) *Command {
		return p.GPU("reserve "+name+" -t h100 --disk none --dockerfile app --", "cat /made; ls /app/private")
	}
	reserve("early").Expect(1, "no builder that you can use")

	_, err = world.LoadImage(t.Context(), images.Spec{
		Name: "docker.io/moby/buildkit:v0.35.1", Busybox: true, Programs: []string{"runc", world.Tool("buildkitd"), world.Tool("buildctl")},
		Config: v1.Config{Env: []string{"PATH=/usr/bin:/bin"}},
	})
	Check(t, err)
	manifests, err := world.Kubectl(t.Context(), "", "kustomize", filepath.Join(world.Checkout, "manifests", "builder"))
	Check(t, cmp.Or(err, world.Apply(t.Context(), manifests)))
	admin := p.As("admin", "--namespace=kubectl-gpu-build")
	admin.Kubectl("create rolebinding users --role kubectl-gpu-builder --group " + sandbox.UserGroup).Expect(0)
	admin.Kubectl("rollout status --timeout=90s statefulset/builder").Expect(0)
	reserve("early").Expect(1, "images.repository")

	world.SetPolicy(t, func(policy *v1alpha1.GPUPolicySpec) {
		policy.Images.Repository = "http://" + sandbox.Registry + "/boxes"
	})
	if got := reserve("first").Expect(0, "RUN echo built", " built2\n", "Built "+sandbox.Registry+"/boxes/built-for-").Stdout; got != "built2\nshown\n" {
		t.Errorf("the box has %q", got)
	}
	// Neither an ignored file nor a new time is a change.
	p.Write("app/private/secret", "two")
	p.Write("app/private/shown", "")
	reserve("second").Expect(0, "Nothing has changed, so the image is still "+p.Show("first").Image)
	p.Write("app/private/shown", "changed")
	if reserve("third").Expect(0, "Built "); p.Show("third").Image == p.Show("first").Image {
		t.Error("a changed file gave the same image")
	}

	// Another user can neither run it nor build on it.
	other, built := p.As("user2"), p.Show("first").Image
	other.GPU("reserve --like user1/first").Expect(1, "built for someone else")
	for _, dockerfile := range []string{"FROM " + built, "FROM scratch\nCOPY --from=" + built + " /made /"} {
		other.Write("app/Dockerfile", dockerfile+"\n")
		other.GPU("reserve -t h100 --disk none --dockerfile app").Expect(1, "denied by policy")
	}
	p.GPU("reserve --like first -- cat /made").Prints("built2\n")

	p.Write("app/Dockerfile", "FROM scratch\nCOPY missing /\n")
	reserve("broken").Expect(1, "missing", "nothing was reserved")
	p.GPU("show broken").Expect(1, "no reservation")
}
