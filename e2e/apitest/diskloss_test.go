package apitest

import (
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
	. "github.com/kubectl-gpu/kubectl-gpu/e2e/harness"
)

var (
	takeSnapshot = v1alpha1.DiskRequest{Action: v1alpha1.TakeSnapshot}
	archive      = v1alpha1.DiskRequest{Action: v1alpha1.Archive}
)

func restoreTo(snapshot string) v1alpha1.DiskRequest {
	return v1alpha1.DiskRequest{Action: v1alpha1.Restore, Snapshot: snapshot}
}

func (o *diskOwner) isSaved(id, text string) bool {
	return slices.Contains(slices.Collect(maps.Values(o.saved(id))), text)
}

func TestWhatARestoreReplacesIsKeptAsLongAsADeletedDisk(t *testing.T) {
	t.Parallel()
	o := newDiskOwner(t)
	id := o.newDisk(v1alpha1.DiskSpec{Name: "data", Keep: new(0)})
	o.visit(id, visit{write: "old"})
	old := o.do(id, takeSnapshot)
	o.visit(id, visit{want: "old", write: "archived"})
	archived := o.do(id, archive)
	o.do(id, restoreTo(old))
	o.visit(id, visit{want: "old", write: "newest"})
	newest := o.do(id, restoreTo(old))
	o.visit(id, visit{want: "old"})
	o.do(id, restoreTo(old))
	o.visit(id, visit{want: "old"})
	o.do(id, archive)
	if saved := o.saved(id); saved[archived] != "archived" || saved[newest] != "newest" {
		t.Fatalf("the snapshots hold %v", saved)
	}
	for _, s := range o.settled(id).Status.Snapshots {
		if s.Name == archived || s.Name == newest {
			about(t, "the end of snapshot "+s.Name, s.KeptUntil, time.Now().Add(720*time.Hour))
		}
	}
	o.GPU("disk list data").Expect(0, "archive; kept until", "before restore; kept until")

	o.outliveRestores(id)
	o.edit(id, func(spec *v1alpha1.DiskSpec) { spec.Keep = new(1) })
	if o.isSaved(id, "archived") || o.isSaved(id, "newest") {
		t.Errorf("after their time, the snapshots hold %v", o.saved(id))
	}
}

func TestACloneOfAWaitingCloneWaitsToo(t *testing.T) {
	t.Parallel()
	o := newDiskOwner(t)
	id := o.newDisk(v1alpha1.DiskSpec{Name: "data", Keep: new(0)})
	o.visit(id, visit{write: "work", zone: "a"})
	release := o.HoldSnapshots()
	o.ask(id, v1alpha1.DiskRequest{Action: v1alpha1.Move, Zone: "b"})
	o.diskWhen(id, func(disk *v1alpha1.Disk) bool { return disk.Status.Operation != nil })
	const waiting = "waits for the disk that it copies"
	first := o.GPU("disk clone data first").Background()
	first.Await(waiting)
	second := o.GPU("disk clone first second").Background()
	clone := o.DiskIs("second", func(d Disk) bool { return d.Reason != "" || d.Size != "0B" })
	if clone.Reason != waiting {
		t.Fatalf("the second clone is %+v", clone)
	}
	release()
	first.Expect(0, "created")
	second.Expect(0, "created")
	o.visit(clone.ID, visit{want: "work"})
}

func TestAPurgeCannotBeUndoneHalfWayAndSparesAClone(t *testing.T) {
	t.Parallel()
	o := newDiskOwner(t)
	id := o.newDisk(v1alpha1.DiskSpec{Name: "data"})
	o.visit(id, visit{write: "work"})
	archived := o.do(id, archive)
	clone := o.newDisk(v1alpha1.DiskSpec{Name: "copy", Source: &v1alpha1.DiskSource{Disk: id}})
	o.edit(id, func(spec *v1alpha1.DiskSpec) { spec.Deleted = true })
	o.outliveDeletion(id)
	// The clone has yet to be made from one snapshot, which keeps the purge from finishing.
	Eventually(t, func() error {
		saved := o.saved(id)
		return Want(len(saved) == 1 && saved[archived] == "work", "the snapshots hold %v", saved)
	})
	o.GPU("disk undelete data").Expect(1, "too late")
	o.As("admin").Kubectl("patch disk "+id+` --type=merge -p {"spec":{"deleted":false}}`).Expect(1, "too late")
	o.visit(clone, visit{want: "work", write: "more"})
	// Any event spares the wait for the controller's next look.
	o.Kubectl("annotate disk " + id + " note=a").Result() // It may have gone already.
	Eventually(t, func() error {
		err := world.Admin.Get(t.Context(), o.key(id), &v1alpha1.Disk{})
		return Want(apierrors.IsNotFound(err) && len(o.snapshotsOf(id)) == 0, "the disk is still there")
	})
}

func TestAMoveNeverReliesOnAnEarlierSnapshot(t *testing.T) {
	t.Parallel()
	o := newDiskOwner(t)
	id := o.newDisk(v1alpha1.DiskSpec{Name: "data", Keep: new(0)})
	request := func(r v1alpha1.DiskRequest) { o.edit(id, func(spec *v1alpha1.DiskSpec) { spec.Request = &r }) }
	o.visit(id, visit{write: "old", zone: "a"})
	request(v1alpha1.DiskRequest{ID: "1", Action: v1alpha1.TakeSnapshot})
	request(v1alpha1.DiskRequest{ID: "2", Action: v1alpha1.Move, Zone: "a"})
	o.visit(id, visit{want: "old", write: "new"})
	request(v1alpha1.DiskRequest{ID: "1", Action: v1alpha1.Move, Zone: "b"})
	o.visit(id, visit{want: "new", zone: "b"})
}

// storeAsFirstRelease leaves a disk's claim and snapshots with only the annotations that release b2b5599 wrote.
func (o *diskOwner) storeAsFirstRelease(id string) {
	o.T.Helper()
	strip := func(annotations map[string]string) {
		written := []string{keys.Owner, keys.Disk, keys.Prefix + "reason", keys.Prefix + "taken-at"}
		maps.DeleteFunc(annotations, func(key, _ string) bool { return keys.IsOurs(key) && !slices.Contains(written, key) })
	}
	for _, s := range o.snapshotsOf(id) {
		o.annotate(&s, strip)
	}
	var claim corev1.PersistentVolumeClaim
	Check(o.T, client.IgnoreNotFound(world.Admin.Get(o.T.Context(), o.key(id), &claim)))
	if claim.Name != "" {
		o.annotate(&claim, strip)
	}
}

// sideBySide runs the parts of a test at once, each as a user1 of its own. A part
// calls duringOutage once, and all those calls share one time with no controller.
func sideBySide(t *testing.T, parts map[string]func(o *diskOwner, duringOutage func(func()))) {
	arrived, down, acted, finished := make(chan bool, len(parts)), make(chan bool), make(chan bool, len(parts)), make(chan bool, len(parts))
	for name, part := range parts {
		go func() {
			reachedOutage := false
			t.Run(name, func(t *testing.T) {
				part(newDiskOwner(t), func(act func()) {
					reachedOutage = true
					defer func() { acted <- true }()
					arrived <- true
					<-down
					act()
				})
			})
			if !reachedOutage {
				arrived <- true
				acted <- true
			}
			finished <- true
		}()
	}
	awaitAll := func(signal chan bool) {
		for range parts {
			<-signal
		}
	}
	awaitAll(arrived)
	resume := stop(t, "controller")
	close(down)
	awaitAll(acted)
	resume()
	awaitAll(finished)
}

// loseObjects deletes Disk objects while the controller is down, and checks that they come back as they were.
func (o *diskOwner) loseObjects(duringOutage func(func()), meanwhile func(), ids ...string) {
	o.T.Helper()
	var before []*v1alpha1.Disk
	for _, id := range ids {
		before = append(before, o.settled(id))
	}
	duringOutage(func() {
		for _, id := range ids {
			o.deleteObject(id)
		}
		meanwhile()
	})
	for _, want := range before {
		got := o.settled(want.Name)
		want.Status.ObservedGeneration = got.Status.ObservedGeneration
		if diff := cmp.Diff(want.Spec, got.Spec) + cmp.Diff(want.Status, got.Status); diff != "" {
			o.T.Errorf("disk %s came back changed (-before +after):\n%s", want.Spec.Name, diff)
		}
	}
}

func TestADiskComesBackAsItWas(t *testing.T) {
	sideBySide(t, map[string]func(*diskOwner, func(func())){
		"restored, renamed and deleted": func(o *diskOwner, duringOutage func(func())) {
			id := o.newDisk(v1alpha1.DiskSpec{Name: "data", Keep: new(0), Size: new(resource.MustParse("3Gi"))})
			o.visit(id, visit{write: "work"})
			o.do(id, restoreTo(o.do(id, takeSnapshot)))
			o.edit(id, func(spec *v1alpha1.DiskSpec) { spec.Name, spec.Keep, spec.Deleted = "paper", new(20), true })
			o.loseObjects(duringOutage, func() {}, id)
		},
		"archived, cloned and given away": func(o *diskOwner, duringOutage func(func())) {
			id := o.newDisk(v1alpha1.DiskSpec{Name: "data", Keep: new(0)})
			o.visit(id, visit{write: "secret"})
			o.do(id, archive)
			clone := o.newDisk(v1alpha1.DiskSpec{Name: "copy", Source: &v1alpha1.DiskSource{Disk: id}})
			o.As("admin").GPU("disk give user1/data user2").Expect(0)
			var sameID *Command
			o.loseObjects(duringOutage, func() {
				sameID = o.GPU("disk create data").Background()
				o.diskWhen(id, func(disk *v1alpha1.Disk) bool { return disk.Spec.Owner == "user1" })
			}, id, clone)
			sameID.Expect(1, "try again")
			o.visit(o.newDisk(v1alpha1.DiskSpec{Name: "data"}), visit{want: ""})
		},
		"stored by the first release": func(o *diskOwner, duringOutage func(func())) {
			id := o.newDisk(v1alpha1.DiskSpec{Name: "data", Keep: new(0)})
			o.visit(id, visit{write: "work"})
			o.do(id, restoreTo(o.do(id, takeSnapshot)))
			clone := o.newDisk(v1alpha1.DiskSpec{Name: "copy", Source: &v1alpha1.DiskSource{Disk: id}})
			before := o.settled(id)
			duringOutage(func() {
				o.storeAsFirstRelease(id)
				o.storeAsFirstRelease(clone)
				o.deleteObject(clone)
			})
			o.visit(clone, visit{want: "work"})
			after := o.edit(id, func(spec *v1alpha1.DiskSpec) { spec.Name = "paper" })
			if after.UID != before.UID || len(after.Status.Snapshots) != 2 || after.Status.Snapshots[1].KeptUntil == nil {
				o.T.Errorf("the disk is now %+v", after)
			}
			// It has been backed up since, and this time the controller sees it go.
			o.deleteObject(id)
			if again := o.settled(id); again.Spec.Name != "paper" || !strings.HasSuffix(again.Status.Base, before.Spec.Request.Snapshot) {
				o.T.Errorf("the disk came back as %+v", again)
			}
		},
		"archived by the first release": func(o *diskOwner, duringOutage func(func())) {
			id := o.newDisk(v1alpha1.DiskSpec{Name: "data", Keep: new(0)})
			o.visit(id, visit{write: "work"})
			o.do(id, archive)
			duringOutage(func() {
				o.storeAsFirstRelease(id)
				o.deleteObject(id)
			})
			o.visit(id, visit{want: "work"})
		},
	})
}
