package apitest

import (
	"crypto/rand"
	"os"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubectl-gpu/kubectl-gpu/api/reservation"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
	. "github.com/kubectl-gpu/kubectl-gpu/e2e/harness"
)

func TestAJobsRecordOfFormatVersion1GainsItsStatus(t *testing.T) {
	t.Parallel()
	u := world.Namespace(t)
	for name, test := range map[string]struct {
		state  v1alpha1.State
		reason string
		status int
	}{
		"good": {v1alpha1.Completed, "its command succeeded", 0},
		"bad":  {v1alpha1.Failed, "its command exited with status 3", 3},
		"late": {v1alpha1.Expired, "its time ran out", 1},
	} {
		Check(t, world.Admin.Create(t.Context(), &v1alpha1.ReservationRecord{
			ObjectMeta: metav1.ObjectMeta{Namespace: u.Namespace, Name: name, Labels: reservation.UserLabels("user1", nil)},
			Options:    v1alpha1.Options{Job: true},
			Reservation: v1alpha1.Reservation{
				Name: name, ID: name + "-0", UID: types.UID(name), Owner: "user1", State: test.state, Reason: test.reason,
				Nodes: []string{}, CreatedAt: metav1.Now(), EndedAt: new(metav1.Now()),
			},
		}))
		u.GPU("logs -f " + name).Expect(test.status)
		if shown := u.Show(name).ExitStatus; shown == nil || *shown != test.status {
			t.Errorf("%s shows the status %v", name, shown)
		}
	}
}

func TestAJobWhoseFilesCanNeverComeIsCancelled(t *testing.T) {
	t.Parallel()
	tm := newTeam(t, 1)
	tm.take("first -g 8")
	large := make([]byte, 5<<20)
	_, _ = rand.Read(large) // It never fails.
	tm.Write("project/large", string(large))
	job := tm.GPU("submit job --disk none --sync project -t " + tm.gpu + " -- true").Background()
	job.Await("is queued")
	Check(t, job.Process.Signal(os.Interrupt))
	job.Expect(1, "cannot run without its files")
	tm.Becomes("job", v1alpha1.Cancelled, "before its files were copied")
}

func TestAJobThatNeverRanHasFailedByEveryRoute(t *testing.T) {
	t.Parallel()
	tm := newTeam(t, 1)
	tm.take("first -g 8")
	job := tm.GPU("submit job --disk none -t " + tm.gpu + " -- true").Background()
	job.Await("is queued")
	follower := tm.GPU("logs -f job").Background()
	follower.Await("is queued")
	tm.GPU("cancel job").Expect(0)
	for _, route := range []*Command{job, follower, tm.GPU("logs -f job"), tm.GPU("results job")} {
		route.Expect(1, "job was cancelled")
	}
	tm.Until("job", func(r v1alpha1.Reservation) bool { return r.ExitStatus != nil && *r.ExitStatus == 1 })
}
