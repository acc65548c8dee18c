package disks

import (
	"context"
	"errors"
	"testing"
	"time"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"

	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
)

// The moments between a pass's reads and its writes cannot be hit on a real API server.
func TestAPurgeDestroysNothingAfterAFailedStep(t *testing.T) {
	undeleteAfterRead := func(ctx context.Context, c client.WithWatch, key client.ObjectKey, object client.Object, _ ...client.GetOption) error {
		err := c.Get(ctx, key, object)
		disk, isDisk := object.(*v1alpha1.Disk)
		if err != nil || !isDisk {
			return err
		}
		undeleted := disk.DeepCopy()
		undeleted.Spec.Deleted = false
		return c.Update(ctx, undeleted)
	}
	refuseVolumes := func(ctx context.Context, c client.WithWatch, object client.Object, patch client.Patch, _ ...client.PatchOption) error {
		if _, isVolume := object.(*corev1.PersistentVolume); isVolume {
			return errors.New("refused")
		}
		return c.Patch(ctx, object, patch)
	}
	for name, test := range map[string]struct {
		faults   interceptor.Funcs
		wantKept bool
	}{
		"nothing fails":                    {},
		"it is undeleted as the pass runs": {interceptor.Funcs{Get: undeleteAfterRead}, true},
		"an old volume cannot be released": {interceptor.Funcs{Patch: refuseVolumes}, true},
	} {
		t.Run(name, func(t *testing.T) {
			disk := &v1alpha1.Disk{
				ObjectMeta: named("id"), Spec: v1alpha1.DiskSpec{Name: "data", Owner: "user1", Deleted: true},
				Status: v1alpha1.DiskStatus{DeletedAt: new(metav1.NewTime(time.Now().AddDate(-1, 0, 0))), OldVolumes: []string{"old"}},
			}
			data := []client.Object{&corev1.PersistentVolumeClaim{ObjectMeta: named("id")}, &snapshotv1.VolumeSnapshot{ObjectMeta: named("id-s")}}
			cluster := newCluster(disk, data...)
			err := runPass(t, interceptor.NewClient(cluster, test.faults))
			for _, object := range data {
				kept := cluster.Get(t.Context(), client.ObjectKeyFromObject(object), object) == nil
				if kept != test.wantKept {
					t.Errorf("%T is kept: %t, want %t; the pass returned %v", object, kept, test.wantKept, err)
				}
			}
		})
	}
}
