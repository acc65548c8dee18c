package apitest

import (
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
	. "github.com/kubectl-gpu/kubectl-gpu/e2e/harness"
	"github.com/kubectl-gpu/kubectl-gpu/e2e/sandbox"
	plugin "github.com/kubectl-gpu/kubectl-gpu/plugin/client"
)

func TestAGangStartsWholeCloseAndInOneZone(t *testing.T) {
	t.Parallel()
	tm := newTeam(t, 5, func(i int, node *sandbox.Node) {
		node.Labels[corev1.LabelTopologyZone] = []string{"a", "a", "a", "b", "b"}[i]
		node.Labels["nvidia.com/gpu.clique"] = []string{"x", "y", "x", "p", "q"}[i]
	})
	if r := tm.take("near -g 16"); !slices.Equal(r.Nodes, []string{tm.nodes[0].Name, tm.nodes[2].Name}) {
		t.Errorf("the gang is on %v", r.Nodes)
	}
	pods := tm.Pods("near")
	for _, key := range []string{keys.StartedAt, keys.ExpiresAt} {
		if pods[0].Annotations[key] != pods[1].Annotations[key] {
			t.Errorf("the members differ in %s", key)
		}
	}
	// Three nodes are free, but not in one zone.
	tm.queue("wide -g 24")
	tm.Available(tm.gpu, func(a plugin.Availability) bool { return a.Queued == 1 && a.Free == 24 })
	Update(t, world, tm.nodes[1], func(n *corev1.Node) { n.Spec.Unschedulable = true })
	tm.Becomes("wide", v1alpha1.Queued, "needs 3 whole nodes in one zone, and no zone has more than 2")
}

func TestAGangOutlivesAMember(t *testing.T) {
	t.Parallel()
	tm := newTeam(t, 2)
	tm.take("gang -g 16")
	Check(t, world.Admin.SubResource("eviction").Create(t.Context(), &tm.Pods("gang")[0], &policyv1.Eviction{}))
	tm.Becomes("gang", v1alpha1.Degraded, "rank 0")
	tm.take("-g 8 --timeout 30s")
	tm.GPU("extend gang --hours 1").Expect(0)
	tm.Becomes("gang", v1alpha1.Degraded, "rank 0")
	tm.GPU("cancel gang").Expect(0)
	tm.Gone("gang")
}

// refuseBindings has the API server refuse to bind rank 1 of a gang, until allow is called.
func (tm *team) refuseBindings(name string) (allow func()) {
	const bindings = `{apiGroups: [""], apiVersions: [v1], resources: [pods/binding], operations: [CREATE]}`
	return tm.refuse(bindings, "request.name.startsWith('"+name+"-1-')", func() *Command {
		binding := fmt.Sprintf(`{"apiVersion": "v1", "kind": "Binding", "metadata": {"name": "%s-1-x"}, "target": {"name": "none"}}`, name)
		return tm.As("admin").Kubectl("create -f - --raw /api/v1/namespaces/" + tm.Namespace + "/pods/" + name + "-1-x/binding").Input(binding)
	})
}

func TestAHalfBoundGangIsFailedAndReleased(t *testing.T) {
	t.Parallel()
	tm := newTeam(t, 2)
	defer tm.refuseBindings("half")()
	tm.GPU("reserve half --disk none -g 16 -t "+tm.gpu).Expect(1, "could not be bound whole")
	tm.Gone("half")
	tm.take("-g 16 --timeout 30s")
}

func TestAGangWhoseVolumeFailsBindsNothing(t *testing.T) {
	t.Parallel()
	tm := newTeam(t, 2)
	Check(t, world.Apply(t.Context(), fmt.Sprintf(`
{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: %s}, provisioner: nobody.example, volumeBindingMode: WaitForFirstConsumer}
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data, namespace: %[1]s}, spec: {storageClassName: %[1]s, accessModes: [ReadWriteMany], resources: {requests: {storage: 1Gi}}}}`,
		tm.Namespace)))
	tm.Kubectl("apply -f -").Input(tm.manifest("gang", map[string]string{keys.GPUs: "16"}, `{"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}`)).Expect(0)
	r := tm.Until("gang", func(r v1alpha1.Reservation) bool { return r.State != v1alpha1.Queued || r.Reason != "" })
	if r.StartedAt != nil {
		t.Errorf("part of it was bound: %+v", r)
	}
	tm.take("-g 16 --timeout 30s")
}

func TestANewSchedulerFinishesAHalfBoundGang(t *testing.T) {
	tm := newTeam(t, 2)
	allow := tm.refuseBindings("half")
	tm.take("half -g 16 --no-wait")
	tm.Becomes("half", v1alpha1.Starting, "")
	resume := stop(t, "scheduler")
	allow()
	resume()
	tm.Becomes("half", v1alpha1.Active, "")
	if pods := tm.Pods("half"); pods[0].Annotations[keys.ExpiresAt] != pods[1].Annotations[keys.ExpiresAt] || pods[0].Spec.NodeName == pods[1].Spec.NodeName {
		t.Errorf("got %v and %v", pods[0].Annotations, pods[1].Annotations)
	}
}
