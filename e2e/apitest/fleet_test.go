package apitest

import (
	"context"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
	"github.com/kubectl-gpu/kubectl-gpu/e2e/fleet"
	. "github.com/kubectl-gpu/kubectl-gpu/e2e/harness"
	"github.com/kubectl-gpu/kubectl-gpu/e2e/sandbox"
	plugin "github.com/kubectl-gpu/kubectl-gpu/plugin/client"
)

func (tm *team) nodeIs(name string, holds func(*corev1.Node) bool) *corev1.Node {
	tm.T.Helper()
	var node *corev1.Node
	Eventually(tm.T, func() error {
		node = &corev1.Node{}
		err := world.Admin.Get(tm.T.Context(), client.ObjectKey{Name: name}, node)
		return Want(err == nil && holds(node), "node %s has %v, %v and %+v (%v)", name, node.Labels, node.Annotations, node.Spec, err)
	})
	return node
}

func (tm *team) addNode(node *corev1.Node) {
	Check(tm.T, world.Admin.Create(tm.T.Context(), node))
	tm.T.Cleanup(func() { Check(tm.T, client.IgnoreNotFound(world.Admin.Delete(context.Background(), node))) })
}

func TestThePlanFillsTheTimeBeforeMaintenance(t *testing.T) {
	tm := newTeam(t, 1)
	tm.take("early -g 2 --hours 3")
	start := time.Now().Add(2 * time.Hour).Truncate(time.Second)
	world.SetPolicy(t, func(p *v1alpha1.GPUPolicySpec) {
		p.Maintenance = []v1alpha1.Maintenance{{Type: tm.gpu, Start: metav1.NewTime(start), End: metav1.NewTime(start.Add(3 * time.Hour)), Reason: "new driver"}}
	})
	tm.Sees("availability --hours 4 "+tm.gpu, "1 node out from", "(maintenance: new driver)", "xxxxxx", "could start now with --duration 1h5")
	tm.Sees("show early", "Its nodes have maintenance from", "new driver")
	about(t, "the start of a long request", tm.queue("long --hours 4").ExpectedStart, start.Add(3*time.Hour))
	tm.take("short --hours 1")
	tm.GPU("extend short --hours 2").Expect(1, "can be extended by only 5", "maintenance: new driver")

	world.SetPolicy(t, func(p *v1alpha1.GPUPolicySpec) { p.Maintenance = nil })
	tm.Becomes("long", v1alpha1.Active, "")
	tm.Until("early", func(r v1alpha1.Reservation) bool { return r.Notices == nil })
}

func TestNoBoxOutlivesItsCapacityBlock(t *testing.T) {
	tm := newTeam(t, 0)
	end := time.Now().Add(5 * time.Hour).Truncate(time.Second)
	instance := func(id, reservation string, labels map[string]string) string {
		node := sandbox.H100(tm.gpu+"-"+id, "a").Object()
		node.Spec.ProviderID, node.Labels["nvidia.com/gpu.product"], node.Labels["pool"] = "aws:///us-east-2a/"+id, "NVIDIA-"+tm.gpu, reservation
		maps.Copy(node.Labels, labels)
		tm.addNode(node)
		return node.Name
	}
	instances := []fleet.Instance{
		{ID: "i-1", Type: "p5.48xlarge", Reservation: "capacity-block", End: end, Layers: []string{"nn-a", "nn-b", "nn-c"}},
		{ID: "i-2", Type: "p6e-gb200.36xlarge", Reservation: "capacity-block", End: end, Layers: []string{"nn-a", "nn-b", "nn-d"}},
		{ID: "i-3", Type: "p5.48xlarge", Reservation: "default", End: end},
	}
	cloud.Set("DescribeCapacityReservations", instances...)
	world.SetPolicy(t, func(p *v1alpha1.GPUPolicySpec) { p.AWS = &v1alpha1.AWSPolicy{Region: "us-east-2"} })
	block := instance("i-1", "block", map[string]string{"eks.amazonaws.com/capacityType": "CAPACITY_BLOCK"})
	ultra := instance("i-2", "unlabelled", map[string]string{"topology.k8s.aws/network-node-layer-1": "kept"})
	ordinary := instance("i-3", "ordinary", nil)

	// A denied call stops neither the other calls nor the other nodes.
	tm.nodeIs(block, func(n *corev1.Node) bool { return n.Labels["topology.k8s.aws/network-node-layer-3"] == "nn-c" })
	tm.Sees("availability "+tm.gpu, "16/24", "the end of its Capacity Block has not been read")
	tm.As("admin").Sees("doctor", "UnauthorizedOperation")
	tm.take("unaware --hours 8 --node-selector pool=unlabelled")

	cloud.Set("", instances...)
	world.SetPolicy(t, func(p *v1alpha1.GPUPolicySpec) { p.ClusterDomain = "cluster.local" }) // Any change has it ask again.
	tm.nodeIs(block, func(n *corev1.Node) bool {
		return keys.ParseTime(n.Annotations[keys.NodeEnd]).Equal(end.Add(-40 * time.Minute))
	})
	shortened := tm.Until("unaware", func(r v1alpha1.Reservation) bool { return r.ExpiresAt.Time.Before(end) })
	about(t, "the end of a box that began before its node's was known", shortened.ExpiresAt, end.Add(-70*time.Minute))
	tm.nodeIs(ultra, func(n *corev1.Node) bool { return n.Labels["topology.k8s.aws/network-node-layer-1"] == "kept" })
	tm.nodeIs(ordinary, func(n *corev1.Node) bool { return n.Annotations[keys.NodeEnd] == "" })

	tm.take("fits --hours 4 --node-selector pool=block")
	tm.GPU("extend fits --hours 1").Expect(1, "can be extended by only 1", "leaving the cluster")
	tm.queue("outlives --hours 5 --node-selector pool=block")
	tm.Becomes("outlives", v1alpha1.Queued, "ask for less time")
	if got := tm.take("-g 8 --hours 8").Nodes; got[0] != ordinary {
		t.Errorf("a long request went to %v", got)
	}
}

func TestATypeGrowsFromZeroOnlyForRequestsThatLackRoom(t *testing.T) {
	tm := &team{User: world.Namespace(t), gpu: "h200"}
	world.SetPolicy(t, func(p *v1alpha1.GPUPolicySpec) {
		p.AWS, p.Grow = &v1alpha1.AWSPolicy{Region: "us-east-2", InstanceTypes: []string{" P5en.48xlarge"}}, map[string]int{"h200": 3}
		p.Quotas = []v1alpha1.Quota{{Name: "one-node", Users: []string{"user1"}, GPUs: map[string]int32{"h200": 8}}}
	})
	tm.Sees("availability", "h200", "141Gi", "1-24: on demand")
	template := func(name, capacity string) *corev1.Node {
		node := sandbox.H100(name, "a").Object()
		maps.Copy(node.Labels, map[string]string{corev1.LabelInstanceTypeStable: "p5en.48xlarge", "nvidia.com/gpu.product": "NVIDIA-H200", "karpenter.sh/capacity-type": capacity})
		node.Spec.ProviderID = "test://" + name
		return node
	}
	buys := func(capacity string, names ...string) {
		t.Helper()
		Eventually(t, func() error {
			var pods corev1.PodList
			Check(t, world.Admin.List(t.Context(), &pods, client.InNamespace(tm.Namespace)))
			var got []string
			for _, pod := range pods.Items {
				if fleet.WouldBuy(&pod, template("new", capacity)) {
					got = append(got, pod.Labels[keys.Reservation])
				}
			}
			return Want(slices.Equal(got, names), "a %s node would be bought for %v, want %v", capacity, got, names)
		})
	}
	tm.GPU("reserve first -t h200 -g 8 --no-wait --disk none").Expect(0, "first is queued: it waits for the autoscaler")
	tm.queue("over-quota -g 8")
	other := tm.as("user2")
	other.queue("cheap -g 8 --spot --disk default")
	other.queue("same-disk --disk default --if-disk-busy wait")
	buys("on-demand", "cheap", "first")
	buys("spot", "cheap")

	tm.addNode(template("h200-spot", "spot"))
	other.Becomes("cheap", v1alpha1.Active, "")
	tm.Sees("availability h200", "8 are on spot nodes")
	buys("on-demand", "first")
	tm.addNode(template("h200-0", "on-demand"))
	tm.Becomes("first", v1alpha1.Active, "")
	other.queue("booked -g 8 --at %s", time.Now().UTC().Add(100*time.Hour).Format(time.RFC3339))
	other.queue("gang -g 16")
	buys("on-demand", "gang", "gang")
	other.GPU("cancel gang").Expect(0)

	pinned := func(n *corev1.Node) bool {
		return n.Annotations["karpenter.sh/do-not-disrupt"] == "true" && n.Annotations["cluster-autoscaler.kubernetes.io/scale-down-disabled"] == "true"
	}
	tm.nodeIs("h200-0", pinned)
	tm.GPU("cancel over-quota").Expect(0)
	other.GPU("cancel booked same-disk").Expect(0)
	tm.nodeIs("h200-0", func(n *corev1.Node) bool { return len(n.Annotations) == 0 })

	policy, err := os.ReadFile("../../manifests/examples/iam-policy.json")
	Check(t, err)
	for _, call := range cloud.Calls() {
		if !strings.Contains(string(policy), `"ec2:`+call+`"`) {
			t.Errorf("the IAM policy lacks %s", call)
		}
	}
}

func TestSpotNodesAreOnlyForThoseWhoAsk(t *testing.T) {
	t.Parallel()
	tm := newTeam(t, 1)
	Update(t, world, tm.nodes[0], func(n *corev1.Node) {
		n.Labels["kubernetes.azure.com/scalesetpriority"] = "spot"
		n.Spec.Taints = []corev1.Taint{{Key: "kubernetes.azure.com/scalesetpriority", Value: "spot", Effect: corev1.TaintEffectNoSchedule}}
	})
	tm.Available(tm.gpu, func(a plugin.Availability) bool { return a.Spot == 8 && a.Free == 0 && a.Unavailable == 0 })
	tm.queue("careful")
	tm.Becomes("careful", v1alpha1.Queued, "--spot")
	tm.take("bold --spot")
	tm.Reserve("again --like bold")
	Update(t, world, tm.nodes[0], func(n *corev1.Node) { n.Spec.Unschedulable = true })
	tm.Sees("list", "bold: Spot node "+tm.nodes[0].Name+" is being taken back", "again: Spot node")
}
