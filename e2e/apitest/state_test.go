package apitest

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/reservation"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
	. "github.com/kubectl-gpu/kubectl-gpu/e2e/harness"
	"github.com/kubectl-gpu/kubectl-gpu/e2e/sandbox"
)

// manual keeps kwok from running a pod, so that the test can be its kubelet.
func manual(duration string) map[string]string {
	return map[string]string{"sandbox-manual": "true", keys.Duration: duration}
}

func (tm *team) setWorkspace(name string, state corev1.ContainerState) {
	tm.T.Helper()
	Update(tm.T, world, &tm.Pods(name)[0], func(pod *corev1.Pod) {
		pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: keys.WorkspaceContainer, State: state}}
	})
}

func runningNow() corev1.ContainerState {
	return corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: metav1.Now()}}
}

func TestLostBoxesAreListedAsFailed(t *testing.T) {
	t.Parallel()
	tm := newTeam(t, 2)
	tm.take("evicted -g 8")
	orphan := tm.take("orphan -g 8")
	Check(t, world.Admin.SubResource("eviction").Create(t.Context(), &tm.Pods("evicted")[0], &policyv1.Eviction{}))
	Check(t, world.Admin.Delete(t.Context(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: orphan.Nodes[0]}}))
	tm.Gone("evicted")
	tm.Gone("orphan")
	tm.Sees("list", "evicted: evicted: Eviction API", "orphan: its node "+orphan.Nodes[0]+" was deleted")
	if listed := tm.GPU("list").Expect(0).Stdout; strings.Count(listed, "Failed") != 2 {
		t.Error(listed)
	}
}

func TestRacesHaveOneOutcome(t *testing.T) {
	t.Parallel()
	tm := newTeam(t, 2)
	events, err := world.Admin.Watch(t.Context(), &corev1.PodList{}, client.InNamespace(tm.Namespace))
	Check(t, err)
	defer events.Stop()
	user := tm.client("user1")

	// Half are cancelled as they start, and half around the moment that they expire.
	const count = 16
	for i := range count {
		go func() {
			box, err := user.Reserve(t.Context(), request(tm.gpu, fmt.Sprint("race", i), 1, 5*time.Second))
			if err != nil {
				t.Error(err)
				return
			}
			if i%2 == 1 {
				time.Sleep(time.Until(time.Now().Truncate(time.Second).Add(5*time.Second + time.Duration(i-count/2)*10*time.Millisecond)))
			}
			_ = user.Cancel(t.Context(), box, "") // It may have expired.
		}()
	}
	outcomes := map[string]v1alpha1.State{}
	for gone := 0; gone < count; {
		event := <-events.ResultChan()
		pod, _ := event.Object.(*corev1.Pod)
		live, err := reservation.From([]*corev1.Pod{pod})
		Check(t, err)
		if first, decided := outcomes[live.Name]; decided && live.State != first || live.State == v1alpha1.Failed {
			t.Fatalf("%s went from %q to %s", live.Name, first, live.State)
		}
		if live.State.Final() {
			outcomes[live.Name] = live.State
		}
		if event.Type == "DELETED" {
			gone++
		}
	}
	for name, state := range outcomes {
		if recorded := tm.Show(name).State; recorded != state {
			t.Errorf("%s ended as %s and is recorded as %s", name, state, recorded)
		}
	}
}

func TestAQueuedRequestKeepsEveryOption(t *testing.T) {
	t.Parallel()
	tm := newTeam(t, 1)
	options := "-g 8 --hours 3 --image my/image:1 --env TOKEN=secret --jupyter --no-wait --node-selector kubernetes.io/arch=amd64"
	tm.take("first %s", options)
	tm.Becomes("first", v1alpha1.Active, "")
	want := tm.Pods("first")[0].Spec
	tm.queue("second %s", options)
	tm.GPU("cancel first").Prints("first cancelled\n")
	r := tm.Becomes("second", v1alpha1.Active, "")
	got := tm.Pods("second")[0].Spec
	got.Hostname, got.Containers[0].Env[0].ValueFrom.SecretKeyRef.Name = want.Hostname, want.Containers[0].Env[0].ValueFrom.SecretKeyRef.Name
	if diff := cmp.Diff(want, got); diff != "" || strings.Contains(got.String(), "secret\"") {
		t.Error(diff)
	}
	about(t, "the end", r.ExpiresAt, r.StartedAt.Add(3*time.Hour))

	tm.Gone("first")
	tm.GPU("reserve --like first").Expect(1, "give them again with --env TOKEN")
	tm.GPU("reserve --like first --env TOKEN=x --dry-run=client").Expect(0, "my/image:1", "duration: 3h", `gpus: "8"`, `jupyter: "true"`, "kubernetes.io/arch")
}

func TestInterruptSaysThatTheReservationStands(t *testing.T) {
	t.Parallel()
	tm := newTeam(t, 1)
	tm.take("-g 8")
	waiting := tm.GPU("reserve mine --disk none -t " + tm.gpu).Background()
	waiting.Await("mine is queued: expected at", "promised by")
	Check(t, waiting.Process.Signal(os.Interrupt))
	waiting.Expect(1, "mine still stands", "kubectl gpu cancel mine")
	tm.Becomes("mine", v1alpha1.Queued, "")

	tm.GPU("reserve hasty --disk none --timeout 1s -t "+tm.gpu).Expect(1, "so it was cancelled")
	tm.Becomes("hasty", v1alpha1.Cancelled, "--timeout")
}

func TestAHandWrittenPodIsTheSameBox(t *testing.T) {
	t.Parallel()
	tm := newTeam(t, 1)
	tm.take("typed -g 2 --hours 4")
	byHand := tm.manifest("written", map[string]string{keys.GPUs: "2", keys.Duration: "4h"}, `{"containers": [{"name": "workspace"}]}`)
	tm.Kubectl("apply -f -").Input(byHand).Expect(0, "created")
	tm.Kubectl("apply -f -").Input(byHand).Expect(0)
	tm.Kubectl("apply -f -").Input(tm.GPU("reserve printed --disk none -g 2 --hours 4 --dry-run=client -o yaml -t " + tm.gpu).Expect(0).Stdout).Expect(0)
	want := tm.Pods("typed")[0]
	for _, name := range []string{"written", "printed"} {
		tm.Becomes(name, v1alpha1.Active, "")
		got := tm.Pods(name)[0]
		got.Spec.Hostname = want.Spec.Hostname
		if diff := cmp.Diff(want.Spec, got.Spec); diff != "" || got.Annotations[keys.TermsKey] != want.Annotations[keys.TermsKey] {
			t.Errorf("%s: %s\n%s", name, got.Annotations[keys.TermsKey], diff)
		}
	}
	tm.Kubectl("delete -f -").Input(byHand).Expect(0)
	tm.Becomes("written", v1alpha1.Cancelled, "its pod was deleted")
}

func TestADryRunHasNoEffect(t *testing.T) {
	t.Parallel()
	tm := newTeam(t, 2)
	tm.GPU("reserve trial --disk none -g 16 --dry-run=server -t "+tm.gpu).Expect(0, "schedulerName: kubectl-gpu", "karpenter.sh/do-not-disrupt", "safe-to-evict")
	tm.take("real")
	if left := tm.As("admin").Kubectl("get pods,secrets,services,roles,reservationrecords").Expect(0).Stdout; strings.Contains(left, "trial") {
		t.Error(left)
	}
}

func TestRefusalsReachTheUserUnchanged(t *testing.T) {
	t.Parallel()
	tm := newTeam(t, 2)
	if got, want := tm.GPU("reserve -g 12 -t "+tm.gpu).Expect(1).Stderr, "error: more than 8 "+tm.gpu+" GPUs means whole nodes, so 12 is not possible; use --gpus 8 or --gpus 16\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	tm.GPU("reserve -t "+tm.gpu+"x").Expect(1, "did you mean "+tm.gpu)
	tm.GPU("reserve --hours 25 -t "+tm.gpu).Expect(1, "25h is too long")
	tm.take("twin")
	tm.GPU("reserve TWIN --disk none -t "+tm.gpu).Expect(1, "already have a reservation named twin")
	tm.As("admin", "--namespace=default").GPU("reserve -t "+tm.gpu).Expect(1, "namespace default does not take reservations")
	for _, line := range []string{"reserve", "reserve -t x --duration 4", "reserve -t x --hours 1 --until 18:00", "reserve a b -t x", "list -o xml", "extend", "nonsense"} {
		tm.GPU(line).Expect(2, "--help")
	}
}

func TestNamesAreFoundAsPeopleTypeThem(t *testing.T) {
	t.Parallel()
	tm := newTeam(t, 1)
	tm.GPU("list -o json").Prints("{\n  \"items\": []\n}\n")
	tm.GPU("show").Expect(1, "you have no reservation")
	tm.take("train")
	tm.GPU("show").Expect(0, "train")
	tm.take("train2")
	tm.GPU("show tr").Expect(1, "train, train2")
	tm.GPU("cancel train trian2").Expect(1, `no reservation named "trian2"`)
	tm.GPU("cancel TRAIN").Prints("train cancelled\n")
	tm.Gone("train")
	tm.GPU("cancel train").Expect(0, "already ended")
	tm.Becomes("tr", v1alpha1.Active, "")
	tm.As("user2").GPU("list --owner all --all").Expect(0, "user1", "Cancelled", "Active")
}

func TestAnyUserNameWorks(t *testing.T) {
	t.Parallel()
	tm := newTeam(t, 1)
	for _, name := range []string{"Ann.Lee@example.com", "ann.lee@example.com", "oidc:x", "system:serviceaccount:a:b", "arn:aws:sts::1:assumed-role/" + strings.Repeat("r", 120) + "/s"} {
		user := tm.As("admin", "--as="+name, "--as-group="+sandbox.UserGroup)
		r := user.Reserve("box -t %s --env A=b", tm.gpu)
		if own := JSON[struct{ Items []v1alpha1.Reservation }](user, "list").Items; r.Owner != name || len(own) != 1 {
			t.Errorf("%s owns %+v", name, own)
		}
		tm.GPU("show", name+"/box").Expect(0, name)
	}
}

func TestTheControllerStopsABoxThatOverstays(t *testing.T) {
	t.Parallel()
	tm := newTeam(t, 1)
	tm.Kubectl("apply -f -").Input(tm.manifest("stubborn", manual("5s"), "{}")).Expect(0)
	tm.Becomes("stubborn", v1alpha1.Starting, "")
	tm.setWorkspace("stubborn", runningNow())
	tm.queue("next -g 8")
	tm.Gone("stubborn")
	if r := tm.Becomes("stubborn", v1alpha1.Expired, ""); tm.Becomes("next", v1alpha1.Active, "").StartedAt.Before(&metav1.Time{Time: r.ExpiresAt.Add(2 * time.Second)}) {
		t.Error("the next box started within the grace of the last")
	}
}

func TestStartUpTimeIsGivenBack(t *testing.T) {
	t.Parallel()
	tm := newTeam(t, 1)
	tm.Kubectl("apply -f -").Input(tm.manifest("slow", manual("1h"), "{}")).Expect(0)
	up := tm.Becomes("slow", v1alpha1.Starting, "").StartedAt.Add(7 * time.Second)
	tm.setWorkspace("slow", corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: metav1.NewTime(up)}})
	tm.Until("slow", func(r v1alpha1.Reservation) bool { return r.ExpiresAt.Time.Equal(up.Add(time.Hour)) })
}

func TestWithTheWebhookDown(t *testing.T) {
	tm := newTeam(t, 1)
	tm.take("live")
	stop(t, "webhook")
	tm.GPU("reserve -t "+tm.gpu).Expect(1, "webhook is not answering; live boxes are not affected")
	tm.create(tm.stranger("", "cpu", "1"))
	tm.GPU("extend --hours 1").Expect(0, "live now ends at")
	tm.As("user2").GPU("cancel user1/live").Expect(1, "only its owner, user1, or an admin")
	tm.GPU("cancel live").Expect(0)
	tm.Gone("live")
}

func TestARecordIsClosedAfterAnOutage(t *testing.T) {
	tm := newTeam(t, 1)
	tm.take("unseen")
	Eventually(t, func() error {
		return Want(strings.Contains(tm.Kubectl("get reservationrecords").Result().Stdout, "Active"), "there is no record")
	})
	resume := stop(t, "controller")
	Check(t, world.Admin.Delete(t.Context(), &tm.Pods("unseen")[0], client.GracePeriodSeconds(0)))
	resume()
	tm.Sees("list --all", "unseen", "Cancelled")
}
