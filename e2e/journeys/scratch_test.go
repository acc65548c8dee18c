//go:build soak

package journeys

import (
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
)

// A kubelet measures volumes once a minute or two, which is too slow for `make test`.
func TestABoxThatFillsItsScratchSpaceEndsAndSaysWhy(t *testing.T) {
	world.SetPolicy(t, func(policy *v1alpha1.GPUPolicySpec) { policy.Scratch = new(resource.MustParse("1Gi")) })
	u := world.Namespace(t)
	for name, megabytes := range map[string]string{"under": "900", "over": "1100"} {
		u.Reserve("%s -t h100 --disk none", name)
		u.GPU("connect "+name+" --", "dd if=/dev/zero of=/workspace/fill bs=1M count="+megabytes).Expect(0)
	}
	for deadline := time.Now().Add(3 * time.Minute); u.Show("over").State == v1alpha1.Active && time.Now().Before(deadline); {
		time.Sleep(time.Second)
	}
	u.Becomes("over", v1alpha1.Failed, "1Gi")
	u.GPU("connect under -- true").Expect(0)
}
