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
		"{disks: {size: -1Gi}}":                      "write a size like 100Gi",
		"{disks: {size: '1e9999999'}}":               "write a size like 100Gi",
		"{quotas: [{name: a, gpus: {'*': -1}}]}":     "cannot be negative",
		"{quotas: [{name: a, disks: -1}]}":           "greater than or equal to 0",
		"{quotas: [{name: a, diskSize: -5}]}":        "write a size like 100Gi",
		"{minDuration: 9h, maxDuration: 8h}":         "minDuration is 9h, which is more than maxDuration",
		"{quotas: [{name: a, gpus: {h10: 1}}]}":      `"h10", which is not a type`,
		"{quotas: [{name: a, gpus: {a-mig-1g: 1}}]}": "a slice counts as its share",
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
		`{"initContainers": [{"name": "h", "image": "a", "restartPolicy": "Always", "resources": {"requests": {"cpu": "8", "memory": "64Gi"}}}]}`)).Expect(0)
	tm.Becomes("helped", v1alpha1.Active, "")
	share := func(name string) corev1.ResourceList {
		return podresource.PodRequests(&tm.Pods(name)[0], podresource.PodResourcesOptions{})
	}
	if diff := cmp.Diff(share("plain"), share("helped")); diff != "" {
		t.Error(diff)
	}
}
