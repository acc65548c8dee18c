package apitest

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
	. "github.com/kubectl-gpu/kubectl-gpu/e2e/harness"
	"github.com/kubectl-gpu/kubectl-gpu/e2e/sandbox"
	"github.com/kubectl-gpu/kubectl-gpu/e2e/supervise"
	plugin "github.com/kubectl-gpu/kubectl-gpu/plugin/client"
)

func request(gpu, name string, gpus int, duration time.Duration) plugin.Request {
	return plugin.Request{Name: name, Type: gpu, GPUs: gpus, Duration: duration, Disk: "none"}
}

func TestAPromiseIsMadeAndAnEarlyReleaseBeatsIt(t *testing.T) {
	t.Parallel()
	tm := newTeam(t, 1)
	first := tm.take("first -g 8 --hours 4")
	second := tm.queue("second -g 8 --hours 2")
	about(t, "the expected start", second.ExpectedStart, first.ExpiresAt.Time)
	about(t, "the promise", second.StartBy, first.ExpiresAt.Add(2*time.Hour))
	about(t, "the third's start", tm.queue("third -g 8 --hours 3").ExpectedStart, first.ExpiresAt.Add(2*time.Hour))
	tm.GPU("show second").Expect(0, "Other pods could delay the start")
	if conditions := tm.Pods("second")[0].Status.Conditions; len(conditions) > 0 {
		t.Errorf("an autoscaler would act on %v", conditions)
	}

	tm.GPU("cancel first").Expect(0)
	started := tm.Becomes("second", v1alpha1.Active, "")
	tm.Until("third", func(r v1alpha1.Reservation) bool { return r.ExpectedStart.Sub(started.ExpiresAt.Time) < time.Minute })
}

func TestExtend(t *testing.T) {
	t.Parallel()
	tm := newTeam(t, 2)
	before := tm.take("gang -g 16 --hours 4")
	tm.GPU("show").Expect(0, "Can extend:     by 44h")
	extended := JSON[v1alpha1.Reservation](tm.User, "extend --hours 1")
	for _, pod := range tm.Pods("gang") {
		if got := keys.ParseTime(pod.Annotations[keys.ExpiresAt]); !got.Equal(before.ExpiresAt.Add(time.Hour)) || !got.Equal(extended.ExpiresAt.Time) {
			t.Errorf("%s ends at %v", pod.Name, got)
		}
	}
	tm.GPU("extend --hours 44").Expect(1, "can be extended by only 43h", "policy lets a box run for 48h")
	tm.GPU("extend --until +1h").Expect(1, "already ends later")

	waiting := tm.queue("waiting")
	tm.GPU("extend waiting --hours 1").Expect(1, "has not started")
	tm.GPU("extend gang --hours 8").Expect(1, "can be extended by only 2h1", "promised to another", "extend gang --max")
	shown := tm.Until("gang", func(r v1alpha1.Reservation) bool { return r.ExtendableUntil.Before(waiting.StartBy) })
	if longest := JSON[v1alpha1.Reservation](tm.User, "extend gang --max"); !longest.ExpiresAt.Equal(shown.ExtendableUntil) {
		t.Errorf("--max gave %v, and show said %v", longest.ExpiresAt, shown.ExtendableUntil)
	}
	tm.GPU("extend gang --max").Expect(1, "cannot be extended")
	if after := tm.Show("waiting"); after.ExpectedStart.After(waiting.StartBy.Time) || !after.StartBy.Equal(waiting.StartBy) {
		t.Errorf("the promise was broken: %+v", after)
	}
}

func TestBookings(t *testing.T) {
	t.Parallel()
	tm := newTeam(t, 1)
	at := time.Now().UTC().Add(10 * time.Hour).Truncate(time.Hour)
	if r := tm.queue("booked -g 8 --hours 4 --at %s", at.Format("15:04")); !r.ExpectedStart.Time.Equal(at) || !r.StartBy.Time.Equal(at) {
		t.Errorf("got %+v, want %v", r, at)
	}
	refusal := tm.GPU("reserve --disk none --hours 2 -t "+tm.gpu, "--at", at.Add(3*time.Hour).Format(time.DateTime)).Expect(1, "that window is taken").Stderr
	nearest := strings.Split(refusal, `"`)[1]
	about(t, "the nearest window", JSON[v1alpha1.Reservation](tm.User, "reserve --disk none --no-wait --hours 2 -t "+tm.gpu, "--at", nearest).StartBy, at.Add(4*time.Hour))

	soon := time.Now().Add(3 * time.Second).Truncate(time.Second)
	if r := tm.take("soon -g 8 --hours 1 --at %s", soon.Format(time.RFC3339)); r.StartedAt.Time.Before(soon) {
		t.Errorf("it started at %v, before %v", r.StartedAt, soon)
	}
	until := time.Now().Add(2 * time.Hour).Truncate(time.Second)
	tm.queue("late --until %s", until.Format(time.RFC3339))
	tm.queue("never --until +8s")
	tm.Becomes("never", v1alpha1.Expired, "before it could start")
	tm.GPU("cancel soon").Expect(0)
	if r := tm.Becomes("late", v1alpha1.Active, ""); !r.ExpiresAt.Time.Equal(until) {
		t.Errorf("it ends at %v, want %v", r.ExpiresAt, until)
	}
}

func TestLostCapacityIsExplainedAndKeepsTheOrder(t *testing.T) {
	t.Parallel()
	tm := newTeam(t, 2)
	tm.take("-g 8 --hours 8")
	tm.take("-g 8 --hours 9")
	tm.queue("first -g 8 --hours 8")
	second := tm.queue("second -g 8 --hours 8")
	Update(t, world, tm.nodes[0], func(n *corev1.Node) { n.Spec.Unschedulable = true })
	late := tm.Becomes("second", v1alpha1.Queued, "node "+tm.nodes[0].Name+" is cordoned")
	if first := tm.Show("first"); first.Reason != "" || !first.ExpectedStart.Before(late.ExpectedStart) || !late.StartBy.Equal(second.StartBy) {
		t.Errorf("first is %+v, and second %+v", first, late)
	}
	Eventually(t, func() error {
		return Want(strings.Contains(tm.Kubectl("get events").Result().Stdout, "StartDelayed"), "there is no event")
	})
	Update(t, world, tm.nodes[0], func(n *corev1.Node) { n.Spec.Unschedulable = false })
	tm.Until("second", func(r v1alpha1.Reservation) bool { return r.Reason == "" && r.ExpectedStart.Before(r.StartBy) })
}

func TestPromisesSurviveARestart(t *testing.T) {
	tm := newTeam(t, 2)
	tm.take("running -g 16 --hours 4")
	var before []v1alpha1.Reservation
	for i, gpus := range []int{16, 2, 8, 4, 16} {
		before = append(before, tm.queue("q%d -g %d --hours %d", i, gpus, 6-i))
	}
	resume := stop(t, "scheduler")
	tm.Sees("availability "+tm.gpu, "may be stale")
	resume()
	tm.queue("newcomer -g 16")
	for _, old := range before {
		if now := tm.Show(old.Name); !now.StartBy.Equal(old.StartBy) || now.ExpectedStart.After(old.StartBy.Time) {
			t.Errorf("%+v became %+v", old, now)
		}
	}
}

func TestSixtyMixedRequestsAllFinish(t *testing.T) {
	t.Parallel()
	tm := newTeam(t, 2)
	user := tm.client("user1")
	random := rand.New(rand.NewPCG(1, 2))
	for i := range 60 {
		_, err := user.Reserve(t.Context(), request(tm.gpu, fmt.Sprint("job", i), []int{1, 1, 2, 4, 8, 16}[random.IntN(6)], time.Duration(1+random.IntN(8))*time.Hour))
		Check(t, err)
	}
	for finished := 0; finished < 60; {
		Eventually(t, func() error {
			boxes, err := user.List(t.Context(), plugin.Query{})
			Check(t, err)
			boxes = slices.DeleteFunc(boxes, func(b *plugin.Box) bool { return b.State != v1alpha1.Active })
			used := 0
			for _, box := range boxes {
				if used += box.GPUs; used > 16 || box.StartedAt.After(box.StartBy.Time) {
					t.Fatalf("%d GPUs are in use, with %+v", used, box.Reservation)
				}
				Check(t, user.Cancel(t.Context(), box, ""))
				finished++
			}
			return Want(len(boxes) > 0, "nothing runs, and only %d have finished", finished)
		})
	}
}

func TestSmallRequestsNeverStarveALargeOne(t *testing.T) {
	world.SetPolicy(t, func(p *v1alpha1.GPUPolicySpec) { p.PromiseSlack, p.Startup, p.Teardown = "2s", "1s", "2s" })
	tm := newTeam(t, 2)
	tm.take("--duration 5s")
	gang := tm.queue("gang -g 16")
	// Small requests keep coming, and each would fit in the free GPUs.
	tm.Until("gang", func(r v1alpha1.Reservation) bool {
		tm.take("--duration 5s --no-wait")
		return r.State == v1alpha1.Active
	})
	if r := tm.Show("gang"); r.StartedAt.After(gang.StartBy.Time) {
		t.Errorf("it started at %v, and was promised %v", r.StartedAt, gang.StartBy)
	}
}

func TestHeldNodesAreTainted(t *testing.T) {
	world.SetPolicy(t, func(p *v1alpha1.GPUPolicySpec) { p.Protection = v1alpha1.ProtectionTaint })
	tm := newTeam(t, 2)
	tainted := func(want int) {
		Eventually(t, func() error {
			node := tm.nodes[1].DeepCopy()
			Check(t, world.Admin.Get(t.Context(), client.ObjectKeyFromObject(node), node))
			return Want(len(node.Spec.Taints) == want, "the taints are %v", node.Spec.Taints)
		})
	}
	tm.take("first")
	tm.queue("gang -g 16")
	tainted(1)
	if shown := tm.GPU("show gang").Expect(0).Stdout; strings.Contains(shown, "Other pods") {
		t.Error(shown)
	}
	tm.GPU("cancel first").Expect(0)
	tm.Becomes("gang", v1alpha1.Active, "")
	tainted(0)
}

func TestTheExtenderKeepsAStockSchedulerOffHeldNodes(t *testing.T) {
	t.Parallel()
	tm := newTeam(t, 2)
	port, err := sandbox.FreePort()
	Check(t, err)
	config := tm.Write("stock.yaml", fmt.Sprintf(`
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
clientConnection: {kubeconfig: %q}
leaderElection: {leaderElect: false}
podMaxBackoffSeconds: 1
profiles: [{schedulerName: stock}]
extenders: [{urlPrefix: "http://127.0.0.1:%s", filterVerb: filter, prioritizeVerb: prioritize, weight: 100, nodeCacheCapable: true}]
`, world.InnerKubeconfig("admin"), port))
	tm.take("first -g 4 --node-selector kubernetes.io/hostname=%s", tm.nodes[0].Name)
	tm.queue("held -g 8 --node-selector kubernetes.io/hostname=%s", tm.nodes[0].Name)
	for name, argv := range map[string][]string{
		"extender": {world.Product("scheduler"), "extender", "--listen=127.0.0.1:" + port},
		"stock":    {world.Tool("kube-scheduler"), "--config=" + config, "--secure-port=0"},
	} {
		Check(t, world.Programs().Add(name, supervise.Program{Argv: argv, Env: []string{"KUBECONFIG=" + world.InnerKubeconfig("admin")}}))
		defer func() { Check(t, world.Programs().Kill(t.Context(), name)) }()
	}
	place := func(resource corev1.ResourceName, quantity, want string) {
		pod := tm.stranger("", resource, quantity)
		pod.Spec.SchedulerName = "stock"
		tm.create(pod)
		Eventually(t, func() error {
			Check(t, world.Admin.Get(t.Context(), client.ObjectKeyFromObject(pod), pod))
			return Want(pod.Spec.NodeName == want || strings.Contains(fmt.Sprint(pod.Status.Conditions), want), "the pod is on %q: %v", pod.Spec.NodeName, pod.Status.Conditions)
		})
	}
	place("cpu", "150", tm.nodes[1].Name)
	place("cpu", "1", tm.nodes[1].Name) // The stock scores alone would now choose the other node.
	place("nvidia.com/gpu", "8", tm.nodes[1].Name)
	place("nvidia.com/gpu", "1", "held for a kubectl gpu reservation")
}
