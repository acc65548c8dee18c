package engine

import "github.com/kubectl-gpu/kubectl-gpu/api/reservation"

// nameKey is what no two live reservations may share.
type nameKey struct{ namespace, owner, name string }

// takeName reports whether an entry may have its name. Two requests that arrive
// together can both pass the webhook, and only here are they seen in one order.
func (e *Engine) takeName(entry *entry) bool {
	live := entry.live
	key := nameKey{live.First().Namespace, live.Owner, live.Name}
	if holder := e.names[key]; holder != nil {
		return holder == entry
	}
	e.names[key], entry.name = entry, key
	return true
}

// dropName frees the name of an entry that has ended.
func (e *Engine) dropName(entry *entry) {
	if e.names[entry.name] == entry {
		delete(e.names, entry.name)
	}
}

// refuseTwin fails a newcomer whose name is taken, and reports whether it did. What
// has been promised or started is never failed for its name.
func (e *Engine) refuseTwin(entry *entry) bool {
	if e.takeName(entry) || entry.promise > 0 {
		return false
	}
	e.leaveLine(entry)
	e.fail(entry, reservation.NameTaken(entry.live.Name))
	return true
}
