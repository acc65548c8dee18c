package reservation

import (
	"strconv"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
)

var expires = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)

type edit func(*corev1.Pod)

func member(rank, members int, edits ...edit) *corev1.Pod {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Labels:      map[string]string{keys.Reservation: "r", keys.Rank: strconv.Itoa(rank)},
			Annotations: map[string]string{keys.TermsKey: keys.Terms{Count: members, Members: members, Duration: 60}.String()},
		},
		Spec: corev1.PodSpec{Containers: []corev1.Container{{}}},
	}
	for _, edit := range edits {
		edit(pod)
	}
	return pod
}

func bound(pod *corev1.Pod) {
	pod.Spec.NodeName = "node"
	pod.Annotations[keys.StartedAt], pod.Annotations[keys.ExpiresAt] = keys.FormatTime(expires.Add(-time.Hour)), keys.FormatTime(expires)
}

func workspace(state corev1.ContainerState) edit {
	return func(pod *corev1.Pod) {
		bound(pod)
		pod.Status.ContainerStatuses = []corev1.ContainerStatus{{State: state}}
	}
}

var running = workspace(corev1.ContainerState{Running: &corev1.ContainerStateRunning{}})

func exited(message string, after time.Duration) edit {
	return func(pod *corev1.Pod) {
		workspace(corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{Message: message, FinishedAt: metav1.NewTime(expires.Add(after))}})(pod)
		pod.Status.Phase = corev1.PodSucceeded
	}
}

func deleted(after time.Duration) edit {
	return func(pod *corev1.Pod) {
		pod.DeletionTimestamp, pod.DeletionGracePeriodSeconds = &metav1.Time{Time: expires.Add(after + 2*time.Minute)}, new(int64(120))
	}
}

func evicted(after time.Duration) edit {
	return func(pod *corev1.Pod) {
		deleted(after)(pod)
		pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.DisruptionTarget, Status: "True", Message: "drain", LastTransitionTime: metav1.NewTime(expires.Add(after))}}
	}
}

func overScratch(pod *corev1.Pod) {
	pod.Status.Phase, pod.Status.Reason, pod.Status.Message = corev1.PodFailed, "Evicted", "it exceeds 1Gi. "
}

func endReason(value string) edit {
	return func(pod *corev1.Pod) { pod.Annotations[keys.EndReason] = value }
}

func TestState(t *testing.T) {
	one := func(edits ...edit) []*corev1.Pod { return []*corev1.Pod{member(0, 1, edits...)} }
	gang := func(second ...edit) []*corev1.Pod {
		return []*corev1.Pod{member(0, 2, running), member(1, 2, second...)}
	}
	pulling := workspace(corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "ErrImagePull", Message: "not found"}})
	for name, test := range map[string]struct {
		pods   []*corev1.Pod
		state  v1alpha1.State
		reason string
	}{
		"new":                        {one(), v1alpha1.Queued, ""},
		"bad image":                  {one(pulling), v1alpha1.Starting, "ErrImagePull: not found"},
		"running":                    {one(running), v1alpha1.Active, ""},
		"time up":                    {one(exited(`{"cause":"TimeUp"}`, 0)), v1alpha1.Expired, TimeIsUp},
		"released":                   {one(exited(`{"cause":"Released"}`, -time.Minute)), v1alpha1.Completed, "released from inside the box"},
		"command failed":             {one(exited(`{"cause":"CommandEnded","status":3}`, -time.Minute)), v1alpha1.Failed, "its command exited with status 3"},
		"evicted":                    {one(running, evicted(-time.Minute)), v1alpha1.Failed, "evicted: drain"},
		"evicted in its grace":       {one(running, evicted(time.Second)), v1alpha1.Expired, TimeIsUp},
		"over its scratch limit":     {one(exited(`{"cause":"Stopped"}`, -time.Minute), overScratch), v1alpha1.Failed, "evicted: it exceeds 1Gi."},
		"killed in its grace":        {one(exited("", time.Second)), v1alpha1.Expired, TimeIsUp},
		"deleted, stops after time":  {one(exited("", time.Second), deleted(-time.Minute)), v1alpha1.Cancelled, "its pod was deleted"},
		"cancelled, then time up":    {one(exited(`{"cause":"TimeUp"}`, 0), endReason("Cancelled: by ann")), v1alpha1.Cancelled, "by ann"},
		"end reason written by hand": {one(endReason("Active: ha")), v1alpha1.Cancelled, "Active: ha"},
		"gang without its members":   {[]*corev1.Pod{member(0, 2)}, v1alpha1.Queued, ""},
		"gang without its lead":      {[]*corev1.Pod{member(1, 2)}, v1alpha1.Cancelled, "its pod was deleted"},
		"gang half bound":            {gang(), v1alpha1.Starting, ""},
		"gang loses a member":        {gang(running, evicted(-time.Minute)), v1alpha1.Degraded, "rank 1: evicted: drain"},
		"gang loses its lead":        {[]*corev1.Pod{member(1, 2, running)}, v1alpha1.Degraded, "rank 0: its pod is gone"},
		"gang lost while starting":   {[]*corev1.Pod{member(0, 2, bound)}, v1alpha1.Failed, "rank 1: its pod is gone"},
		"gang released by a member":  {gang(exited(`{"cause":"Released"}`, -time.Minute)), v1alpha1.Completed, "released from inside the box"},
	} {
		live, err := From(test.pods)
		if err != nil || live.State != test.state || live.Reason != test.reason {
			t.Errorf("%s: got %+v, %v; want %s, %q", name, live, err, test.state, test.reason)
		}
	}
}

func FuzzFrom(f *testing.F) {
	f.Add(`{"count":2,"members":2,"duration":5}`, "1", "2030-01-01T00:00:00Z", "a,b", "Failed: x")
	f.Fuzz(func(t *testing.T, terms, rank, at, nodes, end string) {
		pod := member(0, 1, running)
		pod.Labels[keys.Rank] = rank
		pod.Annotations = map[string]string{keys.TermsKey: terms, keys.StartedAt: at, keys.ExpiresAt: at, keys.Nodes: nodes, keys.EndReason: end}
		if live, err := From([]*corev1.Pod{pod}); err == nil && (!live.State.Final() || live.First() != pod || live.Options().Seconds < 0 && live.Terms.Until.IsZero()) {
			t.Errorf("got %+v", live)
		}
	})
}

func TestUserNamesMakeDistinctValidNames(t *testing.T) {
	seen := map[string]bool{}
	for _, user := range []string{"Ann.Lee@example.com", "ann.lee@example.com", "oidc:x", "oidc-x", "system:serviceaccount:a:b", "arn:" + strings.Repeat("x", 146), "arn:" + strings.Repeat("x", 147)} {
		label, secret := keys.UserLabel(user), GangSecret(user, strings.Repeat("n", MaxNameLength)+"-123456789012")
		if faults := append(validation.IsQualifiedName(label), validation.IsDNS1123Subdomain(secret)...); len(faults) > 0 || seen[label] || seen[secret] {
			t.Errorf("%q gives %s and %s: %v", user, label, secret, faults)
		}
		seen[label], seen[secret] = true, true
	}
}

const publicKey = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8g"

func TestParseSSHKeys(t *testing.T) {
	if got, err := ParseSSHKeys("# mine\r\n" + publicKey + " laptop\r\n\r\n" + publicKey); err != nil || len(got) != 1 || got[0] != publicKey {
		t.Errorf("got %q, %v", got, err)
	}
	for text, want := range map[string]string{"-----BEGIN OPENSSH PRIVATE KEY-----": "private key", "hello": "not an OpenSSH public key", `command="ls" ` + publicKey: "would not enforce"} {
		if _, err := ParseSSHKeys(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v", text, err)
		}
	}
}
