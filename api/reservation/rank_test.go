package reservation

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
)

// firstFormatLead returns rank 0 of a waiting gang, as format version 1 stored it.
func firstFormatLead() *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Name: "train-abcde", UID: "uid", Labels: map[string]string{keys.Reservation: "train", keys.ID: "train-1", keys.Rank: "0", keys.DiskID: "disk"},
			Annotations: map[string]string{
				keys.Owner: "ann", keys.StartBy: "2030-01-01T00:00:00Z",
				keys.TermsKey: `{"type":"h100","count":16,"members":2,"duration":60,"startup":1,"grace":1,"teardown":1,"hardLimit":60,"diskID":"disk"}`,
			},
		},
		Spec: corev1.PodSpec{
			SchedulerName: keys.SchedulerName, Priority: new(int32(0)), Containers: []corev1.Container{{Image: "image"}},
			Volumes: []corev1.Volume{{VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "disk"}}}},
		},
	}
}

func TestAGangOfTheFirstFormatGetsItsRanks(t *testing.T) {
	live, err := From([]*corev1.Pod{firstFormatLead()})
	if err != nil {
		t.Fatal(err)
	}
	pod, err := live.Member(1)
	if err != nil {
		t.Fatal(err)
	}
	if !IsBox(pod) || UID(pod) != "uid" || Rank(pod) != 1 || !IsKeptPodName(pod.Name) || pod.Spec.Hostname != "train-1" || pod.Spec.Priority != nil ||
		pod.Spec.Volumes[0].EmptyDir == nil || pod.Labels[keys.DiskID]+pod.Annotations[keys.StartBy] != "" {
		t.Errorf("got %+v", pod)
	}
}

func TestWhatTheFirstFormatLetUsersWriteIsBounded(t *testing.T) {
	pod := firstFormatLead()
	pod.Annotations[keys.Guests] = strings.Repeat("guest\n", 45_000)
	pod.Annotations[keys.EndReason] = "Cancelled: \x1b]0;title\a\u009b2J"
	live, err := From([]*corev1.Pod{pod})
	if err != nil || len(live.Guests) != MaxGuests || strings.ContainsAny(live.Reason, "\x1b\a\u009b") {
		t.Errorf("got %d guests and the reason %q: %v", len(live.Guests), live.Reason, err)
	}
}

func TestMayHoldCredential(t *testing.T) {
	for address, want := range map[string]bool{
		"pytorch": false, "https://example.com/a/b.git": false, "git@example.com:a/b.git": false, "ssh://git@example.com:22/a": false,
		"https://u:se/cret@h/r": true, "https://u:123/cret@h/r": true, "HTTPS://token@h/r": true, "ssh://u:secret@h/r": true, "ftp://u:secret@h/r": true,
		"u:secret@h:r": true, "token@h/r": true, "https://h/r?private_token=a": true, "https://u:a#b@h/r": true, "ssh://u@x:secret@h/r": true,
	} {
		if got := MayHoldCredential(address); got != want {
			t.Errorf("%s: got %t", address, got)
		}
	}
}
