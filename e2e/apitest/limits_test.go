package apitest

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	podresource "k8s.io/component-helpers/resource"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/reservation"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
	. "github.com/kubectl-gpu/kubectl-gpu/e2e/harness"
	plugin "github.com/kubectl-gpu/kubectl-gpu/plugin/client"
)

func TestOneUserCannotTakeTheFleetForAMonth(t *testing.T) {
	t.Parallel()
	tm := newTeam(t, 2)
	other, began := tm.as("user2"), time.Now()
	// Alone in the cluster, one user can have all of it, for as long as a box can run.
	tm.take("all -g 16 --hours 24")
	tm.GPU("extend all --max").Expect(0)
	about(t, "the end", tm.Show("all").ExpiresAt, began.Add(48*time.Hour))

	next := tm.queue("next -g 16 --hours 24")
	if next.StartBy != nil || !strings.Contains(next.Reason, "without an hour's break") {
		t.Errorf("got %+v", next)
	}
	booked := 0
	for day := range 8 {
		at := began.UTC().Add(48*time.Hour + time.Duration(day)*(24*time.Hour+time.Minute) + time.Minute).Format(time.RFC3339)
		got := tm.GPU("reserve --disk none --no-wait -g 16 --hours 24 -t " + tm.gpu + " --at " + at).Result()
		if got.Status == 0 {
			booked++
		} else if !strings.Contains(got.Stderr, "you have too much booked") {
			t.Errorf("day %d: %+v", day, got)
		}
	}
	if booked != 2 {
		t.Errorf("%d days were booked", booked)
	}
	for _, gpus := range []int{1, 16} {
		if r := other.queue("-g %d --hours 1", gpus); r.StartBy == nil || r.StartBy.After(began.Add(72*time.Hour)) {
			t.Errorf("another user's hour is promised %v", r.StartBy)
		}
	}
}

func TestAnExtensionCannotCloseTheBreakThatOthersNeed(t *testing.T) {
	t.Parallel()
	tm := newTeam(t, 1)
	tm.take("now --hours 24")
	tm.queue("later --hours 24 --at %s", time.Now().UTC().Add(40*time.Hour).Format(time.RFC3339))
	tm.GPU("extend now --hours 16").Expect(1, "can be extended by only 14h59m", "without an hour's break")
	tm.GPU("extend now --hours 14").Expect(0)
}

// The longest wait is behind bookings that begin just too soon for the request to go first.
func TestTheLongestWaitForAnHourIsPromisedWithinThreeDays(t *testing.T) {
	t.Parallel()
	tm := newTeam(t, 1)
	began := time.Now()
	at := began.UTC().Add(70 * time.Minute)
	for _, length := range []time.Duration{24 * time.Hour, 24 * time.Hour, 6*time.Hour + 55*time.Minute} {
		tm.queue("--until %s --at %s", at.Add(length).Format(time.RFC3339), at.Format(time.RFC3339))
		at = at.Add(length + time.Minute)
	}
	next := func(pause time.Duration) *Command {
		return tm.GPU("reserve --disk none --no-wait --duration 20m -t " + tm.gpu + " --at " + at.Add(pause).Format(time.RFC3339))
	}
	next(0).Expect(1, "can take up 55 hours")
	if r := tm.as("user2").queue("-g 8 --duration 75m"); r.StartBy == nil || r.StartBy.After(began.Add(72*time.Hour)) {
		t.Errorf("it is promised %v", r.StartBy)
	}
}

func TestADeletedDiskHidesNoBookingAndKeepsNoWindow(t *testing.T) {
	t.Parallel()
	tm := newTeam(t, 1)
	other, at := tm.as("user2"), time.Now().UTC().Add(2*time.Hour).Format(time.RFC3339)
	setDeleted := func(name, reservation string, deleted bool) {
		id := tm.Show(reservation).DiskID
		tm.Kubectl("patch disk "+id+" --type=merge -p", fmt.Sprintf("spec: {deleted: %t}", deleted)).Expect(0)
		tm.Until(reservation, func(r v1alpha1.Reservation) bool { return strings.Contains(r.Reason, "undelete "+name) == deleted })
	}
	tm.GPU("disk create away").Expect(0)
	first := tm.queue("booked -g 8 --hours 4 --disk away --at %s", at)
	setDeleted("away", "booked", true)
	setDeleted("away", "booked", false)
	tm.Until("booked", func(r v1alpha1.Reservation) bool { return r.Reason == "" && r.StartBy.Equal(first.StartBy) })

	setDeleted("away", "booked", true)
	other.queue("theirs -g 8 --hours 4 --at %s", at)
	setDeleted("away", "booked", false)
	tm.Becomes("booked", v1alpha1.Failed, "that window is taken")
	other.GPU("cancel theirs").Expect(0)

	// A request with no fixed time takes a later place, and is held to its owner's allowance.
	tm.take("running -g 8 --hours 24")
	tm.queue("waiting -g 8 --hours 24 --disk away")
	setDeleted("away", "waiting", true)
	tm.queue("second -g 8 --hours 24")
	setDeleted("away", "waiting", false)
	tm.Becomes("waiting", v1alpha1.Queued, "without an hour's break")
	Eventually(t, func() error {
		return Want(tm.Pods("waiting")[0].Annotations[keys.PromiseLapsed] != "", "a new scheduler would not know that it lost its place")
	})
}

func TestASizeCannotBeTakenBackWhileADiskGrows(t *testing.T) {
	t.Parallel()
	tm := newTeam(t, 1)
	tm.GPU("disk create big --size 1Gi").Expect(0)
	tm.use("big", "", "", "kept")
	user, id := tm.client("user1"), tm.DiskIs("big", func(Disk) bool { return true }).ID
	resize := func(size string) error {
		patch := fmt.Appendf(nil, `{"spec": {"size": %q}}`, size)
		_, err := user.Custom.Disks(tm.Namespace).Patch(t.Context(), id, types.MergePatchType, patch, metav1.PatchOptions{})
		return err
	}
	Check(t, resize("9Ti"))
	if err := resize("1Gi"); err == nil || !strings.Contains(err.Error(), "can only grow") {
		t.Errorf("got %v", err)
	}
	Check(t, resize("10Ti"))
}

func TestAFirstBoxAndAnotherDiskAtOneInstantMakeOneDefaultDisk(t *testing.T) {
	t.Parallel()
	for range 4 {
		tm := newTeam(t, 1)
		user, ctx := tm.client("user1"), t.Context()
		box := request(tm.gpu, "first", 1, time.Hour)
		box.Disk = reservation.DefaultDisk
		lost := together(2, func(i int) (err error) {
			if i == 0 {
				_, err = user.Reserve(ctx, box)
				return err
			}
			_, err = user.Custom.Disks(tm.Namespace).Create(ctx, &v1alpha1.Disk{
				ObjectMeta: metav1.ObjectMeta{Name: keys.PrivateName("user1", "mine"), Labels: reservation.UserLabels("user1", nil)},
				Spec:       v1alpha1.DiskSpec{Name: reservation.DefaultDisk, Owner: "user1"},
			}, metav1.CreateOptions{})
			return err
		})
		if first, err := user.Find(ctx, "first"); err == nil {
			tm.Becomes(first.Name, v1alpha1.Active, "")
		}
		if disks, err := user.Disks(ctx, ""); len(disks) != 1 || len(lost) > 1 {
			t.Errorf("there are %d disks (%v), and the refusals were %v", len(disks), err, lost)
		}
	}
}

// together makes calls at one instant, and returns the errors of those that fail.
func together(count int, call func(i int) error) (failed []error) {
	errs := make([]error, count)
	var all sync.WaitGroup
	for i := range count {
		all.Go(func() { errs[i] = call(i) })
	}
	all.Wait()
	return slices.DeleteFunc(errs, func(err error) bool { return err == nil })
}

func TestOfRequestsAtOneInstantOneWinsAndEveryAnswerIsTrue(t *testing.T) {
	t.Parallel()
	tm := newTeam(t, 1)
	user, ctx := tm.client("user1"), t.Context()

	lost := together(6, func(int) error {
		box, err := user.Reserve(ctx, request(tm.gpu, "twin", 1, time.Hour))
		if err != nil {
			return err
		}
		box, err = user.Wait(ctx, box, func(p plugin.Progress) bool { return p.State.Up() })
		return errors.Join(err, Want(box.State.Up(), "%s", box.Reason))
	})
	if len(lost) != 5 || slices.ContainsFunc(lost, func(err error) bool { return !strings.Contains(err.Error(), "already have a reservation named twin") }) {
		t.Fatalf("the losers were told %v", lost)
	}

	box, err := user.Find(ctx, "twin")
	Check(t, err)
	ends := make([]time.Time, 3)
	Check(t, errors.Join(together(len(ends), func(i int) error {
		extended, err := user.ExtendBy(ctx, box, time.Hour)
		if err == nil {
			ends[i] = extended.ExpiresAt.Time
		}
		return err
	})...))
	slices.SortFunc(ends, time.Time.Compare)
	for i, end := range ends {
		if want := box.ExpiresAt.Add(time.Duration(i+1) * time.Hour); !end.Equal(want) || !tm.Show("twin").ExpiresAt.Time.Equal(ends[2]) {
			t.Errorf("extension %d gave %v, want %v", i+1, end, want)
		}
	}

	create := func(id int, name, size string) error {
		_, err := user.Custom.Disks(tm.Namespace).Create(ctx, &v1alpha1.Disk{
			ObjectMeta: metav1.ObjectMeta{Name: keys.PrivateName("user1", fmt.Sprint(id)), Labels: reservation.UserLabels("user1", nil)},
			Spec:       v1alpha1.DiskSpec{Name: name, Owner: "user1", Size: new(resource.MustParse(size))},
		}, metav1.CreateOptions{})
		return err
	}
	if lost := together(8, func(i int) error { return create(i, "same", "1Gi") }); len(lost) != 7 {
		t.Errorf("one name for eight disks gave %v", lost)
	}
	if lost := together(8, func(i int) error { return create(10+i, fmt.Sprint("large", i), "3Ti") }); len(lost) != 5 {
		t.Errorf("eight disks of 3Ti gave %v", lost)
	}
	disks, err := user.Disks(ctx, "")
	Check(t, err)
	lost = together(len(disks), func(i int) error {
		_, err := user.EditDisk(ctx, &disks[i], func(spec *v1alpha1.DiskSpec) { spec.Name = "renamed" })
		return err
	})
	if len(disks) != 4 || len(lost) != 3 {
		t.Errorf("renaming %d disks to one name gave %v", len(disks), lost)
	}
}

func TestOneUserReadsFewDisksAtOnce(t *testing.T) {
	t.Parallel()
	tm := newTeam(t, 1)
	reader := "-t disk-reader --node-selector kubernetes.io/hostname=" + tm.nodes[0].Name
	for range 4 {
		tm.Reserve("%s", reader)
	}
	if fifth := tm.Reserve("--no-wait %s", reader); fifth.State != v1alpha1.Queued || fifth.ExpectedStart.Before(new(metav1.Now())) {
		t.Errorf("got %+v", fifth)
	}
	tm.as("user2").take("-g 8")
}

func TestAPolicyThatCannotMeanWhatItSaysIsRefused(t *testing.T) {
	tm := newTeam(t, 1)
	patch := func(spec string) *Command {
		return tm.As("admin").Kubectl("patch gpupolicy default --type=merge --dry-run=server -p", "spec: "+spec)
	}
	for spec, because := range map[string]string{
		"{disks: {size: -1Gi}}":                                              "write a size like 100Gi",
		"{disks: {size: '1e9999999'}}":                                       "write a size like 100Gi",
		"{quotas: [{name: a, gpus: {'*': -1}}]}":                             "cannot be negative",
		"{quotas: [{name: a, disks: -1}]}":                                   "greater than or equal to 0",
		"{quotas: [{name: a, diskSize: -5}]}":                                "write a size like 100Gi",
		"{quotas: [{name: a, groups: ['system:authenticated']}, {name: b}]}": "can never apply",
		"{minDuration: 9h, maxDuration: 8h}":                                 "minDuration is 9h, which is more than maxDuration",
		"{quotas: [{name: a, gpus: {h10: 1}}]}":                              `"h10", which is not a type`,
		"{quotas: [{name: a, gpus: {a-mig-1g: 1}}]}":                         "a slice counts as its share",
	} {
		patch(spec).Expect(1, because)
	}
	patch("{disks: {size: 1Ti}, minDuration: 8h, maxDuration: 8h, quotas: [{name: a, disks: 0, gpus: {'*': 0}}]}").Expect(0)

	world.SetPolicy(t, func(p *v1alpha1.GPUPolicySpec) {
		p.Quotas = []v1alpha1.Quota{{Name: "shouted", GPUs: map[string]int32{strings.ToUpper(tm.gpu): 2}}}
	})
	tm.Sees("reserve --dry-run=server --disk none -g 4 -t "+tm.gpu, "the quota shouted allows 2 GPUs")
	tm.take("-g 2")
	tm.queue("-g 1")
}

func TestAHelperRunsInsideTheBoxsShare(t *testing.T) {
	t.Parallel()
	tm := newTeam(t, 1)
	tm.take("plain -g 4")
	tm.Kubectl("create -f -").Input(tm.manifest("helped", map[string]string{keys.GPUs: "4"},
		`{"initContainers": [{"name": "h", "image": "a", "restartPolicy": "Always", "resources": {"requests": {"cpu": "8", "memory": "64Gi"}},
		"livenessProbe": {"tcpSocket": {"port": 80}}}]}`)).Expect(0)
	tm.Becomes("helped", v1alpha1.Active, "")
	if grace := tm.Pods("helped")[0].Spec.InitContainers[0].LivenessProbe.TerminationGracePeriodSeconds; grace == nil || *grace != 1 {
		t.Error("a helper that fails its probe would hold up the box's end")
	}
	share := func(name string) corev1.ResourceList {
		return podresource.PodRequests(&tm.Pods(name)[0], podresource.PodResourcesOptions{})
	}
	if diff := cmp.Diff(share("plain"), share("helped")); diff != "" {
		t.Error(diff)
	}
}
