package usage

import (
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
	"github.com/kubectl-gpu/kubectl-gpu/plugin/client"
)

func hour(n int) *metav1.Time {
	return new(metav1.NewTime(time.Date(2027, 1, 1, n, 0, 0, 0, time.UTC)))
}

var boxes = []*client.Box{
	{Reservation: v1alpha1.Reservation{Owner: "a", Type: "h100", GPUs: 8, CreatedAt: *hour(0), StartedAt: hour(0), EndedAt: hour(1)}},
	{Reservation: v1alpha1.Reservation{Owner: "a", Type: "h100", GPUs: 1, CreatedAt: *hour(0), StartedAt: hour(0), EndedAt: hour(5)}},
	{Reservation: v1alpha1.Reservation{Owner: "=b", Type: "h100", GPUs: 2, CreatedAt: *hour(20), StartBy: hour(21), StartedAt: hour(22), EndedAt: hour(25)}},
	{Reservation: v1alpha1.Reservation{Owner: "a", Type: "h100-mig-1g.10gb", GPUs: 1, CreatedAt: *hour(24), StartedAt: hour(24)}},
	{Reservation: v1alpha1.Reservation{Owner: "a", Type: "h100", GPUs: 8, CreatedAt: *hour(25)}},
}

func TestSummariseCutsAtThePeriodAndAtMidnight(t *testing.T) {
	want := &Report{
		From: hour(2).Time, To: hour(31).Time, Reservations: 3, GPUHours: 10,
		ByUser: []Share{{"=b", 6, 0}, {"a", 4, 0}}, ByType: []Share{{"h100", 9, 0}, {"h100-mig-1g.10gb", 1, 0}}, ByDay: []Share{{"2027-01-01", 7, 0}, {"2027-01-02", 3, 0}},
		MeanWaitSeconds: 3600, P95WaitSeconds: 7200, LongestWaitSeconds: 7200, PromisesKept: 1, PromisesMissed: 1,
	}
	if diff := cmp.Diff(want, Summarise(boxes, hour(2).Time, hour(31).Time)); diff != "" {
		t.Error(diff)
	}
}

func TestATraceHasNoFormulas(t *testing.T) {
	var got strings.Builder
	if err := WriteTrace(&got, boxes, hour(2).Time, hour(31).Time); err != nil {
		t.Fatal(err)
	}
	if want := "submit_s,user,gpus,requested_s,actual_s,type\n0,'=b,2,10800,10800,h100\n14400,a,1,25200,25200,h100-mig-1g.10gb\n"; got.String() != want {
		t.Errorf("got %q", got.String())
	}
}
