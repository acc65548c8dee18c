package engine

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/kubectl-gpu/kubectl-gpu/api/hardware"
	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/reservation"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
	"github.com/kubectl-gpu/kubectl-gpu/scheduler/planner"
)

// maxReaders is how many disks one user can read at once. Readers run in what GPU
// boxes leave of a node, and many would keep a whole-node box off it.
const maxReaders = 4

// limitsOf returns what a reservation needs beside nodes: its disk, and its
// part of each quota, in sevenths of a GPU.
func (e *Engine) limitsOf(live *reservation.Live) (limits []planner.Limit) {
	if live.DiskID != "" {
		limits = append(limits, planner.Limit{Name: "disk " + live.First().Namespace + "/" + live.DiskID, Capacity: 1, Share: 1})
	}
	if live.Terms.Reader {
		limits = append(limits, planner.Limit{Name: "readers " + live.Owner, Capacity: maxReaders, Share: 1})
	}
	for _, quota := range e.policy.Quotas {
		holder := live.Owner
		if quota.Together {
			holder = ""
		}
		for _, key := range []string{hardware.Family(live.Type), v1alpha1.AnyType} {
			if most, limited := quota.GPUs[key]; limited && slices.Contains(live.Terms.Quotas, quota.Name) {
				limits = append(limits, planner.Limit{
					Name: fmt.Sprintf("quota %q %s %s", quota.Name, key, holder), Capacity: 7 * int64(most), Share: int64(live.GPUs * hardware.Sevenths(live.Type)),
				})
			}
		}
	}
	return limits
}

// strangersRequest is the length of the request that no one user can keep waiting for long.
const strangersRequest = time.Hour

// allowanceOf returns the allowance that a reservation shares with its owner's
// others on the same kind of node.
func (e *Engine) allowanceOf(live *reservation.Live) planner.Allowance {
	terms := live.Terms
	if terms.Reader {
		return planner.Allowance{}
	}
	longestRun := terms.Startup + terms.HardLimit + terms.Grace + terms.Teardown
	return planner.Allowance{
		Name: hardware.Family(live.Type) + " " + live.Owner,
		Most: length(max(cmp.Or(terms.MaxAhead.D(), e.policy.MaxAhead.D()), longestRun.D())),
		// That request may have a helper, which is booked for a second grace, or be a job, which is for a second teardown.
		Break: length(strangersRequest + e.overhead() + max(e.policy.Grace.D()+keys.GraceMargin.D(), e.policy.Teardown.D())),
	}
}

// overhead is what a new request is booked for beyond its own time.
func (e *Engine) overhead() time.Duration {
	return e.policy.Startup.D() + e.policy.Grace.D() + e.policy.Teardown.D()
}

// allowanceRule states an entry's allowance to its owner.
func allowanceRule(entry *entry) string {
	hours := math.Round(float64(entry.request.Allowance.Most)/float64(planner.Hour)*10) / 10
	return fmt.Sprintf("one user's %s reservations can take up %g hours without an hour's break, "+
		"and those that wait can come to %[2]g hours in all, counting a break after each", hardware.Family(entry.live.Type), hours)
}

// line is one user's requests for one type that wait to start as soon as they can.
type line struct {
	// booked ones are in the plan. The rest are held back, oldest first, so that
	// one person's hundred cannot take every promise.
	booked, held []*entry
}

type lineKey struct{ owner, gpuType string }

const heldBack = v1alpha1.HeldBack + "requests, and gets its start time when one of those starts"

// joinLine reports whether an entry may be in the plan. One with a promise or a
// fixed time always may.
func (e *Engine) joinLine(entry *entry) bool {
	if entry.request.At > 0 {
		return true
	}
	entry.lineKey = lineKey{entry.live.Owner, entry.live.Type}
	if e.lines[entry.lineKey] == nil {
		e.lines[entry.lineKey] = &line{}
	}
	l := e.lines[entry.lineKey]
	switch {
	case slices.Contains(l.booked, entry):
	case entry.held:
		return false
	case entry.promise > 0 || len(l.booked) < *e.policy.BookedPerUser:
		l.booked = append(l.booked, entry)
	default:
		entry.held, l.held = true, append(l.held, entry)
		return false
	}
	return true
}

// leaveLine gives the place of an entry that has started or gone to the next.
func (e *Engine) leaveLine(gone *entry) {
	l := e.lines[gone.lineKey]
	if l == nil {
		return
	}
	isGone := func(other *entry) bool { return other == gone }
	if l.booked = slices.DeleteFunc(l.booked, isGone); gone.held {
		gone.held, l.held = false, slices.DeleteFunc(l.held, isGone)
	}
	for len(l.held) > 0 && len(l.booked) < *e.policy.BookedPerUser {
		next := l.held[0]
		next.held, l.held, l.booked = false, l.held[1:], append(l.booked, next)
		e.stale.Insert(next)
	}
	if len(l.booked) == 0 {
		delete(e.lines, gone.lineKey)
	}
}
