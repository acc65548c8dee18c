package lifecycle

import (
	"cmp"
	"context"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/reservation"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
	"github.com/kubectl-gpu/kubectl-gpu/controller/boxes"
	"github.com/kubectl-gpu/kubectl-gpu/controller/metrics"
)

// recordOf returns a reservation's record, which is empty if it has none, and whether
// its pods can be believed. They can in an enabled namespace, or if they once were.
func recordOf(ctx context.Context, c client.Reader, request reconcile.Request) (record *v1alpha1.ReservationRecord, believed bool, err error) {
	record = &v1alpha1.ReservationRecord{}
	if err := c.Get(ctx, request.NamespacedName, record); !apierrors.IsNotFound(err) {
		return record, err == nil, err
	}
	enabled, err := boxes.Enabled(ctx, c, request.Namespace)
	return record, enabled, client.IgnoreNotFound(err)
}

// saveRecord opens, updates or closes the record. Its outcome never changes.
func (c *Controller) saveRecord(ctx context.Context, record *v1alpha1.ReservationRecord, live *reservation.Live) error {
	old, now := record.Reservation, live.Reservation
	switch {
	case old.State.Final():
		return c.addLastWords(ctx, record, live)
	case record.Name == "":
		record.Namespace, record.Name = live.First().Namespace, string(live.UID)
	case now.State == v1alpha1.Starting: // Soon over, so not worth a write.
		return nil
	case old.State == now.State && equality.Semantic.DeepEqual(old.Guests, now.Guests) && equality.Semantic.DeepEqual(old.ExpiresAt, now.ExpiresAt):
		return nil
	}
	var events corev1.EventList
	if now.State == v1alpha1.Failed || now.State.Final() && now.StartedAt != nil && !reservation.HasRun(live.First()) {
		// Events last an hour. The record is still worth having without them.
		_ = c.API.List(ctx, &events, client.InNamespace(record.Namespace), client.MatchingFields{"involvedObject.uid": string(live.First().UID)})
	}
	milestones := record.History.Milestones
	record.Reservation, record.Options, record.History = now, live.Options(), live.History(events.Items)
	// A pod that has stopped no longer says when its volumes were mounted.
	if len(milestones) > len(record.History.Milestones) {
		record.History.Milestones = milestones
	}
	if err := c.write(ctx, record, old.State); err != nil || old.State == now.State {
		return err
	}
	if now.State == v1alpha1.Degraded || now.State.Final() {
		kind := corev1.EventTypeNormal
		if now.State == v1alpha1.Degraded || now.State == v1alpha1.Failed {
			kind = corev1.EventTypeWarning
		}
		c.Events.Eventf(live.First(), record, kind, string(now.State), "Recording", "%.900s", reservation.EndReason(now.State, now.Reason))
	}
	return nil
}

// addLastWords adds to a closed record what the runner says as it exits, which is after the outcome.
func (c *Controller) addLastWords(ctx context.Context, record *v1alpha1.ReservationRecord, live *reservation.Live) error {
	before := record.DeepCopy()
	if kills := live.History(nil).OOMKills; len(kills) > 0 {
		record.History.OOMKills = kills
	}
	record.Reservation.ExitStatus = cmp.Or(record.Reservation.ExitStatus, live.ExitStatus)
	if equality.Semantic.DeepEqual(before, record) {
		return nil
	}
	return c.Client.Update(ctx, record)
}

// statusWithoutPods returns the exit status of a job whose record has none. Either its
// pods went unseen, or the record is of format version 1, which has only the reason.
func statusWithoutPods(r *v1alpha1.Reservation) int {
	if r.State == v1alpha1.Completed {
		return 0
	}
	text, commandFailed := strings.CutPrefix(r.Reason, reservation.CommandFailed)
	status, err := strconv.Atoi(text)
	if commandFailed && err == nil {
		return status
	}
	return reservation.Unfinished
}

func (c *Controller) write(ctx context.Context, record *v1alpha1.ReservationRecord, before v1alpha1.State) (err error) {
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
	if r.DiskID != "" {
		record.Labels[keys.DiskID] = r.DiskID
	}
	if record.ResourceVersion == "" {
		err = c.Client.Create(ctx, record)
	} else {
		err = c.Client.Update(ctx, record)
	}
	if err == nil {
		metrics.Changed(before, r, c.Clock.Now())
	}
	return err
}

// settleRecord looks after a record that has no pods: it closes one whose pods
// went unseen, and deletes one that is old.
func (c *Controller) settleRecord(ctx context.Context, record *v1alpha1.ReservationRecord) (reconcile.Result, error) {
	r := &record.Reservation
	switch {
	case record.Name == "":
		return reconcile.Result{}, nil
	case r.State.Final() && record.Options.Job && r.ExitStatus == nil:
		r.ExitStatus = new(statusWithoutPods(r))
		return reconcile.Result{}, c.Client.Update(ctx, record)
	case r.State.Final() && r.EndedAt != nil:
		var policies v1alpha1.GPUPolicyList
		if err := c.Client.List(ctx, &policies); err != nil {
			return reconcile.Result{}, err
		}
		if pruneAt := r.EndedAt.Add(policies.Settings().RecordRetention.D()); c.Clock.Now().Before(pruneAt) {
			return at(pruneAt, c.Clock.Now()), nil
		}
		return reconcile.Result{}, client.IgnoreNotFound(c.Client.Delete(ctx, record))
	}
	before := r.State
	r.State, r.Reason = v1alpha1.Cancelled, "its pod was deleted while the controller was not running"
	if r.ExpiresAt != nil && !c.Clock.Now().Before(r.ExpiresAt.Time) {
		r.State, r.Reason = v1alpha1.Expired, reservation.TimeIsUp
	}
	return reconcile.Result{}, c.write(ctx, record, before)
}
