package apitest

import (
	"fmt"
	"sync"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
	. "github.com/kubectl-gpu/kubectl-gpu/e2e/harness"
)

func (tm *team) states() map[v1alpha1.State][]v1alpha1.Reservation {
	states := map[v1alpha1.State][]v1alpha1.Reservation{}
	for _, r := range JSON[struct{ Items []v1alpha1.Reservation }](tm.User, "list").Items {
		states[r.State] = append(states[r.State], r)
	}
	return states
}

func TestParallelRequestsCannotPassAQuota(t *testing.T) {
	tm := newTeam(t, 3, mixedFrom(2))
	world.SetPolicy(t, func(p *v1alpha1.GPUPolicySpec) {
		p.BookedPerUser = new(3)
		p.Quotas = []v1alpha1.Quota{{Name: "small", Users: []string{"user1"}, GPUs: map[string]int32{tm.gpu: 4}}}
	})
	tm.Sees("reserve --dry-run=server -g 8 -t "+tm.gpu, "the quota small allows 4 GPUs")
	user := tm.client("user1")
	var all sync.WaitGroup
	for i := range 8 {
		all.Go(func() {
			if _, err := user.Reserve(t.Context(), request(tm.gpu, fmt.Sprint("r", i), 2, time.Hour)); err != nil {
				t.Error(err)
			}
		})
	}
	all.Wait()
	settled := func(active, promised, unbooked int) (states map[v1alpha1.State][]v1alpha1.Reservation) {
		Eventually(t, func() error {
			count := map[bool]int{}
			states = tm.states()
			for _, r := range states[v1alpha1.Queued] {
				count[r.StartBy != nil]++
			}
			if len(states[v1alpha1.Active]) > 2 {
				t.Fatalf("the quota was passed: %+v", states)
			}
			return Want(len(states[v1alpha1.Active]) == active && count[true] == promised && count[false] == unbooked, "got %+v", states)
		})
		return states
	}
	running := settled(2, 3, 3)[v1alpha1.Active]
	tm.As("user2").Reserve("-g 8 -t %s", tm.gpu)
	tm.GPU("cancel " + running[0].Name).Expect(0)
	settled(2, 3, 2)

	// A slice counts as its share of a GPU, and there is none left.
	tm.queue("slice -t %s-mig-1g", tm.gpu)
}

func TestQuotasOnTimesQueuesAndDisks(t *testing.T) {
	tm := newTeam(t, 1)
	world.SetPolicy(t, func(p *v1alpha1.GPUPolicySpec) {
		p.Quotas = []v1alpha1.Quota{
			{Name: "long", Users: []string{"user2"}, MaxDuration: map[string]v1alpha1.Duration{tm.gpu: "72h"}},
			{
				Name: "usual", Groups: []string{"system:authenticated"}, Queued: new(1), BookingHorizon: "1h", Disks: new(2), DiskSize: new(resource.MustParse("10Gi")),
				MaxDuration: map[string]v1alpha1.Duration{"*": "10h"},
			},
		}
	})
	tm.Sees("reserve --dry-run=server --disk none --hours 11 -t "+tm.gpu, "11h is too long")
	tm.As("user2").Reserve("--hours 70 -g 8 -t %s", tm.gpu)
	tm.GPU("reserve --disk none -t "+tm.gpu+" --at "+time.Now().UTC().Add(3*time.Hour).Format(time.RFC3339)).Expect(1, "1h")
	tm.queue("first")
	tm.Sees("reserve --dry-run=server --disk none -t "+tm.gpu, "all that the quota usual allows")
	tm.GPU("disk create a --size 6Gi").Expect(0)
	tm.GPU("disk create b --size 6Gi").Expect(1, "disks of 10Gi in all")
	tm.GPU("disk clone a b").Expect(1, "disks of 10Gi in all")
	tm.GPU("disk create b --size 1Gi").Expect(0)
	tm.GPU("disk create c --size 1Gi").Expect(1, "allows 2 disks")
	tm.GPU("disk resize b 5Gi").Expect(1, "disks of 10Gi in all")
}
