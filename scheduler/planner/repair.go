package planner

import "slices"

// repair books the displaced jobs again. It disturbs as little as it can, and
// lets a promise go only when the gentler ways fail.
func (p *Planner) repair(now Time) {
	if len(p.displaced) == 0 {
		return
	}
	displaced := p.displaced
	p.displaced = nil
	for _, j := range displaced {
		for _, s := range j.with(j.seats) {
			p.touch(s.node)
		}
	}
	everyone := slices.Clone(p.queue)

	anywhere := func(j *job) slot { return p.earliest(j, now, Never) }
	// Keeping the order on each node makes a short delay no longer for anyone.
	shifted := func(j *job) slot {
		if j.start < Never && j.mayUse(j.seats) {
			if s := earliestOn(j, j.seats, max(now, j.start)); s.start < Never {
				return s
			}
		}
		return anywhere(j)
	}
	// Jobs that the loss does not reach stay where they are.
	unmoved := func(j *job) slot {
		if j.start >= now && j.start <= j.promise && p.vacant(j, j.slot) {
			return j.slot
		}
		return anywhere(j)
	}

	c, kept := p.rebook(now, displaced, byPromise, anywhere)
	if !kept {
		c.undo()
		c, kept = p.rebook(now, everyone, byStart, shifted)
	}
	if !kept {
		c.undo()
		c, _ = p.rebook(now, everyone, byPromise, unmoved)
	}
	c.commit()
	for _, s := range c.before {
		s.job.seen = 0
		p.promise(now, s.job)
	}
}

// rebook takes jobs out of the plan and books them again in order. It reports
// whether none is worse off than its promise, or than it already was.
func (p *Planner) rebook(now Time, jobs []*job, order func(a, b *job) int, place func(*job) slot) (c *change, kept bool) {
	c, kept = &change{p: p}, true
	slices.SortFunc(jobs, order)
	for _, j := range jobs {
		c.take(j)
	}
	for _, j := range jobs {
		had := j.start < Never
		s := place(j)
		if j.promise == 0 {
			s = p.withinAllowance(now, j, s)
		}
		if p.book(j, s); !j.booked {
			j.slot = noSlot
		}
		kept = kept && (!had || j.promise == 0 || j.start <= max(j.promise, j.deadline))
	}
	return c, kept
}
