package engine

import (
	"cmp"
	"math"
	"time"

	"github.com/kubectl-gpu/kubectl-gpu/api/human"
	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/reservation"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
	"github.com/kubectl-gpu/kubectl-gpu/scheduler/planner"
)

// minCredit is the least start-up time that is worth a write to give back.
const minCredit = 2 * time.Second

// answerExtension grants or refuses the request on an entry's first pod.
func (e *Engine) answerExtension(entry *entry) {
	live := entry.live
	request, asked := live.First().Annotations[keys.Extend]
	if entry.answer = nil; !asked {
		return
	}
	entry.answer = &keys.Extension{}
	wanted := keys.ParseTime(request).Truncate(time.Second)
	switch {
	case live.State.Final() || !e.now.Before(entry.expires):
		entry.answer.Reason = "its time is already up"
		return
	case wanted.IsZero() && request != keys.ExtendMax:
		entry.answer.Reason = "the request must be an RFC 3339 time or " + keys.ExtendMax
		return
	case request != keys.ExtendMax && wanted.Before(entry.expires):
		entry.answer.Reason = "it already ends later than that"
		return
	}
	limit := live.LatestEnd()
	if request != keys.ExtendMax && !wanted.After(limit) && e.extend(entry, wanted) {
		entry.answer.Granted = true
		return
	}
	longest := e.longestEnd(entry, limit, math.MaxInt)
	entry.answer.Longest, entry.answer.Reason = longest, "its GPUs are promised to another reservation after that"
	entry.answer.Reason = cmp.Or(e.outageBy(entry, instant(longest)+entry.tail()+planner.Second), entry.answer.Reason)
	if !e.plan.Allows(e.instant(), entry.request, e.instant(), instant(longest)+entry.tail()+2*planner.Second) {
		entry.answer.Reason = allowanceRule(entry)
	}
	if longest.Equal(limit) {
		entry.answer.Reason = "policy lets a box run for " + human.Duration(live.Terms.HardLimit.D()) + " in all"
	}
	// An earlier answer to this same request may have moved entry.expires already.
	entry.answer.Granted = request == keys.ExtendMax && longest.After(live.ExpiresAt.Time) && e.extend(entry, longest)
}

// longestEnd returns the latest end, up to limit, that breaks no promise.
func (e *Engine) longestEnd(entry *entry, limit time.Time, maxSteps int) time.Time {
	end := e.plan.LongestEnd(e.instant(), entry.request.ID, instant(limit)+entry.tail(), maxSteps)
	return latest(timeOf(end-entry.tail()).Truncate(time.Second), entry.expires)
}

func (e *Engine) extend(entry *entry, expires time.Time) bool {
	end := instant(expires) + entry.tail()
	if held, _ := e.plan.Lookup(entry.request.ID); end > held.End && !e.plan.Extend(e.instant(), entry.request.ID, end) {
		return false
	}
	entry.expires = latest(entry.expires, expires)
	held, _ := e.plan.Lookup(entry.request.ID)
	e.claim(entry.uid, held)
	e.pending.Insert(entry)
	return true
}

// creditStartup moves a box's end by the time that it took to start, up to the
// allowance that was booked for that. While the box is still starting it moves
// the end in steps, so that the runner never wakes to find its time gone.
func (e *Engine) creditStartup(entry *entry) {
	live := entry.live
	done := live.State != v1alpha1.Starting
	if live.Terms.Until.IsZero() && !live.State.Final() {
		owed, step := entry.owed(e.now), entry.creditStep()
		if done {
			step = minCredit
		}
		if owed.Sub(entry.expires) >= step {
			if possible := e.longestEnd(entry, owed, math.MaxInt); possible.After(entry.expires) {
				e.extend(entry, possible)
			}
		}
	}
	if done {
		e.starting.Delete(entry)
		entry.startupEnd = 0
		e.hold(entry)
	} else if again := e.now.Add(entry.creditStep() / 2); again.Before(e.creditAt) {
		e.creditAt = again
	}
}

// owed returns the end that would give the user the whole duration.
func (entry *entry) owed(now time.Time) time.Time {
	live := entry.live
	up := live.StartedAt.Time
	for _, pod := range live.Members() {
		status := reservation.Workspace(pod)
		switch {
		case live.State == v1alpha1.Starting:
			up = now
		case status.State.Running != nil && status.RestartCount == 0:
			up = latest(up, status.State.Running.StartedAt.Time)
		}
	}
	return live.StartedAt.Add(min(up.Sub(live.StartedAt.Time), live.Terms.Startup.D())).Truncate(time.Second).Add(live.Terms.Duration.D())
}

func (entry *entry) creditStep() time.Duration {
	return max(entry.live.Terms.Duration.D()/2, minCredit)
}
