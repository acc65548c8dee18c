package idle

import (
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/reservation"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
)

func TestOnlyAsManyAreWarnedAsCoverTheShortage(t *testing.T) {
	now := time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)
	policy := v1alpha1.IdlePolicy{EndAfter: "1h"}.WithDefaults()
	for short, want := range map[int][]string{0: nil, 2: {"longest"}, 3: {"longest", "warned"}, 99: {"longest", "warned"}} {
		var up []*box
		use := usage{}
		for _, b := range []struct {
			name    string
			idle    time.Duration
			percent float64
		}{{"warned", 2 * time.Hour, 0}, {"longest", 3 * time.Hour, 1}, {"brief", time.Minute, 0}, {"spiked", 9 * time.Hour, 40}, {"unknown", 9 * time.Hour, -1}} {
			live := &reservation.Live{Reservation: v1alpha1.Reservation{Name: b.name, Type: "h100", GPUs: 2}, Pods: []*corev1.Pod{{ObjectMeta: metav1.ObjectMeta{Name: b.name}}}}
			if up = append(up, &box{Live: live, Idleness: keys.Idleness{Since: now.Add(-b.idle)}}); b.percent >= 0 {
				use[types.NamespacedName{Name: b.name}] = b.percent
			}
		}
		up[0].EndsAt = now.Add(time.Minute)
		warn(up, map[string]int{"h100": short}, policy, func() usage { return use }, now)
		var got []string
		for _, b := range up {
			if left := b.EndsAt.Sub(now); left > 0 {
				if got = append(got, b.Name); (left == time.Minute) != (b.Name == "warned") {
					t.Errorf("%s has %s left", b.Name, left)
				}
			}
		}
		if !slices.Equal(got, want) {
			t.Errorf("short of %d: warned %v, want %v", short, got, want)
		}
	}
}
