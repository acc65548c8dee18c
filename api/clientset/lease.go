package clientset

import (
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
)

// StaleAfter is how long a leader may be silent before it is taken for gone.
const StaleAfter = 30 * time.Second

// IsHeld reports whether a component has a leader.
func IsHeld(lease *coordinationv1.Lease, now time.Time) bool {
	spec := lease.Spec
	return spec.HolderIdentity != nil && *spec.HolderIdentity != "" && spec.RenewTime != nil && now.Sub(spec.RenewTime.Time) < StaleAfter
}
