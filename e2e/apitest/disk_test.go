package apitest

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
	. "github.com/kubectl-gpu/kubectl-gpu/e2e/harness"
	"github.com/kubectl-gpu/kubectl-gpu/e2e/sandbox"
)

func twoZones(i int, node *sandbox.Node) {
	node.Labels[corev1.LabelTopologyZone] = []string{"a", "b"}[i]
}

const inZoneB = "--node-selector topology.kubernetes.io/zone=b"

// volumeOf returns the folder that stands in for a disk's volume.
func (tm *team) volumeOf(name string) string {
	tm.T.Helper()
	var claim corev1.PersistentVolumeClaim
	id := tm.DiskIs(name, func(d Disk) bool { return d.Zone != "" }).ID
	Check(tm.T, world.Admin.Get(tm.T.Context(), client.ObjectKey{Namespace: tm.Namespace, Name: id}, &claim))
	return filepath.Join(world.VolumeDir(), claim.Spec.VolumeName)
}

// use reserves a disk, swaps what its one file holds, and cancels.
func (tm *team) use(disk, flags, want, write string) (volume string) {
	tm.T.Helper()
	r := tm.take("--disk %s %s", disk, flags)
	volume = tm.volumeOf(disk)
	if got, _ := os.ReadFile(volume + "/file"); string(got) != want {
		tm.T.Fatalf("disk %s holds %q, want %q", disk, got, want)
	}
	Check(tm.T, os.WriteFile(volume+"/file", []byte(write), 0o600))
	tm.GPU("cancel " + r.Name).Expect(0)
	tm.DiskIs(disk, func(d Disk) bool { return d.Holder == "" })
	tm.Gone(r.Name)
	return volume
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func TestWaitingForADiskIsPromised(t *testing.T) {
	t.Parallel()
	tm := newTeam(t, 2, twoZones)
	first := tm.take("first --disk default --hours 4 " + inZoneB)
	tm.DiskIs("default", func(d Disk) bool { return d.Zone == "b" && d.Holder == "first" })
	second := tm.queue("second --disk default --if-disk-busy wait")
	about(t, "the expected start", second.ExpectedStart, first.ExpiresAt.Time)
	tm.GPU("extend first --hours 8").Expect(1, "promised to another")
	tm.GPU("cancel first").Expect(0)
	if r := tm.Becomes("second", v1alpha1.Active, ""); r.Nodes[0] != first.Nodes[0] {
		t.Errorf("it left its disk's zone for %s", r.Nodes)
	}
}

func TestASoonerZoneIsOffered(t *testing.T) {
	t.Parallel()
	tm := newTeam(t, 2, twoZones)
	tm.use("default", inZoneB, "", "work")
	tm.take("-g 8 " + inZoneB)
	tm.queue("waiting --disk default")
	tm.Sees("show waiting", "kubectl gpu disk move default --zone a")
	tm.GPU("disk move default --zone z").Expect(1, "no node is in zone z")
	tm.GPU("disk move default --zone a").Expect(0)
	tm.Becomes("waiting", v1alpha1.Active, "")
}

func TestAHungSnapshotHoldsUpNothingElse(t *testing.T) {
	t.Parallel()
	tm := newTeam(t, 1)
	release := tm.HoldSnapshots()
	tm.use("default", "-g 8", "", "work")
	tm.DiskIs("default", func(d Disk) bool { return len(d.Snapshots) == 1 && !d.Snapshots[0].Ready })
	tm.take("next -g 8 --disk default --duration 5s")
	tm.Becomes("next", v1alpha1.Expired, "")
	release()
	tm.DiskIs("default", func(d Disk) bool { return len(d.Ready()) == 2 })
}

func TestPruningIsPerDiskAndSparesWhatIsNeeded(t *testing.T) {
	t.Parallel()
	tm := newTeam(t, 1)
	tm.GPU("disk create busy --keep 1").Expect(0)
	tm.use("default", "", "", "quiet")
	tm.use("busy", "", "", "0")
	first := tm.DiskIs("busy", func(d Disk) bool { return len(d.Ready()) == 1 }).Ready()[0]
	tm.GPU("disk snapshot busy").Expect(0)
	// A clone of a disk that has no volume is made from that disk's own snapshot.
	tm.GPU("disk restore busy " + first).Expect(0)
	tm.GPU("disk clone busy copy").Expect(0)
	for i := range 3 {
		tm.use("busy", "", fmt.Sprint(i), fmt.Sprint(i+1))
	}
	// The clone's, the one by hand, the one before the restore, and the newest.
	tm.DiskIs("busy", func(d Disk) bool {
		return len(d.Snapshots) == 4 && len(d.Ready()) == 4 && slices.Contains(d.Ready(), first)
	})
	tm.GPU("disk snapshot busy --delete absent").Expect(1, "has no snapshot")
	tm.GPU("disk snapshot busy --delete "+first).Expect(1, "has yet to be made from")
	tm.DiskIs("default", func(d Disk) bool { return len(d.Ready()) == 1 })
	tm.use("copy", "", "0", "")
}

func TestAnAdminImportsAndHandsOverDisks(t *testing.T) {
	t.Parallel()
	tm := newTeam(t, 1)
	admin, other := tm.As("admin"), tm.as("user2")
	tm.use("default", "", "", "old home")
	disk := tm.DiskIs("default", func(d Disk) bool { return len(d.Ready()) == 1 })
	other.GPU("disk import stolen --claim "+disk.ID).Expect(1, "only an admin")
	admin.GPU("disk import lost --owner user2 --claim absent").Expect(1, "no bound claim absent")
	admin.GPU("disk import a --owner user2 --claim " + disk.ID).Expect(0)
	admin.GPU("disk import b --owner user2 --snapshot " + disk.ID + "-" + disk.Ready()[0]).Expect(0)
	tm.GPU("disk give default user2").Expect(1, "only an admin")
	admin.GPU("disk give user1/default user2").Expect(0)
	for _, name := range []string{"a", "b", "default"} {
		other.use(name, "", "old home", "")
	}
	tm.use("default", "", "", "")
}

func TestLosingTheDiskObjectLosesNoData(t *testing.T) {
	t.Parallel()
	tm := newTeam(t, 1)
	tm.use("default", "", "", "work")
	id := tm.DiskIs("default", func(d Disk) bool { return len(d.Ready()) == 1 }).ID
	tm.As("admin").Kubectl("delete disk " + id).Expect(0)
	tm.DiskIs("default", func(d Disk) bool { return d.ID == id })
	tm.As("admin").Kubectl("delete pvc --wait=false " + id).Expect(0)
	tm.DiskIs("default", func(d Disk) bool { return d.State == "Archived" })
	tm.use("default", "", "work", "")
}

// crashAtEachStep kills the controller every time that it writes to a disk or
// its claim, until the returned function is called.
func (tm *team) crashAtEachStep() (stop func() int) {
	ctx, cancel := context.WithCancel(tm.T.Context())
	disks, err := world.Admin.Watch(ctx, &v1alpha1.DiskList{}, client.InNamespace(tm.Namespace))
	Check(tm.T, err)
	claims, err := world.Admin.Watch(ctx, &corev1.PersistentVolumeClaimList{}, client.InNamespace(tm.Namespace))
	Check(tm.T, err)
	kills := make(chan int)
	go func() {
		count := 0
		for ctx.Err() == nil {
			select {
			case <-disks.ResultChan():
			case <-claims.ResultChan():
			}
			if pid := world.Programs().PID("controller"); pid != 0 && ctx.Err() == nil {
				if process, err := os.FindProcess(pid); err == nil && process.Kill() == nil {
					dropLease(tm.T, "controller")
					count++
				}
			}
		}
		kills <- count
	}()
	return func() int {
		cancel()
		return <-kills
	}
}

func TestMoveAndArchiveSurviveCrashes(t *testing.T) {
	tm := newTeam(t, 2, twoZones)
	old := tm.use("default", inZoneB, "", "work")
	release, stopCrashing := tm.HoldSnapshots(), tm.crashAtEachStep()
	tm.Kubectl("apply -f -").Input(tm.manifest("elsewhere", map[string]string{"sandbox-manual": "true", "kubectl-gpu.dev/disk": "default"},
		`{"nodeSelector": {"topology.kubernetes.io/zone": "a"}}`)).Expect(0)
	tm.Becomes("elsewhere", v1alpha1.Queued, "its disk is moving to zone a: taking a snapshot")
	tm.take("meanwhile -g 8 --node-selector topology.kubernetes.io/zone=a")
	tm.GPU("cancel meanwhile").Expect(0)
	release()
	tm.Becomes("elsewhere", v1alpha1.Starting, "")
	if tm.DiskIs("default", func(d Disk) bool { return d.Zone == "a" && d.Holder != "" }); !exists(old) {
		t.Error("the old volume went before the new one was mounted")
	}
	tm.setWorkspace("elsewhere", runningNow())
	Eventually(t, func() error { return Want(!exists(old), "the old volume is still there") })
	moved := tm.volumeOf("default")
	tm.GPU("cancel elsewhere").Expect(0)

	world.SetPolicy(t, func(p *v1alpha1.GPUPolicySpec) { p.Disks.ArchiveAfter = "2s" })
	tm.DiskIs("default", func(d Disk) bool { return d.State == "Archived" })
	Eventually(t, func() error { return Want(!exists(moved), "the archived volume is still there") })
	tm.take("back --disk default")
	if got, _ := os.ReadFile(tm.volumeOf("default") + "/file"); string(got) != "work" {
		t.Errorf("the disk holds %q", got)
	}
	if kills := stopCrashing(); kills < 6 {
		t.Errorf("the controller was killed only %d times", kills)
	}
}

func TestADeletedDiskIsDestroyedInTheEnd(t *testing.T) {
	tm := newTeam(t, 1)
	volume := tm.use("default", "", "", "work")
	tm.GPU("disk delete default --yes").Expect(0)
	tm.use("default", "", "", "")
	tm.GPU("disk undelete default").Expect(1, "taken")
	world.SetPolicy(t, func(p *v1alpha1.GPUPolicySpec) { p.Disks.KeepDeleted = "1s" })
	Eventually(t, func() error {
		return Want(!exists(volume) && !strings.Contains(tm.GPU("disk list --all").Result().Stdout, "Deleted"), "the disk is still there")
	})
}

func TestDisksWorkWithoutTheSnapshotAPI(t *testing.T) {
	tm := newTeam(t, 2, twoZones)
	// The definitions stay, so that no other test's snapshots are lost, but nothing is served.
	serve := func(served bool) {
		_, err := world.Kubectl(context.Background(), "", "patch", "crd", "volumesnapshots.snapshot.storage.k8s.io", "--type=json",
			fmt.Sprintf(`--patch=[{"op": "replace", "path": "/spec/versions/0/served", "value": %v}]`, served))
		Check(t, err)
	}
	serve(false)
	defer serve(true)
	tm.use("default", inZoneB, "", "work")
	tm.use("default", "", "work", "")
	for _, line := range []string{"snapshot default", "clone default copy", "move default --zone a"} {
		tm.GPU("disk "+line).Expect(1, "an admin must install the snapshot controller")
	}
}
