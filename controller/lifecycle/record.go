package lifecycle

import (
	"context"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/reservation"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
)

// saveRecord opens, updates or closes the record. A closed one never changes.
func (c *Controller) saveRecord(ctx context.Context, record *v1alpha1.ReservationRecord, live *reservation.Live) error {
	old, now := record.Reservation, live.Reservation
	switch {
	case old.State.Final():
		return nil
	case record.Name == "":
		record.Namespace, record.Name = live.First().Namespace, string(live.UID)
	case now.State == v1alpha1.Starting: // Soon over, so not worth a write.
		return nil
	case old.State == now.State && equality.Semantic.DeepEqual(old.Guests, now.Guests) && equality.Semantic.DeepEqual(old.ExpiresAt, now.ExpiresAt):
		return nil
	}
	record.Reservation, record.Options = now, live.Options()
	return c.write(ctx, record)
}

func (c *Controller) write(ctx context.Context, record *v1alpha1.ReservationRecord) error {
	r := &record.Reservation
	if r.State.Final() {
		r.EndedAt = new(metav1.NewTime(c.Clock.Now()))
		// The box ended on time even if this controller was not there to see it.
		if r.ExpiresAt != nil && r.ExpiresAt.Before(r.EndedAt) {
			r.EndedAt = r.ExpiresAt
		}
	}
	record.Labels = reservation.UserLabels(r.Owner, r.Guests)
	record.Labels[keys.Reservation], record.Labels[keys.State] = r.Name, string(r.State)
	if record.ResourceVersion == "" {
		return c.Client.Create(ctx, record)
	}
	return c.Client.Update(ctx, record)
}

// settleRecord looks after a record that has no pods: it closes one whose pods
// went unseen, and deletes one that is old.
func (c *Controller) settleRecord(ctx context.Context, record *v1alpha1.ReservationRecord) (reconcile.Result, error) {
	r := &record.Reservation
	switch {
	case record.Name == "":
		return reconcile.Result{}, nil
	case r.State.Final() && r.EndedAt != nil:
		var policies v1alpha1.GPUPolicyList
		if err := c.Client.List(ctx, &policies); err != nil {
			return reconcile.Result{}, err
		}
		if pruneAt := r.EndedAt.Add(policies.Settings().RecordRetention.D()); c.Clock.Now().Before(pruneAt) {
			return c.at(pruneAt), nil
		}
		return reconcile.Result{}, client.IgnoreNotFound(c.Client.Delete(ctx, record))
	}
	r.State, r.Reason = v1alpha1.Cancelled, "its pod was deleted while the controller was not running"
	if r.ExpiresAt != nil && !c.Clock.Now().Before(r.ExpiresAt.Time) {
		r.State, r.Reason = v1alpha1.Expired, reservation.TimeIsUp
	}
	return reconcile.Result{}, c.write(ctx, record)
}
