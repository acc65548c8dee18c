package planner

import "slices"

// openUntil returns the first time from from at which the node is closed or must be empty.
func (n *node) openUntil(from Time) Time {
	for _, w := range n.Closed {
		if w.End > from {
			return max(from, min(w.Start, n.drain))
		}
	}
	return max(from, n.drain)
}

func openUntil(seats []seat, from Time) Time {
	until := Never
	for _, s := range seats {
		until = min(until, s.node.openUntil(from))
	}
	return until
}

// openFrom returns start if the node is open from then to end, and otherwise the
// end of what is in the way.
func (n *node) openFrom(start, end Time) Time {
	if end > n.drain {
		return Never
	}
	for _, w := range n.Closed {
		if w.Start < end && w.End > start {
			return w.End
		}
	}
	return start
}

// enforceClosures plans again the bookings that a node is now closed for, and
// offers whatever has opened.
func (p *Planner) enforceClosures(n *node) {
	for _, j := range slices.Clone(n.bookings) {
		if n.openUntil(j.start) < j.end {
			p.unbook(j)
			p.displaced = append(p.displaced, j)
		}
	}
	p.free(n)
}

// EmptyAt returns when all that runs or is booked on a node will have ended.
func (p *Planner) EmptyAt(now Time, name string) Time {
	timeline := p.node(name).timeline
	return max(now, timeline[len(timeline)-1].at)
}

// Drain keeps a node from being given anything that would end after what it has
// already. It displaces nothing. Calling it again can only bring that time forward.
func (p *Planner) Drain(now Time, name string) {
	n := p.node(name)
	n.drain = min(n.drain, p.EmptyAt(now, name))
}

// Undrain undoes Drain.
func (p *Planner) Undrain(name string) {
	if n := p.node(name); n.drain < Never {
		n.drain = Never
		p.free(n)
	}
}

// Behind reports whether any promise is not going to be kept.
func (p *Planner) Behind() bool { return slices.ContainsFunc(p.queue, (*job).behind) }

// Unsettled reports whether something has come free that Advance has yet to offer.
func (p *Planner) Unsettled() bool { return len(p.freed) > 0 }
