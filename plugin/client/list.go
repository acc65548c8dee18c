package client

import (
	"cmp"
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/reservation"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
)

// Everyone is the Query.Owner that lists all users' reservations.
const Everyone = "all"

// failureShown is how long a failure stays in the default list.
const failureShown = time.Hour

// Box is a reservation, live or past.
type Box struct {
	v1alpha1.Reservation
	// SoonerZone is where it could start much sooner, if its disk were moved there.
	SoonerZone string           `json:"soonerZone,omitempty"`
	Options    v1alpha1.Options `json:"-"`
	// History is set once there is a closed record.
	History v1alpha1.History `json:"-"`
	// Live is nil once the pods are gone.
	Live *reservation.Live `json:"-"`
}

func boxOf(live *reservation.Live) *Box {
	return &Box{Reservation: live.Reservation, Options: live.Options(), Live: live}
}

// Query says which reservations to list.
type Query struct {
	// Owner is a user name or Everyone. Unset, it means the user's own and those
	// shared with them.
	Owner string
	// Ended includes every reservation that has a record.
	Ended bool
}

func (c *Client) selector(owner string) string {
	switch owner {
	case "":
		return keys.UserLabel(c.User)
	case Everyone:
		return keys.Reservation
	}
	return keys.UserLabel(owner) + "=" + keys.RoleOwner
}

func (c *Client) selectors(query Query) (pods, records string) {
	pods = c.selector(query.Owner)
	if query.Ended {
		return pods, pods
	}
	return pods, pods + "," + keys.State + "=" + string(v1alpha1.Failed)
}

// List returns reservations, oldest first: those that are live, and those that
// failed in the last hour.
func (c *Client) List(ctx context.Context, query Query) ([]*Box, error) {
	podSelector, recordSelector := c.selectors(query)
	var pods *corev1.PodList
	var records *v1alpha1.ReservationRecordList
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	plans := Begin(func() (*v1alpha1.GPUPlanList, error) { return c.Custom.Plans.List(ctx, metav1.ListOptions{}) })
	err := Parallel(func() (err error) {
		records, err = c.Custom.Records(c.Namespace).List(ctx, metav1.ListOptions{LabelSelector: recordSelector})
		return err
	}, func() (err error) {
		pods, err = c.Pods().List(ctx, metav1.ListOptions{LabelSelector: podSelector})
		return err
	})
	if err != nil {
		return nil, err
	}
	boxes := c.shown(query, merge(pods.Items, records.Items))
	if slices.ContainsFunc(boxes, func(b *Box) bool { return b.State == v1alpha1.Queued }) {
		plans, err := plans()
		if err != nil {
			return nil, err
		}
		c.applyPlans(boxes, plans.Items)
	}
	return boxes, nil
}

func (c *Client) shown(query Query, boxes []*Box) []*Box {
	return slices.DeleteFunc(boxes, func(b *Box) bool {
		return !query.Ended && b.State.Final() && (b.State != v1alpha1.Failed || b.EndedAt != nil && c.Now().Sub(b.EndedAt.Time) > failureShown)
	})
}

// merge joins pods and records. Only a closed record is believed: while a
// reservation lives, its pods are the truth.
func merge(pods []corev1.Pod, records []v1alpha1.ReservationRecord) []*Box {
	boxes := []*Box{}
	byUID := map[types.UID]*Box{}
	for _, live := range reservation.Group(pods) {
		byUID[live.UID] = boxOf(live)
		boxes = append(boxes, byUID[live.UID])
	}
	for _, record := range records {
		switch box := byUID[record.Reservation.UID]; {
		case !record.Reservation.State.Final():
		case box != nil:
			// The pod has a job's status a moment before the record does.
			status := cmp.Or(record.Reservation.ExitStatus, box.ExitStatus)
			box.Reservation, box.History = record.Reservation, record.History
			box.ExitStatus = status
		default:
			boxes = append(boxes, &Box{Reservation: record.Reservation, Options: record.Options, History: record.History})
		}
	}
	slices.SortStableFunc(boxes, func(a, b *Box) int { return reservation.Compare(&a.Reservation, &b.Reservation) })
	return boxes
}

// applyPlans adds what only the plan knows: expected starts, the reasons for
// waiting, and how far a box can be extended.
func (c *Client) applyPlans(boxes []*Box, plans []v1alpha1.GPUPlan) {
	byUID := map[types.UID]*Box{}
	for _, box := range boxes {
		if box.Live == nil || box.State.Final() {
			continue
		}
		if byUID[box.UID] = box; box.StartedAt != nil && box.ExpiresAt != nil {
			box.ExtendableUntil = &metav1.Time{Time: box.Live.LatestEnd()}
		}
	}
	for _, plan := range plans {
		for _, booking := range plan.Bookings {
			if box := byUID[booking.UID]; box != nil && box.State == v1alpha1.Queued {
				if box.Reason, box.SoonerZone = booking.Reason, booking.SoonerZone; booking.Start > 0 {
					box.ExpectedStart = &metav1.Time{Time: time.UnixMilli(booking.Start)}
				}
			}
		}
		for _, limit := range plan.Limits {
			if box := byUID[limit.UID]; box != nil && box.ExtendableUntil != nil {
				box.ExtendableUntil = &limit.Until
			}
		}
	}
}

// Detail is one reservation, with what `show` says beside it.
type Detail struct {
	*Box
	// Unprotected is set when other schedulers' pods could delay a promised start.
	Unprotected bool `json:"unprotected,omitempty"`
}

// Show returns one reservation with its place in the plan.
func (c *Client) Show(ctx context.Context, ref string) (*Detail, error) {
	var box *Box
	var plans *v1alpha1.GPUPlanList
	var policy v1alpha1.GPUPolicySpec
	err := Parallel(func() (err error) {
		plans, err = c.Custom.Plans.List(ctx, metav1.ListOptions{})
		return err
	}, func() (err error) {
		box, err = c.Find(ctx, ref)
		return err
	}, func() (err error) {
		policy, err = c.Policy(ctx)
		return err
	})
	if err != nil {
		return nil, err
	}
	c.applyPlans([]*Box{box}, plans.Items)
	return &Detail{Box: box, Unprotected: box.State == v1alpha1.Queued && policy.Protection == v1alpha1.ProtectionNone}, nil
}

// Policy returns the cluster's settings.
func (c *Client) Policy(ctx context.Context) (v1alpha1.GPUPolicySpec, error) {
	policies, err := c.Custom.Policies.List(ctx, metav1.ListOptions{})
	if err != nil {
		return v1alpha1.GPUPolicySpec{}, err
	}
	return policies.Settings(), nil
}
