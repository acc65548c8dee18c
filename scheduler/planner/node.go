package planner

import (
	"cmp"
	"maps"
	"slices"
)

// maxDevices is the kinds of device that one node can offer: whole GPUs and
// every MIG profile, with room to spare.
const maxDevices = 11

// Node is a machine, less what pods that are not ours hold on it.
type Node struct {
	Name, Zone string
	// Topology names the network domains that the node is in, widest first.
	Topology    []string
	CPU, Memory int64
	Devices     map[string]int
	// Closed holds the times in which nothing may run, in order of start.
	Closed []Window
}

// Pool is the nodes that some requests may use, and the device that they ask for.
type Pool struct {
	device string
	// seats are in order of zone, then name.
	seats []seat
}

// NewPool returns an empty pool. The device is empty for CPU boxes.
func NewPool(device string) *Pool { return &Pool{device: device} }

// LargestZone returns the most nodes that the pool has in one zone.
func (pool *Pool) LargestZone() int {
	most := 0
	for zone := range pool.zones {
		most = max(most, len(zone))
	}
	return most
}

// Has reports whether a node is in the pool.
func (p *Planner) Has(pool *Pool, name string) bool {
	_, member := pool.find(p.node(name))
	return member
}

// Device returns what the pool's requests ask for.
func (pool *Pool) Device() string { return pool.device }

// seat is a node as a pool sees it.
type seat struct {
	node *node
	// device indexes amount.devices. Index 0 is no device.
	device int
	// share is set for a Limit, and is all that the job takes of it.
	share int64
}

type amount struct {
	cpu, memory int64
	devices     [1 + maxDevices]int16
}

type node struct {
	Node
	capacity amount
	// names holds the device of each index of amount.devices.
	names []string
	// running is what is in use now. The timeline counts bookings too.
	running  amount
	timeline []step
	bookings []*job
	// version is the planner's at the last time that the node gained room.
	version uint64
	freed   bool
	// drain is when the node must be empty, or Never.
	drain Time
	// users counts the jobs that name a limit.
	users int
}

func newNode(name string) *node {
	return &node{Node: Node{Name: name}, names: []string{""}, timeline: []step{{}}, drain: Never}
}

func (p *Planner) node(name string) *node {
	n := p.nodes[name]
	if n == nil {
		n = newNode(name)
		p.nodes[name] = n
	}
	return n
}

// seat returns the node's seat for a device. One past maxDevices has no capacity.
func (n *node) seat(device string) seat {
	i := slices.Index(n.names, device)
	if i < 0 && len(n.names) <= maxDevices {
		i, n.names = len(n.names), append(n.names, device)
	}
	return seat{node: n, device: max(i, 0)}
}

func (p *Planner) seats(pool *Pool, names []string) []seat {
	seats := make([]seat, len(names))
	for i, name := range names {
		seats[i] = p.node(name).seat(pool.device)
	}
	return seats
}

// SetNode adds or updates a node. Bookings that no longer fit are planned
// again. Take a node out of its pools before changing its zone.
func (p *Planner) SetNode(now Time, spec Node) {
	n := p.node(spec.Name)
	capacity := amount{cpu: spec.CPU, memory: spec.Memory}
	for _, device := range slices.Sorted(maps.Keys(spec.Devices)) {
		if i := n.seat(device).device; i > 0 {
			capacity.devices[i] = int16(min(max(spec.Devices[device], 0), 1<<13))
		}
	}
	reopened := !slices.Equal(n.Closed, spec.Closed)
	if n.Node = spec; reopened {
		p.enforceClosures(n)
	}
	if capacity != n.capacity {
		n.capacity = capacity
		p.displaced = append(p.displaced, p.evict(now, n, nil)...)
		p.free(n)
	}
}

// RemoveNode forgets a node that is in no pool, unless something still runs on it.
func (p *Planner) RemoveNode(name string) {
	if n := p.nodes[name]; n != nil && len(n.timeline) == 1 {
		delete(p.nodes, name)
	}
}

// SetMember puts a node into a pool or takes it out. The pool's bookings on a
// node that leaves are planned again.
func (p *Planner) SetMember(pool *Pool, name string, member bool) {
	n := p.node(name)
	i, found := pool.find(n)
	switch {
	case member && !found:
		pool.seats = slices.Insert(pool.seats, i, n.seat(pool.device))
		p.free(n)
	case !member && found:
		pool.seats = slices.Delete(pool.seats, i, i+1)
		for _, j := range slices.Clone(n.bookings) {
			if j.Pool == pool {
				p.unbook(j)
				p.displaced = append(p.displaced, j)
			}
		}
	}
}

func (pool *Pool) find(n *node) (int, bool) {
	return slices.BinarySearchFunc(pool.seats, n, func(s seat, n *node) int {
		return cmp.Or(cmp.Compare(s.node.Zone, n.Zone), cmp.Compare(s.node.Name, n.Name))
	})
}

// zones yields the pool's seats one zone at a time.
func (pool *Pool) zones(yield func([]seat) bool) {
	for rest := pool.seats; len(rest) > 0; {
		size, _ := slices.BinarySearchFunc(rest, rest[0].node.Zone, func(s seat, zone string) int {
			if s.node.Zone == zone {
				return -1
			}
			return 1
		})
		if !yield(rest[:size]) {
			return
		}
		rest = rest[size:]
	}
}

// touch notes that a node's timeline has gained room.
func (p *Planner) touch(n *node) {
	p.version++
	n.version = p.version
}

// free notes that a node may have resources free now that it had not before.
func (p *Planner) free(n *node) {
	p.touch(n)
	if !n.freed {
		n.freed = true
		p.freed = append(p.freed, n)
	}
}

// Free returns how many units like r's one could be given out now, ignoring the queue.
func (p *Planner) Free(r Request) int {
	total := 0
	for _, s := range r.Pool.seats {
		if s.node.openUntil(p.now) > p.now {
			total += s.units(r, &s.node.running)
		}
	}
	return total
}

// units returns how many units like r's one are left beside what is used.
func (s seat) units(r Request, used *amount) int {
	switch capacity := &s.node.capacity; {
	case s.device > 0:
		return max(int(capacity.devices[s.device]-used.devices[s.device]), 0)
	case r.Pool.device == "" && r.CPU > 0 && r.Memory > 0:
		return int(max(min((capacity.cpu-used.cpu)/r.CPU, (capacity.memory-used.memory)/r.Memory), 0))
	}
	return 0
}
