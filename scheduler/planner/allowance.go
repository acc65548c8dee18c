package planner

import (
	"cmp"
	"slices"
)

// Allowance bounds how much of the time ahead the requests that share it can take,
// so that their owner cannot shut everyone else out. It counts time and not GPUs:
// one GPU that is held for a month keeps a request for all of them waiting as long.
type Allowance struct {
	// Name is empty for a request that has none.
	Name string
	// Most is the longest that the requests can hold anything without a break, and
	// also the most time that can be booked for those that wait. Requests that
	// overlap count once.
	Most Time
	// Break is the shortest time between them that counts as a break.
	Break Time
}

// reviewEvery is how often requests that an allowance holds back are looked at again.
// Time alone can bring them within it.
const reviewEvery = 10 * Minute

// account holds the jobs that share an allowance.
type account struct {
	jobs map[*job]struct{}
	// latest is no earlier than the end of any of their slots.
	latest Time
}

func (p *Planner) openAccount(j *job) {
	name := j.Allowance.Name
	if name == "" {
		return
	}
	if p.accounts[name] == nil {
		p.accounts[name] = &account{jobs: map[*job]struct{}{}}
	}
	j.account = p.accounts[name]
	j.account.jobs[j] = struct{}{}
}

func (p *Planner) closeAccount(j *job) {
	if j.account == nil {
		return
	}
	delete(j.account.jobs, j)
	if len(j.account.jobs) == 0 {
		delete(p.accounts, j.Allowance.Name)
	}
}

// excess is how far an account is past each half of its allowance.
type excess struct{ unbroken, booked Time }

// worseThan lets an account that is past its allowance stay so, as it can be
// after a policy edit or lost capacity, and never go further.
func (e excess) worseThan(before excess) bool {
	return e.unbroken > before.unbroken || e.booked > before.booked
}

// excessOf returns that of a job's account, as the plan stands.
func (p *Planner) excessOf(now Time, j *job) (over excess) {
	a, most, pause := j.account, j.Allowance.Most, j.Allowance.Break
	if a == nil || a.latest <= now+most {
		return over
	}
	var all, waiting []Window
	a.latest = 0
	for other := range a.jobs {
		if !other.booked {
			continue
		}
		// A break belongs to the slot before it, so that slots with none between them overlap.
		span := Window{max(other.start, now), other.end + pause}
		all, a.latest = append(all, span), max(a.latest, other.end)
		if other.start > now {
			waiting = append(waiting, span)
		}
	}
	p.steps += len(all)
	for _, stretch := range merged(all) {
		over.unbroken += max(stretch.End-stretch.Start-pause-most, 0)
	}
	total := Time(0)
	for _, stretch := range merged(waiting) {
		total += stretch.End - stretch.Start
	}
	over.booked = max(total-pause-most, 0)
	return over
}

// merged joins the windows that overlap, and returns them in order.
func merged(windows []Window) (joined []Window) {
	slices.SortFunc(windows, func(a, b Window) int { return cmp.Compare(a.Start, b.Start) })
	for _, w := range windows {
		if last := len(joined) - 1; last >= 0 && w.Start < joined[last].End {
			joined[last].End = max(joined[last].End, w.End)
		} else {
			joined = append(joined, w)
		}
	}
	return joined
}

// allows reports whether a job's allowance lets it have the time from start to end, in place of what it has.
func (p *Planner) allows(now Time, j *job, start, end Time) bool {
	if j.account == nil {
		return true
	}
	before := p.excessOf(now, j)
	// Only the account looks at these, so the job need not be moved on its nodes.
	own, booked := j.slot, j.booked
	j.start, j.end, j.booked = start, end, true
	j.account.latest = max(j.account.latest, end)
	after := p.excessOf(now, j)
	j.slot, j.booked = own, booked
	if booked {
		j.account.latest = max(j.account.latest, own.end)
	}
	return !after.worseThan(before)
}

// Allows reports whether a request's allowance lets it run from start to end,
// whether or not it is in the plan.
func (p *Planner) Allows(now Time, r Request, start, end Time) bool {
	j := p.jobs[r.ID]
	if j == nil {
		j = p.newJob(r, 0)
		defer p.forget(j)
	}
	return p.allows(now, j, start, end)
}

// withinAllowance returns a slot that was found for a job, or noSlot if its allowance
// has no room for that. It is never asked about a slot that a promise needs.
func (p *Planner) withinAllowance(now Time, j *job, s slot) slot {
	j.held = s.start < Never && !p.allows(now, j, s.start, s.end)
	if !j.held {
		return s
	}
	p.nextReview = min(p.nextReview, now+reviewEvery)
	return noSlot
}

// reviewHeld has Improve look again at the jobs that their allowance held back.
func (p *Planner) reviewHeld(now Time) {
	if now >= p.nextReview {
		p.nextReview = Never
		p.version++
	}
}
