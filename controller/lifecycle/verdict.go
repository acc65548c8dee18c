package lifecycle

import (
	"time"

	"github.com/kubectl-gpu/kubectl-gpu/api/reservation"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
)

// halfGangPatience leaves a new scheduler time to finish binding a gang.
const halfGangPatience = 25 * time.Second

// verdict returns the final state that time gives a live reservation. If there
// is none yet, it returns when there could be.
func verdict(live *reservation.Live, now time.Time) (state v1alpha1.State, reason string, next time.Time) {
	reached := func(t time.Time) bool {
		if now.Before(t) && (next.IsZero() || t.Before(next)) {
			next = t
		}
		return !now.Before(t)
	}
	if live.StartedAt == nil || live.ExpiresAt == nil {
		if !live.Terms.Until.IsZero() && reached(live.Terms.Until) {
			return v1alpha1.Expired, "its end time came before it could start", next
		}
		return "", "", next
	}
	if live.Unbound() && reached(live.StartedAt.Add(halfGangPatience)) {
		return v1alpha1.Failed, "the gang could not be bound whole", next
	}
	for _, pod := range live.Members() {
		stuck := reservation.Stuck(pod)
		if live.State != v1alpha1.Starting || stuck == nil {
			continue
		}
		// A pull or a missing Secret can come right, so those get the start-up allowance.
		if stuck.Reason == "InvalidImageName" || stuck.Reason == "ErrImageNeverPull" ||
			reached(live.StartedAt.Add(live.Terms.Startup.D())) || reached(live.ExpiresAt.Time) {
			return v1alpha1.Failed, "it could not start: " + live.Reason, next
		}
	}
	if reached(live.ExpiresAt.Time) {
		return v1alpha1.Expired, reservation.TimeIsUp, next
	}
	return "", "", next
}
