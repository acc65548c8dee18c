package disks

import (
	"fmt"
	"strings"
	"testing"
	"time"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
)

func TestRestoresAreRefusedWhileTooMuchIsKept(t *testing.T) {
	now := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	for name, test := range map[string]struct {
		count int
		age   time.Duration
		want  string
	}{
		"below the limit":  {count: maxReplaced - 1},
		"at the limit":     {count: maxReplaced, age: 719 * time.Hour, want: "kubectl gpu disk snapshot data --delete s2"},
		"after their time": {count: maxReplaced, age: 720 * time.Hour},
	} {
		t.Run(name, func(t *testing.T) {
			p := &pass{
				Controller: &Controller{Clock: clocktesting.NewFakePassiveClock(now)},
				policy:     v1alpha1.DiskPolicy{KeepDeleted: "720h"},
				disk: &v1alpha1.Disk{
					ObjectMeta: metav1.ObjectMeta{Name: "id"}, Spec: v1alpha1.DiskSpec{Name: "data"}, Status: v1alpha1.DiskStatus{Base: "id-s1"},
				},
			}
			annotations := map[string]string{replacedKey: keys.FormatTime(now.Add(-test.age))}
			for i := range test.count {
				p.snapshots.items = append(p.snapshots.items, snapshotv1.VolumeSnapshot{
					ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("id-s", i), Annotations: annotations},
					Status:     &snapshotv1.VolumeSnapshotStatus{ReadyToUse: new(true)},
				})
			}
			got := p.checkRequest(&v1alpha1.DiskRequest{Action: v1alpha1.Restore, Snapshot: "s0"})
			if (got == "") != (test.want == "") || !strings.HasSuffix(got, test.want) {
				t.Errorf("the refusal is %q, want one that ends in %q", got, test.want)
			}
		})
	}
}
