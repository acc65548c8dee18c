//go:build bench

package bench

import (
	"fmt"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/reservation"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
	. "github.com/kubectl-gpu/kubectl-gpu/e2e/harness"
	"github.com/kubectl-gpu/kubectl-gpu/e2e/sandbox"
	plugin "github.com/kubectl-gpu/kubectl-gpu/plugin/client"
)

func inParallel(b *testing.B, from, to int, do func(int) error) {
	var group errgroup.Group
	group.SetLimit(32)
	for i := from; i < to; i++ {
		group.Go(func() error { return do(i) })
	}
	Check(b, group.Wait())
}

func sample(u *User, line string, runs int) (all samples) {
	for range runs + 1 {
		all = append(all, succeeds(func() *Command { return u.GPU(line) })())
	}
	return all[1:]
}

// BenchmarkCrowd times one user's commands alone, and then among other people's.
func BenchmarkCrowd(b *testing.B) {
	const live, records = 5000, 50_000
	w := start(b, sandbox.Cluster{Simulated: true})
	// Its pods go with the cluster, which is much faster than ending each.
	u := (&User{World: w, T: b, Namespace: "gpu-boxes"}).As("user1")
	prepare(u)
	lines, alone := []string{"list", "show box", "debug past", "availability"}, map[string]samples{}
	for _, line := range lines {
		alone[line] = sample(u, line, 20)
	}

	inParallel(b, 0, live/8, func(i int) error {
		return w.Admin.Create(b.Context(), sandbox.H100(fmt.Sprint("more-", i), "a").Object())
	})
	other, err := w.Client(b.Context(), "user2")
	Check(b, err)
	other.Namespace = u.Namespace
	crowd := people(b, w)
	took := timed(func() {
		inParallel(b, 0, live, func(i int) error {
			pod, err := other.Pod(plugin.Request{Name: fmt.Sprint("r", i), Type: "h100", Disk: "none"})
			if err != nil {
				return err
			}
			_, err = crowd[i%len(crowd)].CoreV1().Pods(u.Namespace).Create(b.Context(), pod, metav1.CreateOptions{})
			return err
		})
		for active := 0; active <= live; time.Sleep(2 * time.Second) {
			list := &metav1.PartialObjectMetadataList{}
			list.SetGroupVersionKind(v1alpha1.GroupVersion.WithKind("ReservationRecordList"))
			Check(b, w.Admin.List(b.Context(), list, client.MatchingLabels{keys.State: string(v1alpha1.Active)}))
			active = len(list.Items)
		}
	})
	fmt.Printf("%-52s %v\n", "5,000 reservations made, started and recorded", took.Round(time.Second))

	model := u.Show("past")
	addRecords := func(from, to int) {
		inParallel(b, from, to, func(i int) error {
			r := model
			r.Owner, r.Name, r.UID = fmt.Sprint("person", i%1000), fmt.Sprint("old", i), types.UID(fmt.Sprint("old-", i))
			labels := reservation.UserLabels(r.Owner, nil)
			labels[keys.Reservation], labels[keys.State] = r.Name, string(r.State)
			return w.Admin.Create(b.Context(), &v1alpha1.ReservationRecord{ObjectMeta: metav1.ObjectMeta{Namespace: u.Namespace, Name: string(r.UID), Labels: labels}, Reservation: r})
		})
	}
	addRecords(0, records/2-live)
	half := sample(u, "usage", 2)
	addRecords(records/2-live, records-live)
	report("usage with 50,000 records; with 25,000", sample(u, "usage", 2), half)
	for _, line := range lines {
		report(line+" in the crowd; alone", sample(u, line, 20), alone[line])
	}
	timeCommands(b, u, false)
}
