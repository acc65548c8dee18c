package programs

import (
	"slices"
	"syscall"
	"time"
)

// Ending decides which process gets SIGTERM, and when. A program that can save
// gets it at once. What that program needs waits until it has gone: its children, the
// wrappers above it, and whatever reads its output. No process gets it twice.
//
// It reads no clock and sends no signal.
type Ending struct {
	// lastCall is when all that is left gets SIGTERM.
	lastCall time.Time
	// settle is how long a wrapper or a reader has to finish by itself.
	settle time.Duration

	// early holds the processes that were there at the start. Later ones are
	// part of the saving, such as a wrapper's copy of a checkpoint, and are waited for.
	early     map[identity]bool
	signalled map[identity]bool
	// heldUntil has an entry for each process that has been kept alive for another.
	heldUntil map[identity]time.Time
	// stopped holds the commands of the programs that could save and were signalled.
	stopped map[string]bool
}

type identity struct {
	pid     int
	started string
}

// NewEnding begins an ending that may take a grace.
func NewEnding(now time.Time, grace time.Duration) *Ending {
	return &Ending{
		lastCall: now.Add(grace - min(grace/8, 10*time.Second)), settle: min(grace/4, 5*time.Second),
		signalled: map[identity]bool{}, heldUntil: map[identity]time.Time{}, stopped: map[string]bool{},
	}
}

// node is a process among its relatives.
type node struct {
	*Process
	id       identity
	children []*node
}

// below returns its descendants, parents first.
func (n *node) below() []*node {
	var all []*node
	for _, child := range n.children {
		all = append(all, child)
		all = append(all, child.below()...)
	}
	return all
}

// look is one look at the processes.
type look struct {
	*Ending
	now   time.Time
	nodes []*node
	due   []int
}

// Step returns the processes to signal now, in order, and all those that are still waited for.
func (e *Ending) Step(now time.Time, all []Process) (due, working []int) {
	l := &look{Ending: e, now: now}
	roots := l.link(all)
	if e.early == nil {
		e.early = map[identity]bool{}
		for _, n := range l.nodes {
			e.early[n.id] = true
		}
	}
	for _, root := range roots {
		if now.Before(e.lastCall) {
			l.visit(root)
		} else {
			l.signalAll(root)
		}
	}
	for _, n := range l.nodes {
		if !n.onlyHosts() {
			working = append(working, n.PID)
		}
	}
	return l.due, working
}

func (l *look) link(all []Process) (roots []*node) {
	byPID := map[int]*node{}
	for i := range all {
		n := &node{Process: &all[i], id: identity{all[i].PID, all[i].started}}
		l.nodes = append(l.nodes, n)
		byPID[n.PID] = n
	}
	for _, n := range l.nodes {
		if parent := byPID[n.parent]; parent != nil {
			parent.children = append(parent.children, n)
		} else {
			roots = append(roots, n)
		}
	}
	return roots
}

func (l *look) signal(n *node) {
	if l.signalled[n.id] || n.onlyHosts() {
		return
	}
	l.signalled[n.id] = true
	l.due = append(l.due, n.PID)
	if n.canSave() && !n.isShell() {
		l.stopped[n.command()] = true
	}
}

func (l *look) signalAll(n *node) {
	l.signal(n)
	for _, descendant := range n.below() {
		l.signal(descendant)
	}
}

func (l *look) visitAll(nodes []*node) {
	for _, n := range nodes {
		l.visit(n)
	}
}

func (l *look) visit(n *node) {
	_, wasHeld := l.heldUntil[n.id]
	switch {
	case n.onlyHosts():
		l.visitAll(n.children)
	case !l.early[n.id], n.isCopy():
	case l.signalled[n.id]:
		l.visitAll(n.unshielded())
	case l.hasRelaunched(n):
		l.signalAll(n)
	case l.servesAPipeline(n):
		l.hold(n)
	case n.wrapsASaver(), wasHeld && l.hasGoneOn(n):
		l.hold(n)
		l.visitAll(n.children)
	case wasHeld && l.now.Before(l.heldUntil[n.id]):
	default:
		l.signal(n)
		l.visitAll(n.unshielded())
	}
}

func (l *look) hold(n *node) { l.heldUntil[n.id] = l.now.Add(l.settle) }

// hasGoneOn reports whether a wrapper has begun its next step.
func (l *look) hasGoneOn(n *node) bool {
	return slices.ContainsFunc(n.children, func(child *node) bool { return !l.early[child.id] && !child.onlyHosts() })
}

// unshielded returns the children that a signalled process does not answer for.
func (n *node) unshielded() []*node {
	switch {
	case !n.caught.has(syscall.SIGTERM):
		return n.children
	case n.isShell():
		// A shell runs its trap only once the command in the foreground has ended.
		return slices.DeleteFunc(slices.Clone(n.children), (*node).isInBackground)
	}
	return nil
}

// wrapsASaver reports whether a process is there for the sake of a program below it that can save.
func (n *node) wrapsASaver() bool {
	savers := slices.DeleteFunc(n.below(), func(d *node) bool { return !d.canSave() })
	switch {
	case len(savers) == 0:
		return false
	case !n.caught.has(syscall.SIGTERM), slices.Contains(launchers, n.Name):
		return true
	case n.isShell():
		// With a trap on EXIT, it would clean up at once, under the program that it waits for.
		return n.hasExitTrap() && slices.ContainsFunc(n.unshielded(), func(child *node) bool { return child.canSave() || child.wrapsASaver() })
	}
	// An editor's server holds terminals, as tmux does.
	return slices.ContainsFunc(savers, func(saver *node) bool { return saver.Terminal != noTerminal && saver.Terminal != n.Terminal })
}

// hasRelaunched reports whether a wrapper has run again what was stopped, as a loop
// does. That is no part of saving, and could overwrite what was saved.
func (l *look) hasRelaunched(n *node) bool {
	if _, wasHeld := l.heldUntil[n.id]; !wasHeld {
		return false
	}
	below := n.below()
	if slices.ContainsFunc(below, func(d *node) bool { return l.signalled[d.id] && d.canSave() }) {
		return false
	}
	return slices.ContainsFunc(below, func(d *node) bool { return !l.early[d.id] && l.stopped[d.command()] })
}

// servesAPipeline reports whether a process must stay for another on its pipeline.
// The first that can save goes first, or with none, the first of all.
func (l *look) servesAPipeline(n *node) bool {
	writers := l.upstream(n)
	if slices.ContainsFunc(writers, (*node).holdsASaver) {
		return true
	}
	if n.holdsASaver() {
		return false
	}
	return len(writers) > 0 || slices.ContainsFunc(l.nodes, func(reader *node) bool {
		return reader.input != "" && reader.holdsASaver() && slices.Contains(l.upstream(reader), n)
	})
}

func (n *node) holdsASaver() bool {
	return n.canSave() || slices.ContainsFunc(n.below(), func(d *node) bool { return d.canSave() })
}

// upstream returns the processes whose output reaches one's input through pipes.
func (l *look) upstream(n *node) []*node {
	if n.input == "" {
		return nil
	}
	// A child's output can be its parent's input, and then the parent comes first.
	own := append(n.below(), n)
	found := []*node{n}
	for i := 0; i < len(found); i++ {
		for _, writer := range l.nodes {
			writes := found[i].input != "" && slices.Contains(writer.outputs, found[i].input)
			if writes && !writer.onlyHosts() && !slices.Contains(own, writer) && !slices.Contains(found, writer) {
				found = append(found, writer)
			}
		}
	}
	return found[1:]
}
