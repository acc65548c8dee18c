package apitest

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
	. "github.com/kubectl-gpu/kubectl-gpu/e2e/harness"
)

func TestDebugExplainsEachLossAfterThePodsAreGone(t *testing.T) {
	t.Parallel()
	tm := newTeam(t, 3)
	tm.take("evicted -g 8")
	tm.take("preempted -g 8")
	orphan := tm.take("orphan -g 8")
	tm.queue("waiting -g 24")
	tm.GPU("debug waiting").Expect(0, "other reservations hold", "kubectl gpu availability "+tm.gpu)

	Check(t, world.Admin.SubResource("eviction").Create(t.Context(), &tm.Pods("evicted")[0], &policyv1.Eviction{}))
	Check(t, world.Admin.Delete(t.Context(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: orphan.Nodes[0]}}))
	tm.As("admin").Kubectl("create priorityclass --value=1000 " + tm.gpu).Expect(0)
	urgent := tm.stranger("", "nvidia.com/gpu", "8")
	urgent.Spec.PriorityClassName, urgent.Spec.NodeSelector = tm.gpu, map[string]string{corev1.LabelHostname: tm.Show("preempted").Nodes[0]}
	tm.create(urgent)
	for name, why := range map[string]string{"evicted": "evicted: Eviction API", "orphan": "was deleted", "preempted": "preempted: default-scheduler"} {
		tm.Gone(name)
		tm.GPU("debug "+name).Expect(0, why, "ended: Failed", "kubectl gpu reserve --like "+name)
	}
}

func TestAFullResourceQuotaIsExplained(t *testing.T) {
	t.Parallel()
	tm := newTeam(t, 1)
	tm.As("admin").Kubectl("create quota small --hard=requests.storage=1Gi,count/pods=1").Expect(0)
	tm.As("admin").Kubectl("wait --for=jsonpath={.status.used} quota/small").Expect(0)
	tm.take("box --disk default --no-wait")
	tm.Sees("debug box", "exceeded quota")
	tm.Sees("reserve --disk none --dry-run=server -t "+tm.gpu, "exceeded quota")
}

func TestTheTimelineAndWatches(t *testing.T) {
	t.Parallel()
	tm := newTeam(t, 2)
	list, free := tm.GPU("list --watch").Background(), tm.GPU("availability --watch "+tm.gpu).Background()
	free.Await("16/16")
	// Each ends in the middle of a mark, so that the picture holds as time passes.
	tm.take("whole -g 8 --duration 2h15m")
	tm.take("part -g 2 --duration 4h15m")
	tm.queue("next -g 16 --hours 1")
	list.Await("whole", "Active", "next", "Queued")
	free.Await("6/16")
	tm.Sees("availability "+tm.gpu, " #####888===8", " 66666666===8")
	for line := range strings.Lines(tm.GPU("availability " + tm.gpu).Expect(0).Stdout) {
		if len(line) > 81 || strings.Contains(line, "\x1b") {
			t.Errorf("the line %q is too long, or coloured", line)
		}
	}
}

func TestOldRecordsArePruned(t *testing.T) {
	tm := newTeam(t, 1)
	world.SetPolicy(t, func(p *v1alpha1.GPUPolicySpec) { p.RecordRetention = "2s" })
	tm.take("kept")
	tm.take("old")
	tm.GPU("cancel old").Expect(0)
	tm.Sees("show old", "no reservation")
	tm.Kubectl("get reservationrecords").Expect(0, "kept")
}
