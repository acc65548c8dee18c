package apitest

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"cmp"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
	"github.com/kubectl-gpu/kubectl-gpu/e2e/fleet"
	. "github.com/kubectl-gpu/kubectl-gpu/e2e/harness"
	"github.com/kubectl-gpu/kubectl-gpu/e2e/sandbox"
	plugin "github.com/kubectl-gpu/kubectl-gpu/plugin/client"
)

// sliceable returns a team whose nodes have a B200's geometry, and their mig-managers.
func sliceable(t *testing.T, count int, policy func(selector map[string]string) v1alpha1.MIGPolicy) (*team, []*fleet.MIGManager) {
	tm := newTeam(t, 0)
	example, err := os.ReadFile("../../manifests/examples/mig-config.yaml")
	Check(t, errors.Join(err, world.Apply(t.Context(), "{apiVersion: v1, kind: Namespace, metadata: {name: gpu-operator}}\n---\n"+string(example))))
	var managers []*fleet.MIGManager
	for i := range count {
		node := sandbox.H100(fmt.Sprint(tm.gpu, "-", i), "a").Object()
		node.Labels["nvidia.com/gpu.product"] = "NVIDIA-" + tm.gpu + "-B200"
		tm.addNode(node)
		tm.nodes, managers = append(tm.nodes, node), append(managers, &fleet.MIGManager{Client: world.Admin, Node: node.Name})
		go managers[i].Run(t.Context())
		t.Cleanup(func() {
			if managers[i].Harmed.Load() > 0 {
				t.Errorf("%s was re-sliced while in use", node.Name)
			}
		})
	}
	tm.Available(tm.gpu, func(a plugin.Availability) bool { return a.Free == 8*count })
	world.SetPolicy(t, func(p *v1alpha1.GPUPolicySpec) {
		p.MIG = policy(map[string]string{"nvidia.com/gpu.product": tm.nodes[0].Labels["nvidia.com/gpu.product"]})
		p.MIG.ConfigDelay = "1s"
	})
	return tm, managers
}

func TestNodesAreSlicedForTheQueueAndNeverAgainstAPromise(t *testing.T) {
	tm, managers := sliceable(t, 1, func(selector map[string]string) v1alpha1.MIGPolicy {
		return v1alpha1.MIGPolicy{OnDemand: selector, Settle: "1h"}
	})
	tm.Sees("availability "+tm.gpu+"-mig-3g", "on demand")
	tm.take("running -g 8 --hours 1")
	tm.queue("promised -g 8 --hours 1")
	tm.queue("slice -t %s-mig-3g", tm.gpu)
	tm.Becomes("slice", v1alpha1.Queued, "re-sliced")
	tm.GPU("cancel running").Expect(0)
	tm.Becomes("promised", v1alpha1.Active, "")
	if managers[0].Changes.Load() != 0 {
		t.Error("the node was re-sliced ahead of a promise")
	}
	// Neither a new scheduler nor a new controller loses the change.
	resume := stop(t, "controller")
	Update(t, world, &tm.Pods("promised")[0], func(pod *corev1.Pod) { pod.Status.Phase = corev1.PodSucceeded })
	Eventually(t, func() error {
		var plan v1alpha1.GPUPlan
		return cmp.Or(world.Admin.Get(t.Context(), client.ObjectKey{Name: tm.gpu}, &plan), Want(len(plan.Layouts) == 1, "the plan has no layout"))
	})
	stop(t, "scheduler")
	Check(t, world.Programs().Start("scheduler"))
	tm.queue("too-late")
	tm.GPU("cancel too-late").Expect(0)
	resume()
	tm.Becomes("slice", v1alpha1.Active, "")
	tm.take("whole -g 4")
	tm.GPU("cancel slice whole").Expect(0)

	// It stays as it is until it has settled, and then goes back for a request that needs it whole.
	tm.queue("node -g 8")
	tm.Becomes("node", v1alpha1.Queued, "re-sliced")
	tm.Gone("whole")
	if changes := managers[0].Changes.Load(); changes != 1 {
		t.Errorf("there were %d changes", changes)
	}
	world.SetPolicy(t, func(p *v1alpha1.GPUPolicySpec) { p.MIG.Settle = "1s" })
	tm.Becomes("node", v1alpha1.Active, "")
}

func TestAFixedLayoutWaitsForItsNodeAndAFailureTakesItOut(t *testing.T) {
	tm, managers := sliceable(t, 1, func(map[string]string) v1alpha1.MIGPolicy { return v1alpha1.MIGPolicy{} })
	name, admin := tm.nodes[0].Name, tm.As("admin")
	fix := func(cut map[string]int) {
		world.SetPolicy(t, func(p *v1alpha1.GPUPolicySpec) {
			p.MIG.Fixed = []v1alpha1.FixedLayout{{NodeSelector: map[string]string{corev1.LabelHostname: name}, Sliced: []map[string]int{cut, cut}}}
		})
	}
	fix(map[string]int{"3g": 2, "1g": 1})
	admin.Sees("doctor", name, "does not fit on one GPU")

	stranger := tm.create(tm.stranger(name, "nvidia.com/gpu", "1"))
	tm.Available(tm.gpu, func(a plugin.Availability) bool { return a.Free == 7 })
	managers[0].Broken.Store(true)
	fix(map[string]int{"1g": 2, "2g": 1, "3g": 1})
	tm.take("meanwhile")
	tm.GPU("cancel meanwhile").Expect(0)
	Check(t, world.Admin.Delete(t.Context(), stranger))
	tm.Sees("availability "+tm.gpu, "0/8", "re-slicing "+name+" failed: mig-manager could not apply")

	managers[0].Broken.Store(false)
	admin.Kubectl("uncordon " + name).Expect(0)
	for suffix, free := range map[string]int{"": 6, "-mig-1g": 4, "-mig-2g": 2, "-mig-3g": 2} {
		tm.Available(tm.gpu+suffix, func(a plugin.Availability) bool { return a.Free == free })
	}
	var config corev1.ConfigMap
	Check(t, world.Admin.Get(t.Context(), client.ObjectKey{Namespace: "gpu-operator", Name: "kubectl-gpu-mig"}, &config))
	if !strings.Contains(config.Data["config.yaml"], "devices: all") || managers[0].Changes.Load() != 2 {
		t.Errorf("after %d changes the configuration is %s", managers[0].Changes.Load(), config.Data)
	}
}
