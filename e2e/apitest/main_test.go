// Package apitest tests the components together on a real API server, with kwok
// nodes. Each test has its own namespace and its own type of GPU.
package apitest

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http/httptest"
	"os"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
	"github.com/kubectl-gpu/kubectl-gpu/e2e/fleet"
	. "github.com/kubectl-gpu/kubectl-gpu/e2e/harness"
	"github.com/kubectl-gpu/kubectl-gpu/e2e/sandbox"
	plugin "github.com/kubectl-gpu/kubectl-gpu/plugin/client"
)

var world = &World{Cluster: sandbox.Cluster{Simulated: true, Empty: true, ServerDir: os.Getenv("KUBERNETES_SERVER_DIR")}}

var cloud fleet.EC2

func TestMain(m *testing.M) {
	endpoint := httptest.NewServer(&cloud)
	defer endpoint.Close()
	world.ComponentEnv = []string{"AWS_ENDPOINT_URL=" + endpoint.URL, "AWS_ACCESS_KEY_ID=test", "AWS_SECRET_ACCESS_KEY=test"}
	world.Main(m, "api", nil)
}

// team is user1, with nodes of a type that no other test uses.
type team struct {
	*User
	gpu   string
	nodes []*corev1.Node
}

// newTeam makes count nodes of eight GPUs in zone a, each passed to any edits first.
func newTeam(t *testing.T, count int, edits ...func(int, *sandbox.Node)) *team {
	t.Helper()
	tm := &team{User: world.Namespace(t), gpu: fmt.Sprint("x", world.Next())}
	total := 0
	for i := range count {
		node := sandbox.H100(fmt.Sprint(tm.gpu, "-", i), "a")
		for _, edit := range edits {
			edit(i, &node)
		}
		node.Labels["nvidia.com/gpu.product"] = "NVIDIA-" + tm.gpu
		tm.nodes, total = append(tm.nodes, node.Object()), total+node.Devices["nvidia.com/gpu"]
		Check(t, world.Admin.Create(t.Context(), tm.nodes[i]))
	}
	t.Cleanup(func() {
		for _, node := range tm.nodes {
			_ = world.Admin.Delete(context.Background(), node) // The test may have.
		}
	})
	if count > 0 {
		tm.Available(tm.gpu, func(a plugin.Availability) bool { return a.Free == total })
	}
	return tm
}

// mixedFrom makes the nodes from first on like the sandbox's b200-0.
func mixedFrom(first int) func(int, *sandbox.Node) {
	return func(i int, node *sandbox.Node) {
		if i >= first {
			*node = sandbox.B200(node.Name, "a")
		}
	}
}

// as returns the team as another context's user.
func (tm *team) as(context string, flags ...string) *team {
	return &team{User: tm.As(context, flags...), gpu: tm.gpu, nodes: tm.nodes}
}

// login returns the team as someone with any login, who has the user role and more groups.
func (tm *team) login(name string, groups ...string) *team {
	flags := []string{"--as=" + name, "--as-group=" + sandbox.UserGroup}
	for _, group := range groups {
		flags = append(flags, "--as-group="+group)
	}
	return tm.as("admin", flags...)
}

// boss returns someone who has only the admin role, in the team's namespace.
func (tm *team) boss() *team {
	tm.T.Helper()
	tm.As("admin").Kubectl("create rolebinding admins --clusterrole=kubectl-gpu-admin --user=boss").Expect(0)
	boss := tm.as("admin", "--as=boss")
	boss.Sees("availability", tm.gpu)
	return boss
}

// client returns a context's user as a Go program, in the team's namespace.
func (tm *team) client(context string) *plugin.Client {
	tm.T.Helper()
	user, err := world.Client(tm.T.Context(), context)
	Check(tm.T, err)
	user.Namespace = tm.Namespace
	return user
}

// take reserves the team's GPUs and waits until they are up.
func (tm *team) take(format string, args ...any) v1alpha1.Reservation {
	tm.T.Helper()
	return tm.Reserve("-t "+tm.gpu+" "+format, args...)
}

// queue makes a reservation that must have to wait.
func (tm *team) queue(format string, args ...any) v1alpha1.Reservation {
	tm.T.Helper()
	r := tm.take("--no-wait "+format, args...)
	r = tm.Until(r.Name, func(r v1alpha1.Reservation) bool {
		return r.State != v1alpha1.Queued || r.Reason != "" || r.StartBy != nil && r.ExpectedStart != nil
	})
	if r.State != v1alpha1.Queued {
		tm.T.Fatalf("%s did not have to wait: %+v", r.Name, r)
	}
	return r
}

// manifest returns a hand-written box, with more annotations and a spec in JSON.
func (tm *team) manifest(name string, annotations map[string]string, spec string) string {
	all := map[string]string{"kubectl-gpu.dev/gpu-type": tm.gpu, "kubectl-gpu.dev/disk": "none"}
	for key, value := range annotations {
		all[key] = value
	}
	metadata, err := json.Marshal(metav1.ObjectMeta{Name: name, Labels: map[string]string{"kubectl-gpu.dev/reservation": name}, Annotations: all})
	Check(tm.T, err)
	return fmt.Sprintf(`{"apiVersion": "v1", "kind": "Pod", "metadata": %s, "spec": %s}`, metadata, spec)
}

// stranger returns a pod that is not ours, in another namespace.
func (tm *team) stranger(node string, name corev1.ResourceName, quantity string) *corev1.Pod {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", GenerateName: tm.gpu + "-"},
		Spec: corev1.PodSpec{NodeName: node, NodeSelector: map[string]string{"nvidia.com/gpu.product": "NVIDIA-" + tm.gpu}, Containers: []corev1.Container{{
			Name: "main", Image: "none", Resources: corev1.ResourceRequirements{Limits: corev1.ResourceList{name: resource.MustParse(quantity)}},
		}}},
	}
	return pod
}

func (tm *team) create(pod *corev1.Pod) *corev1.Pod {
	tm.T.Helper()
	Check(tm.T, world.Admin.Create(tm.T.Context(), pod))
	tm.T.Cleanup(func() { _ = world.Admin.Delete(context.Background(), pod) }) // The test may have.
	return pod
}

// stop kills a program, and returns the function that brings it back. The test cannot be parallel.
func stop(t *testing.T, name string) (resume func()) {
	t.Helper()
	Check(t, world.Programs().Kill(t.Context(), name))
	if name == "scheduler" || name == "controller" {
		dropLease(t, name)
	}
	resume = func() {
		Check(t, world.Programs().Start(name))
		Check(t, world.WaitUntilReady(context.Background()))
	}
	t.Cleanup(resume)
	return resume
}

// dropLease spares a dead leader's successor the wait for its lease to run out.
func dropLease(t testing.TB, name string) {
	lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: keys.SystemNamespace, Name: "kubectl-gpu-" + name}}
	if err := client.IgnoreNotFound(world.Admin.Delete(context.Background(), lease)); err != nil {
		t.Error(err)
	}
}

// about checks that a time is within the start-up, grace and teardown of another.
func about(t *testing.T, what string, got *metav1.Time, want time.Time) {
	t.Helper()
	if got == nil || got.Sub(want).Abs() > time.Minute {
		t.Errorf("%s is %v, want about %v", what, got, want)
	}
}
