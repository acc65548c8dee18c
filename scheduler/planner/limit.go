package planner

import (
	"cmp"
	"slices"
)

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

// Wanting returns the waiting requests, oldest first, that would start now if
// there were more nodes. Requests that share a limit are counted together.
func (p *Planner) Wanting(now Time) []Want {
	var wants []Want
	taken := map[*node]int64{}
	queue := slices.SortedFunc(slices.Values(p.queue), func(a, b *job) int { return cmp.Compare(a.serial, b.serial) })
	for _, j := range queue {
		allowed := p.allows(now, j, now, j.endFrom(now))
		// Other bookings count against a limit, and its own does not.
		c := change{p: p}
		if len(j.limits) > 0 {
			c.take(j)
		}
		limited := j.At > now || !allowed || now > j.lastStart() || slices.ContainsFunc(j.limits, func(s seat) bool {
			return s.node.running.cpu+taken[s.node]+s.share > s.node.capacity.cpu || s.freeUntil(j, now) < j.endFrom(now)
		})
		if c.undo(); limited {
			continue
		}
		for _, s := range j.limits {
			taken[s.node] += s.share
		}
		want := Want{Request: &j.Request, Start: Never}
		if j.booked {
			want.Start = j.start
		}
		wants = append(wants, want)
	}
	return wants
}

// Want is a request that waits for nothing but room, and its expected start.
type Want struct {
	*Request
	Start Time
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
