package planner

import "slices"

// Limit is something that requests share, wherever they run: a disk, which has
// room for one, or a quota.
type Limit struct {
	Name string
	// Capacity is the most that can be held at once, and Share this request's part.
	Capacity, Share int64
}

func (p *Planner) limitSeats(limits []Limit) []seat {
	var seats []seat
	for _, limit := range limits {
		n := p.limits[limit.Name]
		if n == nil {
			n = newNode(limit.Name)
			p.limits[limit.Name] = n
		}
		if n.users++; limit.Capacity != n.capacity.cpu {
			// What was promised under a larger quota stands.
			n.capacity.cpu = limit.Capacity
			p.free(n)
		}
		seats = append(seats, seat{node: n, share: limit.Share})
	}
	return seats
}

func (p *Planner) dropLimits(j *job) {
	for _, s := range j.limits {
		if s.node.users--; s.node.users == 0 {
			delete(p.limits, s.node.Name)
		}
	}
}

// with returns seats and the job's limits.
func (j *job) with(seats []seat) []seat {
	if len(j.limits) == 0 {
		return seats
	}
	return slices.Concat(seats, j.limits)
}

// seatOn returns the job's seat on a node or limit where it is booked.
func (j *job) seatOn(n *node) seat {
	for _, s := range j.limits {
		if s.node == n {
			return s
		}
	}
	return n.seat(j.Pool.device)
}
