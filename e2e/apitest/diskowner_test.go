package apitest

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
	. "github.com/kubectl-gpu/kubectl-gpu/e2e/harness"
	plugin "github.com/kubectl-gpu/kubectl-gpu/plugin/client"
)

// diskOwner works on disks through the plugin's client, which is much quicker than
// its commands. It knows a disk by its id. Each disk holds one file.
type diskOwner struct {
	*team
	api *plugin.Client
}

// newDiskOwner returns user1, with a node in each of zones a and b.
func newDiskOwner(t *testing.T) *diskOwner {
	tm := newTeam(t, 2, twoZones)
	return &diskOwner{team: tm, api: tm.client("user1")}
}

func (o *diskOwner) key(name string) client.ObjectKey {
	return client.ObjectKey{Namespace: o.Namespace, Name: name}
}

// diskWhen waits for a Disk to exist and meet a condition.
func (o *diskOwner) diskWhen(id string, holds func(*v1alpha1.Disk) bool) (disk *v1alpha1.Disk) {
	o.T.Helper()
	Eventually(o.T, func() error {
		disk = &v1alpha1.Disk{}
		if err := world.Admin.Get(o.T.Context(), o.key(id), disk); err != nil {
			return err
		}
		return Want(holds(disk), "disk %s is %+v, with status %+v", id, disk.Spec, disk.Status)
	})
	return disk
}

// settled waits until the controller has done all that a disk's spec asks.
func (o *diskOwner) settled(id string) *v1alpha1.Disk {
	o.T.Helper()
	return o.diskWhen(id, func(disk *v1alpha1.Disk) bool {
		status := disk.Status
		answered := disk.Spec.Request == nil || disk.Spec.Request.ID == status.Answered
		return answered && status.ObservedGeneration == disk.Generation && status.Operation == nil && status.Message+status.Holder == ""
	})
}

func (o *diskOwner) newDisk(spec v1alpha1.DiskSpec) (id string) {
	o.T.Helper()
	disk, err := o.api.CreateDisk(o.T.Context(), spec)
	Check(o.T, err)
	return o.settled(disk.Name).Name
}

func (o *diskOwner) edit(id string, change func(*v1alpha1.DiskSpec)) *v1alpha1.Disk {
	o.T.Helper()
	_, err := o.api.EditDisk(o.T.Context(), o.settled(id), change)
	Check(o.T, err)
	return o.settled(id)
}

// ask makes a request, and returns its id at once.
func (o *diskOwner) ask(id string, request v1alpha1.DiskRequest) string {
	o.T.Helper()
	disk, err := o.api.Ask(o.T.Context(), o.settled(id), request)
	Check(o.T, err)
	return disk.Spec.Request.ID
}

// do has a request carried out, and returns the name of the disk's newest snapshot.
func (o *diskOwner) do(id string, request v1alpha1.DiskRequest) string {
	o.T.Helper()
	o.ask(id, request)
	status := o.settled(id).Status
	if status.Refusal != "" {
		o.T.Fatalf("%+v was refused: %s", request, status.Refusal)
	}
	return status.Snapshots[len(status.Snapshots)-1].Name
}

// visit is one box's use of a disk.
type visit struct {
	// want is what the file must hold. write replaces that, and with none the box is a reader.
	want, write string
	// zone is where the box must run, if anywhere.
	zone string
}

func (o *diskOwner) visit(id string, v visit) {
	o.T.Helper()
	ctx, name := o.T.Context(), o.settled(id).Spec.Name
	labelled := func(key, value string) corev1.NodeSelectorRequirement {
		return corev1.NodeSelectorRequirement{Key: key, Operator: corev1.NodeSelectorOpIn, Values: []string{value}}
	}
	rules := []corev1.NodeSelectorRequirement{labelled("nvidia.com/gpu.product", "NVIDIA-"+o.gpu)}
	if v.zone != "" {
		rules = append(rules, labelled(corev1.LabelTopologyZone, v.zone))
	}
	request := plugin.Request{
		Type: o.gpu, Disk: name, WaitForDisk: true, Duration: time.Hour,
		NodeAffinity: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: rules}}},
	}
	if v.write == "" {
		request.Type = v1alpha1.ReaderType
	}
	var box *plugin.Box
	Eventually(o.T, func() (err error) { // The webhook's cache may be behind a rename.
		box, err = o.api.Reserve(ctx, request)
		return err
	})
	Eventually(o.T, func() error {
		now, err := o.api.Find(ctx, box.Name)
		if err != nil {
			return err
		}
		return Want(now.State.Up(), "the box on disk %s is %s: %s", name, now.State, now.Reason)
	})
	folder := o.volumeFolder(id)
	if got, _ := fileIn(folder); got != v.want {
		o.T.Fatalf("disk %s holds %q, want %q", name, got, v.want)
	}
	if v.write != "" {
		Check(o.T, os.WriteFile(filepath.Join(folder, "file"), []byte(v.write), 0o600))
	}
	o.diskWhen(id, func(disk *v1alpha1.Disk) bool { return disk.Status.Holder == box.Name })
	Check(o.T, o.api.Cancel(ctx, box, "done"))
	o.diskWhen(id, func(disk *v1alpha1.Disk) bool {
		return disk.Status.Holder == "" && (v.write == "" || disk.Status.LastSaved == box.UID)
	})
}

// fileIn returns what the file in a volume's or snapshot's folder holds, and whether the folder is there.
func fileIn(folder string) (string, bool) {
	data, err := os.ReadFile(filepath.Join(folder, "file"))
	if errors.Is(err, fs.ErrNotExist) {
		return "", exists(folder)
	}
	return string(data), err == nil
}

// volumeFolder returns "" for a disk that has no volume.
func (o *diskOwner) volumeFolder(id string) string {
	o.T.Helper()
	var claim corev1.PersistentVolumeClaim
	Check(o.T, client.IgnoreNotFound(world.Admin.Get(o.T.Context(), o.key(id), &claim)))
	if claim.Spec.VolumeName == "" {
		return ""
	}
	return filepath.Join(world.VolumeDir(), claim.Spec.VolumeName)
}

func (o *diskOwner) snapshotsOf(id string) []snapshotv1.VolumeSnapshot {
	o.T.Helper()
	var list snapshotv1.VolumeSnapshotList
	Check(o.T, world.Admin.List(o.T.Context(), &list, client.InNamespace(o.Namespace), client.MatchingLabels{keys.DiskID: id}))
	return slices.DeleteFunc(list.Items, func(s snapshotv1.VolumeSnapshot) bool { return s.DeletionTimestamp != nil })
}

// saved returns what each of a disk's ready snapshots holds, by its short name.
func (o *diskOwner) saved(id string) map[string]string {
	o.T.Helper()
	files := map[string]string{}
	for _, s := range o.snapshotsOf(id) {
		if s.Status == nil || s.Status.ReadyToUse == nil || !*s.Status.ReadyToUse {
			continue
		}
		text, there := fileIn(filepath.Join(world.VolumeDir(), *s.Status.BoundVolumeSnapshotContentName))
		if there {
			files[s.Name[len(id)+1:]] = text
		}
	}
	return files
}

// deleteObject deletes a Disk object, as an admin can.
func (o *diskOwner) deleteObject(id string) {
	o.T.Helper()
	Check(o.T, world.Admin.Delete(o.T.Context(), &v1alpha1.Disk{ObjectMeta: metav1.ObjectMeta{Namespace: o.Namespace, Name: id}}))
}

// longAgo is further back than the default policy keeps anything.
func longAgo() time.Time { return time.Now().AddDate(0, 0, -31) }

// outliveDeletion makes a deleted disk's time be up, with no change to the policy that other tests share.
func (o *diskOwner) outliveDeletion(id string) {
	o.T.Helper()
	Eventually(o.T, func() error {
		disk := o.settled(id)
		disk.Status.DeletedAt = new(metav1.NewTime(longAgo()))
		return world.Admin.Status().Update(o.T.Context(), disk)
	})
}

// annotate changes the annotations of a claim or snapshot.
func (o *diskOwner) annotate(object client.Object, change func(map[string]string)) {
	o.T.Helper()
	before, _ := object.DeepCopyObject().(client.Object)
	change(object.GetAnnotations())
	Check(o.T, client.IgnoreNotFound(world.Admin.Patch(o.T.Context(), object, client.MergeFrom(before))))
}

// outliveRestores makes the time be up for all that a disk's restores have replaced.
func (o *diskOwner) outliveRestores(id string) {
	o.T.Helper()
	const replacedAt = keys.Prefix + "replaced-at"
	for _, s := range o.snapshotsOf(id) {
		if s.Annotations[replacedAt] != "" {
			o.annotate(&s, func(annotations map[string]string) { annotations[replacedAt] = keys.FormatTime(longAgo()) })
		}
	}
}
