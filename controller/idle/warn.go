package idle

import (
	"cmp"
	"slices"
	"time"

	"github.com/kubectl-gpu/kubectl-gpu/api/reservation"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
)

// shortage returns how many units of each type are waited for, beyond those of
// boxes that are already ending.
func shortage(plans []v1alpha1.GPUPlan, all []*reservation.Live) map[string]int {
	short := map[string]int{}
	for _, plan := range plans {
		for _, booking := range plan.Bookings {
			short[plan.Name] += booking.Needs
		}
	}
	for _, live := range all {
		if live.State.Final() && live.StartedAt != nil && !reservation.Stopped(live.First()) {
			short[live.Type] -= live.GPUs
		}
	}
	return short
}

// warn gives an end to as few idle boxes as cover the shortage, longest idle
// first, and takes it from all others. use is over the policy's EndAfter.
func warn(up []*box, short map[string]int, policy v1alpha1.IdlePolicy, use func() usage, now time.Time) {
	slices.SortStableFunc(up, func(a, b *box) int { return a.Since.Compare(b.Since) })
	for _, b := range up {
		if policy.EndAfter == "" || b.GPUs == 0 || b.Since.IsZero() || now.Sub(b.Since) < policy.EndAfter.D() || short[b.Type] <= 0 || !use().quiet(b.Live) {
			b.EndsAt = time.Time{}
			continue
		}
		short[b.Type] -= b.GPUs
		b.EndsAt = cmp.Or(b.EndsAt, now.Add(policy.Warning.D()+time.Second).UTC().Truncate(time.Second))
	}
}
