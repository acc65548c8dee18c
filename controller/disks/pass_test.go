package disks

import (
	"testing"
	"time"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/serve"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
)

var testKey = client.ObjectKey{Namespace: "boxes", Name: "id"}

// named returns the metadata of something that belongs to the disk under test.
func named(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Namespace: testKey.Namespace, Name: name,
		Labels: map[string]string{keys.DiskID: testKey.Name}, Annotations: map[string]string{keys.Owner: "user1"},
	}
}

func snapshotOf(name string, age time.Duration, ready bool) *snapshotv1.VolumeSnapshot {
	s := &snapshotv1.VolumeSnapshot{ObjectMeta: named(name), Status: &snapshotv1.VolumeSnapshotStatus{ReadyToUse: &ready}}
	s.Annotations[takenKey] = keys.FormatTime(time.Now().Add(-age))
	return s
}

func newCluster(disk *v1alpha1.Disk, others ...client.Object) client.WithWatch {
	return fake.NewClientBuilder().WithScheme(serve.Scheme()).WithObjects(disk).WithObjects(others...).WithStatusSubresource(disk).
		WithIndex(&corev1.Pod{}, byDisk, diskIDs).WithIndex(&v1alpha1.ReservationRecord{}, byDisk, diskIDs).Build()
}

func runPass(t *testing.T, cluster client.Client) error {
	p := &pass{Controller: &Controller{Client: cluster, API: cluster, Clock: clock.RealClock{}}, disk: &v1alpha1.Disk{}}
	return p.run(t.Context(), testKey)
}

func TestADiskWithNoClaimKeepsItsNewestWork(t *testing.T) {
	deleteNewest := &v1alpha1.DiskRequest{ID: "1", Action: v1alpha1.DeleteSnapshot, Snapshot: "new"}
	for name, test := range map[string]struct {
		spec      v1alpha1.DiskSpec
		status    v1alpha1.DiskStatus
		snapshots []client.Object
	}{
		"its snapshot is still being taken": {
			snapshots: []client.Object{snapshotOf("id-old", time.Hour, true), snapshotOf("id-new", 0, false)},
		},
		"its owner deletes the snapshot as the claim goes": {
			spec:      v1alpha1.DiskSpec{Request: deleteNewest},
			snapshots: []client.Object{snapshotOf("id-new", 0, true)},
		},
		"its owner deletes the snapshot of a deleted disk": {
			spec:      v1alpha1.DiskSpec{Request: deleteNewest, Deleted: true},
			status:    v1alpha1.DiskStatus{Base: "id-new", Archived: true},
			snapshots: []client.Object{snapshotOf("id-new", 0, true)},
		},
	} {
		t.Run(name, func(t *testing.T) {
			disk := &v1alpha1.Disk{ObjectMeta: named("id"), Spec: test.spec, Status: test.status}
			disk.Spec.Owner, disk.Status.HasData = "user1", true
			cluster := newCluster(disk, test.snapshots...)
			if err := runPass(t, cluster); err != nil {
				t.Fatal(err)
			}
			if err := cluster.Get(t.Context(), testKey, disk); err != nil {
				t.Fatal(err)
			}
			if disk.Status.Base != "id-new" || len(disk.Status.Snapshots) != len(test.snapshots) {
				t.Errorf("the status is %+v", disk.Status)
			}
		})
	}
}
