package planner

import (
	"cmp"
	"slices"
)

// earliest returns the best of the job's earliest slots that start from from to
// limit, or noSlot. It displaces nothing. The job must not be booked.
func (p *Planner) earliest(j *job, from, limit Time) slot {
	return p.earliestSince(j, from, limit, 0)
}

// earliestSince is earliest for a job that has already seen all the room that
// there was at some version.
func (p *Planner) earliestSince(j *job, from, limit Time, version uint64) slot {
	from, limit = max(from, j.At), min(limit, j.lastStart())
	if slices.ContainsFunc(j.limits, func(s seat) bool { return s.node.version >= version }) {
		version = 0
	}
	// Nodes and limits take turns to push the start later, until they agree.
	for {
		if from = openingOn(j, j.limits, from); from > limit {
			return noSlot
		}
		var s slot
		if j.Nodes > 1 {
			s = p.earliestGang(j, from, limit)
		} else {
			s = p.earliestNode(j, from, limit, version)
		}
		if s.start == Never || openingOn(j, j.limits, s.start) == s.start {
			return s
		}
		from = s.start
	}
}

func (p *Planner) earliestNode(j *job, from, limit Time, version uint64) slot {
	var best seat
	var bestCost cost
	bestStart := Never
	for _, s := range j.Pool.seats {
		if s.node.version < version {
			continue
		}
		p.steps++
		start := s.opening(j, from, min(limit, bestStart))
		if start == Never {
			continue
		}
		if c := s.cost(j, start); start < bestStart || c.compare(bestCost) < 0 {
			best, bestStart, bestCost = s, start, c
		}
	}
	if bestStart == Never {
		return noSlot
	}
	return slot{bestStart, j.endFrom(bestStart), []seat{best}}
}

// cost ranks the nodes on which a job could start at one time.
type cost struct {
	// idle is the time in which the node would otherwise be wholly free. Keeping
	// it low packs small boxes together and has them end together.
	idle Time
	// spare is what is left beside the job.
	spare int64
}

func (a cost) compare(b cost) int {
	return cmp.Or(cmp.Compare(a.idle, b.idle), cmp.Compare(a.spare, b.spare))
}

func (s seat) cost(j *job, start Time) cost {
	n, end := s.node, j.endFrom(start)
	i := n.index(start)
	c := cost{spare: n.capacity.cpu - n.timeline[i].used.cpu}
	if s.device == 0 {
		return c
	}
	c.spare = int64(n.capacity.devices[s.device] - n.timeline[i].used.devices[s.device])
	for ; i < len(n.timeline) && n.timeline[i].at < end; i++ {
		if n.timeline[i].used.idle() {
			c.idle += min(end, n.endOf(i)) - max(start, n.timeline[i].at)
		}
	}
	return c
}

// earliestOn returns the job's earliest slot on the given seats.
func earliestOn(j *job, seats []seat, from Time) slot {
	start := openingOn(j, j.with(seats), max(from, j.At))
	if start == Never {
		return noSlot
	}
	return slot{start, j.endFrom(start), seats}
}

// openingOn returns the job's first start that suits all of the seats, or Never.
func openingOn(j *job, seats []seat, start Time) Time {
	for start < Never {
		latest := start
		for _, s := range seats {
			latest = max(latest, s.opening(j, start, j.lastStart()))
		}
		if latest == start {
			break
		}
		start = latest
	}
	return start
}

func (p *Planner) earliestGang(j *job, from, limit Time) slot {
	start := Never
	for zone := range j.Pool.zones {
		start = min(start, p.gangStart(j, zone, from, min(limit, start)))
	}
	if start == Never {
		return noSlot
	}
	end := j.endFrom(start)
	seats := j.Pool.closest(j.Nodes, func(s seat) (Time, bool) {
		if s.freeUntil(j, start) < end {
			return 0, false
		}
		// The node that falls free last wastes the least by waiting.
		return start - max(from, s.node.timeline[s.node.index(start)].at), true
	})
	return slot{start, end, seats}
}

// gangStart returns the first time at which enough of a zone's nodes are free
// for the job's whole length.
func (p *Planner) gangStart(j *job, zone []seat, from, limit Time) Time {
	if len(zone) < j.Nodes {
		return Never
	}
	// openings holds each node's first start at or after start. No gang starts
	// before the Nodes-th smallest, so jump there until it stands still.
	openings := make([]Time, len(zone))
	smallest := make([]Time, 0, j.Nodes+1)
	for start := from; start <= limit; start = smallest[j.Nodes-1] {
		smallest = smallest[:0]
		for i, s := range zone {
			if openings[i] < start {
				p.steps++
				openings[i] = s.opening(j, start, limit)
			}
			if len(smallest) < j.Nodes || openings[i] < smallest[j.Nodes-1] {
				at, _ := slices.BinarySearch(smallest, openings[i])
				smallest = slices.Insert(smallest, at, openings[i])
				smallest = smallest[:min(len(smallest), j.Nodes)]
			}
		}
		if smallest[j.Nodes-1] == start {
			return start
		}
	}
	return Never
}
