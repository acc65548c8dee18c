package planner

// Extend moves the end of a running request, if that breaks no promise.
func (p *Planner) Extend(now Time, id string, end Time) bool {
	p.settle(now)
	j := p.jobs[id]
	if j == nil || !j.running {
		return false
	}
	c := p.tryExtend(now, j, end)
	if c != nil {
		c.commit()
		j.due = end
	}
	return c != nil
}

func (p *Planner) tryExtend(now Time, j *job, end Time) *change {
	if end > max(j.end, openUntil(j.seats, now)) {
		return nil
	}
	return p.claim(now, j, slot{j.start, end, j.seats})
}

// LongestEnd returns the latest end, up to limit, that Extend would grant. Once
// Steps reaches maxSteps it settles for the best that it has found.
func (p *Planner) LongestEnd(now Time, id string, limit Time, maxSteps int) Time {
	p.settle(now)
	j := p.jobs[id]
	if j == nil || !j.running {
		return 0
	}
	limit = min(limit, max(j.end, openUntil(j.seats, now)))
	limit = latest(min(j.end, limit), limit, func(end Time) bool { return p.allows(now, j, j.start, end) })
	undisturbed := limit
	for _, s := range j.with(j.seats) {
		if len(s.node.bookings) > 0 {
			undisturbed = min(undisturbed, s.freeUntil(j, j.end))
		}
	}
	return longest(undisturbed, limit, func(end Time) *change {
		if p.steps >= maxSteps {
			return nil
		}
		return p.tryExtend(now, j, end)
	})
}

// longest is latest for a change, which it undoes.
func longest(known, limit Time, try func(end Time) *change) Time {
	return latest(known, limit, func(end Time) bool {
		c := try(end)
		if c != nil {
			c.undo()
		}
		return c != nil
	})
}

// latest searches, in whole seconds back from limit, for the latest end that
// works. It returns known if there is none after that.
func latest(known, limit Time, works func(end Time) bool) Time {
	if known >= limit || works(limit) {
		return limit
	}
	good, bad := (limit-known+Second-1)/Second, Time(0)
	if good <= 1 || !works(limit-(good-1)*Second) {
		return known
	}
	for good--; good-bad > 1; {
		if mid := (good + bad) / 2; works(limit - mid*Second) {
			good = mid
		} else {
			bad = mid
		}
	}
	return limit - good*Second
}
