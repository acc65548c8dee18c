package planner

import (
	"cmp"
	"slices"
)

// candidate is a seat that a gang could take, and what taking it would waste.
type candidate struct {
	seat
	waste Time
}

// closest picks count seats in one zone from those that rate accepts, as near
// to each other in the network as they can be. It returns nil if no zone has enough.
func (pool *Pool) closest(count int, rate func(seat) (waste Time, ok bool)) []seat {
	var best []candidate
	bestDepth := -1
	for zone := range pool.zones {
		var candidates []candidate
		for _, s := range zone {
			if waste, ok := rate(s); ok {
				candidates = append(candidates, candidate{s, waste})
			}
		}
		if len(candidates) < count {
			continue
		}
		slices.SortStableFunc(candidates, func(a, b candidate) int { return cmp.Compare(a.waste, b.waste) })
		if picked, depth := nearest(candidates, count); depth > bestDepth || depth == bestDepth && waste(picked) < waste(best) {
			best, bestDepth = picked, depth
		}
	}
	var seats []seat
	for _, c := range best {
		seats = append(seats, c.seat)
	}
	return seats
}

func waste(candidates []candidate) (total Time) {
	for _, c := range candidates {
		total += c.waste
	}
	return total
}

// nearest picks count candidates inside the narrowest domain that holds them
// all, and returns that domain's depth. The zone is depth 0.
func nearest(candidates []candidate, count int) ([]candidate, int) {
	levels := len(candidates[0].node.Topology)
	for level := levels - 1; level >= 0; level-- {
		// The smallest domain that is large enough leaves the larger ones whole.
		var smallest []candidate
		for _, domain := range domains(candidates, level) {
			if len(domain) >= count && domain[0].domain(level) != "" {
				smallest = domain
			}
		}
		if smallest != nil {
			return gather(smallest, count, level+1, levels), level + 1
		}
	}
	return gather(candidates, count, 0, levels), 0
}

// gather takes count candidates from as few of the domains at level and below as it can.
func gather(candidates []candidate, count, level, levels int) []candidate {
	if level == levels {
		return candidates[:count]
	}
	var picked []candidate
	for _, domain := range domains(candidates, level) {
		if len(picked) < count {
			picked = append(picked, gather(domain, min(len(domain), count-len(picked)), level+1, levels)...)
		}
	}
	return picked
}

// domains groups candidates by their domain at a level, largest group first.
func domains(candidates []candidate, level int) [][]candidate {
	var groups [][]candidate
	index := map[string]int{}
	for _, c := range candidates {
		i, known := index[c.domain(level)]
		if !known {
			i, groups = len(groups), append(groups, nil)
			index[c.domain(level)] = i
		}
		groups[i] = append(groups[i], c)
	}
	slices.SortStableFunc(groups, func(a, b []candidate) int { return len(b) - len(a) })
	return groups
}

func (c candidate) domain(level int) string {
	if level < len(c.node.Topology) {
		return c.node.Topology[level]
	}
	return ""
}
