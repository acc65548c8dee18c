package apitest

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
	. "github.com/kubectl-gpu/kubectl-gpu/e2e/harness"
	"github.com/kubectl-gpu/kubectl-gpu/e2e/sandbox"
	plugin "github.com/kubectl-gpu/kubectl-gpu/plugin/client"
)

func TestSmallBoxesShareANode(t *testing.T) {
	t.Parallel()
	tm := newTeam(t, 4)
	first := tm.take("")
	for range 3 {
		if next := tm.take(""); next.Nodes[0] != first.Nodes[0] {
			t.Errorf("a box went to %s, beside free GPUs on %s", next.Nodes, first.Nodes)
		}
	}
}

func TestScatteredGPUsAreNotAWholeNode(t *testing.T) {
	t.Parallel()
	tm := newTeam(t, 4)
	first := tm.take("-g 6 --hours 2")
	for range 3 {
		tm.take("-g 6 --hours 3")
	}
	a := tm.Available(tm.gpu, func(a plugin.Availability) bool { return a.Free == 8 })
	if a.Largest != 2 || a.Sizes[3].GPUs != 8 {
		t.Fatalf("got %+v", a)
	}
	about(t, "the start shown for 8", a.Sizes[3].ExpectedStart, first.ExpiresAt.Time)
	about(t, "the start booked for 8", tm.queue("-g 8").ExpectedStart, first.ExpiresAt.Time)
}

func TestNodesThatAreDownAreUnavailable(t *testing.T) {
	t.Parallel()
	tm := newTeam(t, 8)
	set := func(down bool) {
		Update(t, world, tm.nodes[0], func(n *corev1.Node) { n.Spec.Unschedulable = down })
		Update(t, world, tm.nodes[1], func(n *corev1.Node) {
			n.Status.Conditions[0].Status = map[bool]corev1.ConditionStatus{true: "False", false: "True"}[down]
		})
	}
	set(true)
	tm.Available(tm.gpu, func(a plugin.Availability) bool { return a.Total == 64 && a.Free == 48 && a.Unavailable == 16 })
	set(false)
	tm.Available(tm.gpu, func(a plugin.Availability) bool { return a.Free == 64 && a.Unavailable == 0 })
}

func TestOtherPodsHoldGPUsWithNoEnd(t *testing.T) {
	t.Parallel()
	tm := newTeam(t, 1, mixedFrom(0))
	stranger := tm.create(tm.stranger(tm.nodes[0].Name, "nvidia.com/gpu", "3"))
	tm.create(tm.stranger(tm.nodes[0].Name, "nvidia.com/mig-1g.23gb", "1"))
	tm.Available(tm.gpu+"-mig-1g", func(a plugin.Availability) bool { return a.Free == 3 })
	if a := tm.Available(tm.gpu, func(a plugin.Availability) bool { return a.Free == 3 }); a.Sizes[2].ExpectedStart != nil {
		t.Errorf("a start was invented: %+v", a.Sizes[2])
	}
	if r := tm.queue("big -g 4"); r.ExpectedStart != nil || r.StartBy != nil {
		t.Errorf("a start was invented: %+v", r)
	}
	tm.Sees("list", "no start foreseen", "held by pods that have no end time")
	Check(t, world.Admin.Delete(t.Context(), stranger))
	tm.Becomes("big", v1alpha1.Active, "")
}

func TestWhatAvailabilityOffersStartsAtOnce(t *testing.T) {
	t.Parallel()
	tm := newTeam(t, 2)
	tm.take("-g 8 --hours 4")
	gang := tm.queue("gang -g 16 --hours 1")
	a := tm.Available(tm.gpu+" --hours 8", func(a plugin.Availability) bool { return a.Queued == 1 })
	shorter := time.Duration(a.Sizes[0].NowForSeconds) * time.Second
	if a.Largest != 0 || shorter < 5*time.Hour || shorter > 6*time.Hour {
		t.Fatalf("got %+v", a)
	}
	tm.Sees("availability "+tm.gpu, "up to 8 could start now with --duration 5h5")
	tm.take("--duration %s --timeout 30s", shorter)
	tm.Until("gang", func(r v1alpha1.Reservation) bool {
		return r.ExpectedStart.After(gang.ExpectedStart.Time) && !r.ExpectedStart.After(gang.StartBy.Time) && r.StartBy.Equal(gang.StartBy)
	})
}

func TestMixedNodeServesEverythingButGangs(t *testing.T) {
	t.Parallel()
	tm := newTeam(t, 3, mixedFrom(2))
	tm.GPU("reserve -g 24 -t "+tm.gpu).Expect(1, "in one zone is 16")
	if r := tm.take("-g 6"); r.Nodes[0] != tm.nodes[2].Name {
		t.Errorf("six GPUs broke the whole node %s", r.Nodes)
	}
	tm.GPU("reserve --disk none -g 2 -t "+tm.gpu+"-MIG-1g").Expect(0, "NCCL cannot span")
	for _, profile := range []string{"1g", "1g.23gb", "2g", "2g", "3g", "3g"} {
		tm.Reserve("-t %s-mig-%s --timeout 30s", tm.gpu, profile)
	}
	tm.GPU("reserve -g 8 -t "+tm.gpu+"-mig-1g").Expect(1, "slices cannot span nodes")
	tm.take("-g 16 --timeout 30s")
}

func TestGPUMemoryPicksTheSmallestThatStartsSoonest(t *testing.T) {
	t.Parallel()
	tm := newTeam(t, 1, mixedFrom(0))
	tm.Available(tm.gpu+"-mig-2g", func(a plugin.Availability) bool { return a.Free == 2 })
	tm.GPU("reserve --disk none -g 2 --gpu-memory 30Gi -t "+tm.gpu).Expect(0, "Chose "+tm.gpu+"-mig-2g.45gb")
	tm.Available(tm.gpu+"-mig-2g", func(a plugin.Availability) bool { return a.Free == 0 })
	if r := tm.take("--gpu-memory 30Gi"); r.Type != tm.gpu+"-mig-3g.90gb" {
		t.Errorf("got %s", r.Type)
	}
	tm.GPU("reserve --gpu-memory 1Ti -t "+tm.gpu).Expect(1, "no GPU holds 1Ti")
}

func TestSharedGPUsAreNeverSoldWhole(t *testing.T) {
	t.Parallel()
	tm := newTeam(t, 2)
	Update(t, world, tm.nodes[0], func(n *corev1.Node) { n.Labels["nvidia.com/gpu.replicas"] = "4" })
	tm.Available(tm.gpu, func(a plugin.Availability) bool { return a.Total == 8 })
	Update(t, world, tm.nodes[1], func(n *corev1.Node) { n.Labels["nvidia.com/gpu.product"] += "-MIG-1g.10gb" })
	tm.Available(tm.gpu, func(a plugin.Availability) bool { return a.Total == 0 })
	tm.Available(tm.gpu+"-mig-1g", func(a plugin.Availability) bool { return a.Free == 8 })
}

func TestConstraintsShapeThePlan(t *testing.T) {
	t.Parallel()
	tm := newTeam(t, 3, func(i int, node *sandbox.Node) { node.Labels[corev1.LabelTopologyZone] = fmt.Sprint("z", i) })
	if r := tm.take("--node-selector topology.kubernetes.io/zone=z2"); r.Nodes[0] != tm.nodes[2].Name {
		t.Errorf("the selector was ignored: %s", r.Nodes)
	}
	if r := tm.queue("--node-selector rack=none"); r.StartBy != nil {
		t.Errorf("a node that does not match was promised: %+v", r)
	}

	Check(t, world.Apply(t.Context(), fmt.Sprintf(`
{apiVersion: v1, kind: PersistentVolume, metadata: {name: %s}, spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], local: {path: /data},
  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: topology.kubernetes.io/zone, operator: In, values: [z1]}]}]}}}}`, tm.gpu)))
	tm.Kubectl("apply -f -").Input(tm.manifest("data", nil, `{"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}`)).Expect(0)
	tm.Becomes("data", v1alpha1.Queued, "claim data does not exist")
	Check(t, world.Apply(t.Context(), fmt.Sprintf(`
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data, namespace: %s},
  spec: {volumeName: %s, storageClassName: "", accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}`, tm.Namespace, tm.gpu)))
	if r := tm.Becomes("data", v1alpha1.Active, ""); r.Nodes[0] != tm.nodes[1].Name {
		t.Errorf("the volume's zone was ignored: %s", r.Nodes)
	}

	// The one whole node left loses its CPU to another pod, and then gains a taint.
	hog := tm.create(tm.stranger(tm.nodes[0].Name, "cpu", "100"))
	tm.Available(tm.gpu, func(a plugin.Availability) bool { return a.Largest == 7 })
	Update(t, world, tm.nodes[0], func(n *corev1.Node) { n.Spec.Taints = []corev1.Taint{{Key: "repair", Effect: "NoSchedule"}} })
	Check(t, world.Admin.Delete(t.Context(), hog))
	tm.Available(tm.gpu, func(a plugin.Availability) bool { return a.Unavailable == 8 })
	tm.queue("-g 8")
	tm.Kubectl("apply -f -").Input(tm.manifest("tolerant", nil, `{"tolerations": [{"key": "repair", "operator": "Exists"}]}`)).Expect(1, "an admin can add them")
	Update(t, world, &v1alpha1.GPUType{ObjectMeta: metav1.ObjectMeta{Name: tm.gpu}}, func(gpuType *v1alpha1.GPUType) {
		gpuType.Spec.Tolerations = []corev1.Toleration{{Key: "repair", Operator: corev1.TolerationOpExists}}
	})
	tm.Sees("reserve --disk none --dry-run=server -t "+tm.gpu, "key: repair")
	tm.take("tolerant -g 8 --no-wait")
	tm.Becomes("tolerant", v1alpha1.Active, "")
}

func TestANodeThatAStockFilterRefusesIsNotRetriedForEver(t *testing.T) {
	t.Parallel()
	tm := newTeam(t, 1)
	Update(t, world, tm.nodes[0], func(n *corev1.Node) { delete(n.Status.Allocatable, "pods"); delete(n.Status.Capacity, "pods") })
	tm.take("full --no-wait")
	tm.Becomes("full", v1alpha1.Queued, "refused it: Too many pods")
	Update(t, world, tm.nodes[0], func(n *corev1.Node) { n.Status = sandbox.H100("", "").Object().Status })
	tm.Becomes("full", v1alpha1.Active, "")
}

func TestCPUNodesBecomeATypeOfTheirOwn(t *testing.T) {
	t.Parallel()
	tm := newTeam(t, 1)
	node := sandbox.Node{Name: "arm-0", Labels: map[string]string{corev1.LabelArchStable: "arm64"}}.Object()
	Check(t, world.Admin.Create(t.Context(), node))
	tm.Available("cpu-arm", func(a plugin.Availability) bool { return a.Free == 172 })
	if r := tm.Reserve("-t cpu-arm --cpus 100 --duration 6d"); r.Nodes[0] != node.Name || r.CPUs != 100 || r.GPUs != 0 {
		t.Errorf("got %+v", r)
	}
	if r := tm.Reserve("-t cpu-arm --cpus 100 --no-wait"); r.State != v1alpha1.Queued {
		t.Errorf("got %+v", r)
	}
}
