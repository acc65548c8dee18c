package apitest

import (
	"net/http"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
	. "github.com/kubectl-gpu/kubectl-gpu/e2e/harness"
)

func TestDoctorGivesTheFixForEachFault(t *testing.T) {
	tm := newTeam(t, 4)
	admin := tm.As("admin")
	tm.GPU("doctor").Expect(0, "takes you for user1", "a user's rights, and no more", "you can have a disk", "needs an admin's rights", "ssh-config --install", "protection: Taint")
	admin.GPU("doctor").Expect(0, "you are an admin here", "4 GPU nodes", "StorageClass zonal", "snapshots are made in the class zonal")

	admin.GPU("doctor --as nobody").Expect(1, "not one of its users", "--clusterrole kubectl-gpu-user --user nobody")
	admin.Kubectl("create rolebinding wide --clusterrole edit --user user1").Expect(0)
	tm.Sees("doctor", "create pods/exec", "get secrets", "reaches other people's boxes")
	tm.As("admin", "--namespace=default").GPU("doctor").Expect(1, "default does not take reservations", "kubectl-gpu.dev/enabled=true")

	Update(t, world, tm.nodes[0], func(n *corev1.Node) { delete(n.Labels, "nvidia.com/gpu.product") })
	Update(t, world, tm.nodes[1], func(n *corev1.Node) { n.Status.Allocatable["nvidia.com/gpu"] = resource.Quantity{} })
	Update(t, world, tm.nodes[2], func(n *corev1.Node) { n.Labels["nvidia.com/gpu.product"] += "-MIG-INVALID" })
	Update(t, world, tm.nodes[3], func(n *corev1.Node) { n.Labels["nvidia.com/gpu.replicas"] = "4" })
	// With the webhook down, a policy is stored unchecked.
	resume := stop(t, "webhook")
	world.SetPolicy(t, func(p *v1alpha1.GPUPolicySpec) {
		p.Disks.StorageClass, p.Disks.SnapshotClass, p.Grow, p.Images.Repository = "typo", "typo", map[string]int{"h10": 1}, "registry.example.com/boxes"
	})
	tm.GPU("doctor").Expect(1, "the webhook is not running, so nothing can be reserved", "component=webhook")
	resume()
	admin.GPU("doctor").Expect(1, "-0: no label names its GPUs", "-1: no GPU is offered", "mig.strategy to mixed", "-3: its GPUs are time-sliced",
		"StorageClass typo does not exist", "no VolumeSnapshotClass", `"h10", which is not a type`, "no builder")

	for name, effect := range map[string]string{"scheduler": "nothing can start", "controller": "nobody can get into"} {
		resume := stop(t, name)
		tm.GPU("doctor").Expect(1, "the "+name+" is not running, so "+effect, "component="+name)
		resume()
	}
}

// With every answer held back until all the requests are in, a command that needed a second round would hang.
func TestListAndAvailabilityTakeOneRoundTrip(t *testing.T) {
	t.Parallel()
	tm := newTeam(t, 1)
	tm.take("running -g 8")
	tm.queue("waiting")
	for line, requests := range map[string]int64{"list": 3, "availability": 3, "availability " + tm.gpu: 4, "show waiting": 3} {
		var arrived atomic.Int64
		var counting atomic.Bool
		all := make(chan struct{})
		u := tm.Through(func(r *http.Request) {
			if !counting.Load() {
				return
			}
			if arrived.Add(1) == requests {
				close(all)
			}
			select {
			case <-all:
			case <-r.Context().Done():
			}
		})
		u.GPU("show waiting").Expect(0) // This caches who the user is.
		counting.Store(true)
		if u.GPU(line).Expect(0, tm.gpu); arrived.Load() != requests {
			t.Errorf("%s made %d requests", line, arrived.Load())
		}
	}
}
