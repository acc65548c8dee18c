package planner

import "slices"

const (
	// maxOfferSteps bounds the work on jobs that try to cut in after a release, and fail.
	maxOfferSteps = 20_000
	// improveSteps is the work that one call of Improve does.
	improveSteps = 20_000
	// overstayStep is the least by which the slot of a job that has not left grows.
	overstayStep = 2 * Second
)

// settle does everything that is due at now.
func (p *Planner) settle(now Time) {
	p.now = now
	p.keepOverstayers(now)
	p.reviewHeld(now)
	for {
		p.repair(now)
		if p.startDue(now) {
			continue
		}
		if len(p.freed) == 0 {
			return
		}
		p.offerFreed(now)
	}
}

// keepOverstayers lengthens the slot of each job that should have left, by as
// much again as it is overdue.
func (p *Planner) keepOverstayers(now Time) {
	if now < p.nextEnd {
		return
	}
	p.nextEnd = Never
	var overdue []*job
	for _, j := range p.jobs {
		if j.running && j.end <= now {
			overdue = append(overdue, j)
		} else if j.running {
			p.nextEnd = min(p.nextEnd, j.end)
		}
	}
	slices.SortFunc(overdue, byStart)
	for _, j := range overdue {
		p.force(now, j, slot{j.start, now + max(overstayStep, now-j.due), j.seats})
	}
}

// force books a running job in s, whatever that displaces.
func (p *Planner) force(now Time, j *job, s slot) {
	p.unbook(j)
	p.book(j, s)
	for _, seat := range j.with(s.seats) {
		p.displaced = append(p.displaced, p.evict(now, seat.node, j)...)
	}
}

// run starts a job on the nodes where it is booked.
func (p *Planner) run(now Time, j *job) {
	p.dequeue(j)
	p.unbook(j)
	j.running, j.due = true, max(j.end, j.endFrom(now-j.Give))
	p.force(now, j, slot{now, j.due, j.seats})
	p.started = append(p.started, j.booking())
}

// startDue starts the jobs whose time has come, and reports whether there were any.
func (p *Planner) startDue(now Time) bool {
	if now < p.nextStart {
		return false
	}
	p.nextStart = Never
	var due []*job
	for _, j := range p.queue {
		if j.booked && j.start <= now {
			due = append(due, j)
		} else if j.booked {
			p.nextStart = min(p.nextStart, j.start)
		}
	}
	slices.SortFunc(due, byStart)
	for _, j := range due {
		switch {
		case !j.booked: // An earlier one started late and pushed it out.
		case now-j.Give <= j.lastStart() && openUntil(j.seats, now) >= max(j.end, j.endFrom(now-j.Give)) &&
			!slices.ContainsFunc(j.with(j.seats), func(s seat) bool { return !s.fits(j, &s.node.running) }):
			p.run(now, j)
		default:
			p.unbook(j)
			p.displaced = append(p.displaced, j)
		}
	}
	return len(due) > 0
}

// offerFreed offers the resources that have just come free to the queue: first
// to jobs whose promise is unmet, then to the shortest.
func (p *Planner) offerFreed(now Time) {
	freed := p.freed
	p.freed = nil
	freedLimits := map[*node]bool{}
	for _, n := range freed {
		if n.freed = false; n.users > 0 {
			freedLimits[n] = true
		}
	}
	var behind []*job
	for _, j := range p.queue {
		if j.behind() {
			behind = append(behind, j)
		}
	}
	slices.SortFunc(behind, byPromise)
	for _, j := range behind {
		if j.At > now || !p.cutIn(now, j, now) {
			p.moveEarlier(now, j)
		}
		p.promise(now, j)
	}

	offers := map[*Pool][]seat{}
	wasted := 0
	for _, j := range slices.Clone(p.queue) {
		seats, known := offers[j.Pool]
		if !known {
			seats = j.Pool.among(freed)
			offers[j.Pool] = seats
		}
		if slices.ContainsFunc(j.limits, func(s seat) bool { return freedLimits[s.node] }) {
			seats = j.Pool.seats
		}
		if j.At > now || j.booked && j.start <= now || !slices.ContainsFunc(seats, func(s seat) bool { return s.fits(j, &s.node.running) }) {
			continue
		}
		before := p.steps
		c := p.tryCutIn(now, j, now, seats)
		// Going first must save at least as much waiting as it causes.
		if c != nil && (c.delay() <= 0 || j.promise == 0) {
			c.commit()
			p.promise(now, j)
			p.run(now, j)
			continue
		}
		if c != nil {
			c.undo()
		}
		if wasted += p.steps - before; wasted > maxOfferSteps {
			return
		}
	}
}

// among returns the pool's seats on the given nodes.
func (pool *Pool) among(nodes []*node) []seat {
	seats := []seat{}
	for _, n := range nodes {
		if i, member := pool.find(n); member && pool.seats[i].node == n {
			seats = append(seats, pool.seats[i])
		}
	}
	return seats
}

// Improve moves bookings earlier, shortest first, into room that has appeared
// since they last looked. It examines about improveSteps nodes, and reports whether
// more work remains. Call Advance afterwards.
func (p *Planner) Improve(now Time) (more bool) {
	p.settle(now)
	if p.sweep.next == 0 {
		if p.sweep.version == p.version {
			return false
		}
		p.sweep.version = p.version
	}
	for stop := p.steps + improveSteps; p.sweep.next < len(p.queue); p.sweep.next++ {
		if p.steps >= stop && p.sweep.next > 0 {
			return true
		}
		p.moveEarlier(now, p.queue[p.sweep.next])
	}
	p.sweep.next = 0
	return p.sweep.version != p.version
}

// moveEarlier gives a waiting job an earlier slot, or its first, if there is one.
func (p *Planner) moveEarlier(now Time, j *job) {
	p.steps++
	if j.seen == p.version || j.booked && j.start <= max(now, j.At) {
		return
	}
	limit := Never
	if j.booked {
		limit = j.start - 1
	}
	since := j.seen + 1
	if j.held {
		since = 0 // It did not take the room that it has seen.
	}
	c := change{p: p}
	c.take(j)
	s := p.earliestSince(j, now, limit, since)
	c.undo()
	// Moving earlier can close a break between its owner's other bookings.
	if !j.behind() {
		s = p.withinAllowance(now, j, s)
	}
	if s.start < Never {
		p.unbook(j)
		p.book(j, s)
		c.commit()
		p.promise(now, j)
	}
	j.seen = p.version
}
