package planner

import "slices"

// maxWindows bounds the list that Windows returns.
const maxWindows = 12

// Window is a time in which a request could run. End is Never if it is at least
// as long as the longest that was asked about.
type Window struct{ Start, End Time }

// Windows returns when a request like r could start, for every length from
// r.Length to maxLength: it would be in the first window that is long enough.
// There are none when no start can be foreseen. The request has no Limits.
func (p *Planner) Windows(now Time, r Request, maxLength Time) []Window {
	p.settle(now)
	j := p.newJob(r, 0)
	defer p.forget(j)
	shortest := r.Length

	var windows []Window
	undisturbed := max(p.lasts(j, now), now+shortest-1)
	end := longest(undisturbed, now+maxLength, func(end Time) *change {
		j.Length = end - now
		return p.tryCutIn(now, j, now, j.Pool.seats)
	})
	p.offered[j.shape()] = end
	for start := now; ; {
		if end-start >= maxLength {
			return append(windows, Window{start, Never})
		}
		if end-start >= shortest {
			windows = append(windows, Window{start, end})
		}
		j.Length = max(shortest, end-start+1)
		if len(windows) == maxWindows-1 {
			j.Length = maxLength
		}
		if start = p.earliest(j, start, Never).start; start == Never {
			return windows
		}
		end = p.lasts(j, start)
	}
}

// shape is what requests that differ only in their times have in common.
type shape struct {
	device       string
	nodes, units int
	cpu, memory  int64
}

func (j *job) shape() shape { return shape{j.Pool.device, j.Nodes, j.Units, j.CPU, j.Memory} }

// takeOffer starts a job in the window that Windows last offered. Displacing is
// a search that can fail for a short job where it worked for a long one, and
// what availability offers now must start now.
func (p *Planner) takeOffer(now Time, j *job) bool {
	end, own := p.offered[j.shape()], j.Request
	if j.At > now || now > j.lastStart() || end <= j.endFrom(now) {
		return false
	}
	j.End, j.Length = 0, end-now
	started := p.cutIn(now, j, now)
	if j.Request = own; started {
		p.unbook(j)
		p.book(j, slot{now, j.endFrom(now), j.seats})
	}
	return started
}

// lasts returns the latest end that the job could have if it began at start.
func (p *Planner) lasts(j *job, start Time) Time {
	latest := start
	var ends []Time
	for zone := range j.Pool.zones {
		ends = ends[:0]
		for _, s := range zone {
			p.steps++
			if end := s.freeUntil(j, start); end > latest {
				ends = append(ends, end)
			}
		}
		if len(ends) >= j.Nodes {
			slices.Sort(ends)
			latest = ends[len(ends)-j.Nodes]
		}
	}
	return latest
}

// Nearest returns the free start that is closest to r.At, or Never.
func (p *Planner) Nearest(now Time, r Request) Time {
	p.settle(now)
	wanted := r.At
	if r.End > 0 {
		r.Length = r.End - wanted
	}
	r.At, r.End = 0, 0
	j := p.newJob(r, 0)
	defer p.forget(j)
	nearest := p.earliest(j, wanted, Never).start
	for low, high := now, wanted; low <= high; {
		mid := low + (high-low)/2
		start := p.earliest(j, mid, wanted).start
		if start == Never {
			high = mid - 1
			continue
		}
		if low = start + 1; wanted-start <= max(nearest-wanted, wanted-nearest) {
			nearest = start
		}
	}
	return nearest
}

// Elsewhere returns the booking that a waiting request would get from another
// pool, and changes nothing.
func (p *Planner) Elsewhere(now Time, id string, pool *Pool) Booking {
	j := p.jobs[id]
	c := &change{p: p}
	c.take(j)
	defer c.undo()
	other := *j
	other.Pool = pool
	other.slot = p.earliest(&other, now, Never)
	other.booked = other.start < Never
	return other.booking()
}

// Use is how much of a node is taken until a time, in units of a request.
type Use struct {
	Until           Time
	Running, Booked int
	Closed          bool
}

// Timeline returns how many units like r's one a node holds, and its use from
// now to end. The total is 0 for a node that is not in r's pool.
func (p *Planner) Timeline(now, end Time, name string, r Request) (total int, uses []Use) {
	i, member := r.Pool.find(p.node(name))
	if !member {
		return 0, nil
	}
	s := r.Pool.seats[i]
	n, units := s.node, func(a *amount) int { return s.units(r, a) }
	total = units(&amount{})
	for at := now; at < end; at = uses[len(uses)-1].Until {
		i, closes := n.index(at), n.openUntil(at)
		running := total - units(s.runningAt(now, at))
		use := Use{Until: min(n.endOf(i), closes), Running: running, Booked: max(total-units(&n.timeline[i].used)-running, 0)}
		if closes == at {
			use = Use{Until: n.openFrom(at, at+1), Closed: true}
		} else if use.Until == Never {
			break
		}
		uses = append(uses, use)
	}
	return total, uses
}
