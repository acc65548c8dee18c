package planner

import "slices"

// step is a node's use from one time until the next step. The first step is at
// time zero, and the last uses nothing.
type step struct {
	at   Time
	used amount
}

// slot is a place and time for a job.
type slot struct {
	start, end Time
	seats      []seat
}

var noSlot = slot{start: Never}

// index returns the step that holds t.
func (n *node) index(t Time) int {
	low, high := 0, len(n.timeline)
	for high-low > 1 {
		if mid := (low + high) / 2; n.timeline[mid].at <= t {
			low = mid
		} else {
			high = mid
		}
	}
	return low
}

// endOf returns when step i ends.
func (n *node) endOf(i int) Time {
	if i+1 < len(n.timeline) {
		return n.timeline[i+1].at
	}
	return Never
}

// split makes sure that a step begins at t, and returns it.
func (n *node) split(t Time) int {
	i := n.index(t)
	if n.timeline[i].at == t {
		return i
	}
	n.timeline = slices.Insert(n.timeline, i+1, step{t, n.timeline[i].used})
	return i + 1
}

func (a *amount) add(j *job, s seat, sign int64) {
	if s.share > 0 {
		a.cpu += sign * s.share
		return
	}
	a.cpu += sign * j.CPU
	a.memory += sign * j.Memory
	a.devices[s.device] += int16(sign * int64(j.Units))
}

// idle reports whether no device is in use.
func (a *amount) idle() bool { return a.devices == [1 + maxDevices]int16{} }

// apply adds a job to its nodes' timelines, or with sign -1 takes it off.
func (j *job) apply(sign int64) {
	from := j.start
	if j.running {
		from = 0
	}
	for _, s := range j.with(j.seats) {
		n := s.node
		if j.running {
			n.running.add(j, s, sign)
		}
		first := n.split(from)
		last := n.split(max(j.end, from))
		for i := first; i < last; i++ {
			n.timeline[i].used.add(j, s, sign)
		}
		for _, i := range []int{last, first} {
			if i > 0 && i < len(n.timeline) && n.timeline[i].used == n.timeline[i-1].used {
				n.timeline = slices.Delete(n.timeline, i, i+1)
			}
		}
	}
}

// book puts a job that is not booked into s. It does nothing for noSlot.
func (p *Planner) book(j *job, s slot) {
	if s.start == Never {
		return
	}
	j.slot, j.booked = s, true
	j.apply(1)
	if j.account != nil {
		j.account.latest = max(j.account.latest, j.end)
	}
	if j.running {
		p.nextEnd = min(p.nextEnd, j.end)
		return
	}
	p.nextStart = min(p.nextStart, j.start)
	for _, seat := range j.with(s.seats) {
		seat.node.bookings = append(seat.node.bookings, j)
	}
}

// unbook takes a job off its nodes. It remembers its slot.
func (p *Planner) unbook(j *job) {
	if !j.booked {
		return
	}
	j.booked = false
	j.apply(-1)
	for _, seat := range j.with(j.seats) {
		if i := slices.Index(seat.node.bookings, j); i >= 0 {
			seat.node.bookings = slices.Delete(seat.node.bookings, i, i+1)
		}
	}
}

// fits reports whether the job can be added to what is used.
func (s seat) fits(j *job, used *amount) bool {
	capacity := &s.node.capacity
	if s.share > 0 {
		return used.cpu+s.share <= capacity.cpu
	}
	return int(used.devices[s.device])+j.Units <= int(capacity.devices[s.device]) &&
		used.cpu+j.CPU <= capacity.cpu && used.memory+j.Memory <= capacity.memory
}

// opening returns the job's first start on this seat from from to limit, or Never.
func (s seat) opening(j *job, from, limit Time) Time {
	for {
		start := s.roomFrom(j, from, limit)
		if start == Never {
			return Never
		}
		if from = s.node.openFrom(start, j.endFrom(start)); from == start {
			return start
		}
	}
}

// roomFrom is opening for a node that is never closed.
func (s seat) roomFrom(j *job, from, limit Time) Time {
	n, start, end := s.node, from, j.endFrom(from)
	for i := n.index(from); start <= limit; i++ {
		if i == len(n.timeline) || n.timeline[i].at >= end {
			return start
		}
		if !s.fits(j, &n.timeline[i].used) {
			start = n.endOf(i)
			end = j.endFrom(start)
		}
	}
	return Never
}

// freeUntil returns the first time from from at which the job does not fit.
func (s seat) freeUntil(j *job, from Time) Time {
	n := s.node
	closes := n.openUntil(from)
	for i := n.index(from); i < len(n.timeline) && n.timeline[i].at < closes; i++ {
		if !s.fits(j, &n.timeline[i].used) {
			return max(from, n.timeline[i].at)
		}
	}
	return closes
}

// vacant reports whether the job can have s just as it is.
func (p *Planner) vacant(j *job, s slot) bool {
	return s.start <= j.lastStart() && j.mayUse(s.seats) &&
		!slices.ContainsFunc(j.with(s.seats), func(seat seat) bool { return seat.freeUntil(j, s.start) < s.end })
}

// mayUse reports whether seats are a whole gang from the job's pool.
func (j *job) mayUse(seats []seat) bool {
	return len(seats) == j.Nodes && !slices.ContainsFunc(seats, func(s seat) bool {
		_, member := j.Pool.find(s.node)
		return !member || s.node.Zone != seats[0].node.Zone
	})
}

// evict unbooks waiting jobs, other than keep, until the node is not
// oversubscribed from now on. Those that can wait longest go first.
func (p *Planner) evict(now Time, n *node, keep *job) []*job {
	var evicted []*job
	for i := n.index(now); i < len(n.timeline) && len(n.bookings) > 0; {
		at := max(now, n.timeline[i].at)
		victim := n.victim(&n.timeline[i].used, at, keep)
		if victim == nil {
			i++
			continue
		}
		p.unbook(victim)
		evicted = append(evicted, victim)
		i = n.index(at)
	}
	return evicted
}

// victim returns a booking that adds to an excess at one time, if there is one.
func (n *node) victim(used *amount, at Time, keep *job) *job {
	var over [1 + maxDevices]bool
	anyDevice := false
	for d := range n.names {
		over[d] = used.devices[d] > n.capacity.devices[d]
		anyDevice = anyDevice || over[d]
	}
	if !anyDevice && used.cpu <= n.capacity.cpu && used.memory <= n.capacity.memory {
		return nil
	}
	var victim *job
	for _, j := range n.bookings {
		if j != keep && j.start <= at && at < j.end && (!anyDevice || over[j.seatOn(n).device]) &&
			(victim == nil || byPromise(j, victim) > 0) {
			victim = j
		}
	}
	return victim
}
