package planner

import "slices"

// Bounds on one attempt to displace, which keep a long queue fast.
const (
	// maxPushed is the longest queue that is pushed along to make room.
	maxPushed     = 1000
	maxClaimSteps = 20_000
	// takeSteps is what unbooking and booking a job costs, in steps.
	takeSteps = 8
)

// change is an edit of the plan that can be undone.
type change struct {
	p *Planner
	// before holds each edited job's booking, in the order of the edits.
	before []saved
}

type saved struct {
	job *job
	slot
	booked bool
}

// take unbooks a job, so that it can be booked elsewhere.
func (c *change) take(j *job) {
	c.before = append(c.before, saved{j, j.slot, j.booked})
	c.p.unbook(j)
}

func (c *change) undo() {
	for _, s := range slices.Backward(c.before) {
		c.p.unbook(s.job)
		if s.job.slot = s.slot; s.booked {
			c.p.book(s.job, s.slot)
		}
	}
}

func (c *change) commit() {
	for _, s := range c.before {
		if s.booked {
			for _, seat := range s.job.with(s.seats) {
				c.p.touch(seat.node)
			}
		}
	}
}

// delay returns the waiting that the change adds, over all the jobs that it moves.
func (c *change) delay() (total Time) {
	for _, s := range c.before {
		if s.booked && !s.job.running {
			total += s.job.start - s.start
		}
	}
	return total
}

// claim books the job in s, and books whatever that displaces again. It returns
// the change, for the caller to commit or undo. If some booking would miss its
// deadline, or the job's owner would pass their allowance, it changes nothing and returns nil.
func (p *Planner) claim(now Time, j *job, s slot) *change {
	before := p.excessOf(now, j)
	c := p.displace(now, j, s)
	if c != nil && p.excessOf(now, j).worseThan(before) {
		c.undo()
		return nil
	}
	return c
}

func (p *Planner) displace(now Time, j *job, s slot) *change {
	c := &change{p: p}
	c.take(j)
	p.book(j, s)
	var victims []*job
	for _, seat := range j.with(s.seats) {
		victims = append(victims, p.evict(now, seat.node, j)...)
	}
	for _, v := range victims {
		c.before = append(c.before, saved{v, v.slot, true})
	}
	// First look for gaps, which disturbs nobody else.
	gaps := &change{p: p}
	slices.SortFunc(victims, byPromise)
	if gaps.replace(now, victims) {
		return c
	}
	gaps.undo()
	// Then let the victims keep their turn, and push those behind them along.
	if len(p.queue) <= maxPushed {
		for _, other := range p.queue {
			if other != j && other.booked {
				c.take(other)
				victims = append(victims, other)
			}
		}
		slices.SortFunc(victims, byStart)
		if pushed := (&change{p: p}); pushed.replace(now, victims) {
			return c
		}
	}
	c.undo()
	return nil
}

// replace books unbooked jobs in order, each where it was if that is vacant. It
// stops at the first that would miss its deadline, or when it has worked too long.
func (c *change) replace(now Time, jobs []*job) bool {
	p := c.p
	stop := p.steps + maxClaimSteps
	for _, j := range jobs {
		c.take(j)
		if p.steps += takeSteps; p.vacant(j, j.slot) {
			p.book(j, j.slot)
		} else if p.book(j, p.earliest(j, now, j.deadline)); !j.booked || p.steps > stop {
			return false
		}
	}
	return true
}

// cutIn books the job at start ahead of other bookings, if it fits beside what
// is running and breaks no promise.
func (p *Planner) cutIn(now Time, j *job, start Time) bool {
	c := p.tryCutIn(now, j, start, j.Pool.seats)
	if c != nil {
		c.commit()
	}
	return c != nil
}

// tryCutIn is cutIn, and returns the change for the caller to commit or undo. A
// job of one node takes one of among.
func (p *Planner) tryCutIn(now Time, j *job, start Time, among []seat) *change {
	if start > j.lastStart() {
		return nil
	}
	own := &change{p: p}
	own.take(j)
	seats := p.placeToCutIn(now, j, start, among)
	own.undo()
	if seats == nil {
		return nil
	}
	return p.claim(now, j, slot{start, j.endFrom(start), seats})
}

// placeToCutIn returns the seats on which the job would run longest before it
// met a booking, or nil if running jobs leave it no room.
func (p *Planner) placeToCutIn(now Time, j *job, start Time, among []seat) []seat {
	if slices.ContainsFunc(j.limits, func(s seat) bool { return !s.fits(j, s.runningAt(now, start)) }) {
		return nil
	}
	end := j.endFrom(start)
	overlap := func(s seat) (Time, bool) {
		p.steps++
		if !s.fits(j, s.runningAt(now, start)) || s.node.openUntil(start) < end {
			return 0, false
		}
		return max(end-s.freeUntil(j, start), 0), true
	}
	if j.Nodes > 1 {
		return j.Pool.closest(j.Nodes, overlap)
	}
	var best []seat
	var bestOverlap Time
	var bestSpare int64
	for i, s := range among {
		if overlap, ok := overlap(s); ok {
			if spare := s.cost(j, start).spare; best == nil || overlap < bestOverlap || overlap == bestOverlap && spare < bestSpare {
				best, bestOverlap, bestSpare = among[i:i+1], overlap, spare
			}
		}
	}
	return slices.Clone(best)
}

// runningAt returns what running jobs will still use at a time from now on.
func (s seat) runningAt(now, at Time) *amount {
	n := s.node
	if at == now {
		return &n.running
	}
	used := n.timeline[n.index(at)].used
	for _, j := range n.bookings {
		if j.start <= at && at < j.end {
			used.add(j, j.seatOn(n), -1)
		}
	}
	return &used
}
