// Package planner decides when and where every reservation runs.
//
// Each waiting request is booked on named nodes and promised a latest start.
// A request may take GPUs that are free now ahead of others, but only if every
// booking that it displaces can be booked again by its own promise.
//
// The package makes no API calls and never reads the clock, so the scheduler
// and the simulator get the same answers from it. It is not safe for
// concurrent use.
package planner

import (
	"cmp"
	"math"
	"slices"
)

// Time is an instant or a length of time, in milliseconds. Instants are above zero.
type Time int64

// Lengths of time, and the instant that never comes.
const (
	Second Time = 1000
	Minute      = 60 * Second
	Hour        = 60 * Minute
	Never  Time = math.MaxInt64 / 4
)

// Options set how much room a promise leaves.
type Options struct {
	// Slack, plus SlackPercent of the wait, is added to an expected start.
	Slack        Time
	SlackPercent int
	// Margin is the end of that room that the planner leaves unused, so that a
	// change of leader does not make a start late.
	Margin Time
}

// Request is what a reservation needs.
type Request struct {
	ID   string
	Pool *Pool
	// Nodes is the size of the gang, at least 1. All are in one zone.
	Nodes int
	// Units of the pool's device, CPU and Memory are needed on each node.
	Units       int
	CPU, Memory int64
	// Length runs from the bind until the resources are free again.
	Length Time
	// Give is the part of Length that a late start may use up.
	Give Time
	// At, when set, is the only start that is wanted.
	At Time
	// End, when set, fixes the end however late the start. Length is then the
	// least that is worth starting for.
	End Time
	// Limits are what the request needs beside room on nodes.
	Limits []Limit
	// Allowance is shared with its owner's other requests.
	Allowance Allowance
}

// Booking is a request's place in the plan.
type Booking struct {
	ID string
	// Start is Never, and Nodes empty, when no start can be foreseen.
	Start, End Time
	Nodes      []string
	// Promise is zero until a start has been foreseen.
	Promise Time
	// Held is set when it has no start only because of its Allowance.
	Held bool
}

// Planner holds the plan.
type Planner struct {
	Options

	nodes map[string]*node
	// limits are planned like nodes that have only CPU.
	limits map[string]*node
	jobs   map[string]*job
	// accounts are by the name of their Allowance.
	accounts map[string]*account
	// queue holds the waiting jobs, shortest first.
	queue []*job
	// displaced jobs lost their booking to something that could not be refused.
	displaced []*job
	// freed nodes have gained free resources since the queue was last offered them.
	freed   []*node
	started []Booking
	// offered holds the end of the window that begins now, as Windows last gave it.
	offered map[shape]Time

	// now is the time of the last Advance or Submit.
	now Time
	// nextEnd is no later than the end of any running job.
	nextEnd Time
	// nextStart is no later than the start of any booking.
	nextStart Time
	// nextReview is when the jobs that an allowance holds back are next looked at.
	nextReview Time
	// version counts the times that any node gained room.
	version uint64
	serial  uint64
	// sweep is where Improve has got to, and the version at which it began.
	sweep struct {
		next    int
		version uint64
	}
	// steps counts nodes examined. It bounds work where a clock would otherwise.
	steps int
}

// New returns an empty plan.
func New(options Options) *Planner {
	return &Planner{
		Options: options, nodes: map[string]*node{}, limits: map[string]*node{}, jobs: map[string]*job{}, accounts: map[string]*account{},
		offered: map[shape]Time{}, nextEnd: Never, nextStart: Never, nextReview: Never,
	}
}

// Submit adds a request. It starts at once if it can, and is otherwise booked
// and promised. A promise from before, if any, is kept.
//
// A request that its allowance has no room for waits with no promise. One with At is
// not added then, or if its window is taken, and Submit returns false.
func (p *Planner) Submit(now Time, r Request, promise Time) bool {
	p.settle(now)
	j := p.newJob(r, promise)
	s := p.earliest(j, now, Never)
	if promise == 0 {
		s = p.withinAllowance(now, j, s)
	}
	switch {
	case s.start == max(now, r.At):
		p.book(j, s)
	case p.cutIn(now, j, max(now, r.At)), p.takeOffer(now, j):
	case r.At > 0 && promise == 0:
		p.forget(j)
		return false
	default:
		p.book(j, s)
	}
	p.enqueue(j)
	p.promise(now, j)
	if j.start == now {
		p.run(now, j)
	}
	return true
}

// Readmit adds a request that left the plan for a cause of its owner's. Its place may
// have been promised to others since, so it comes back as Submit's newcomer, and keeps
// its promise only if it is booked in time for it.
func (p *Planner) Readmit(now Time, r Request, promise Time) bool {
	if !p.Submit(now, r, 0) {
		return false
	}
	if j := p.jobs[r.ID]; j.booked && j.start <= promise {
		j.promise = promise
		p.promise(now, j)
	}
	return true
}

// Restore puts back a booking from a checkpoint. If it no longer fits, it is
// planned again by its promise. Call Hold for what is running first.
func (p *Planner) Restore(now Time, r Request, b Booking) {
	p.now = now
	j := p.newJob(r, b.Promise)
	p.enqueue(j)
	if b.Start < Never {
		j.slot = slot{start: b.Start, end: j.endFrom(b.Start), seats: p.seats(r.Pool, b.Nodes)}
		j.deadline = max(b.Start, b.Promise-p.margin())
	}
	if s := j.slot; p.vacant(j, s) {
		p.book(j, s)
	} else {
		p.displaced = append(p.displaced, j)
	}
}

// Hold records that a request is running on nodes until end, whatever the plan
// said. Bookings in its way are planned again.
func (p *Planner) Hold(now Time, r Request, nodes []string, end Time) {
	s := slot{start: now, end: end, seats: p.seats(r.Pool, nodes)}
	if j := p.jobs[r.ID]; j != nil && j.running && j.due == end && slices.Equal(j.seats, s.seats) && slices.Equal(j.Limits, r.Limits) {
		return
	}
	p.Release(r.ID)
	j := p.newJob(r, 0)
	j.running, j.due = true, end
	p.jobs[j.ID] = j
	p.force(now, j, s)
}

// Release removes a request, whether it is running or waiting.
func (p *Planner) Release(id string) {
	j := p.jobs[id]
	if j == nil {
		return
	}
	delete(p.jobs, id)
	if !j.running {
		p.dequeue(j)
		p.displaced = slices.DeleteFunc(p.displaced, func(d *job) bool { return d == j })
	}
	p.started = slices.DeleteFunc(p.started, func(b Booking) bool { return b.ID == id })
	if j.booked {
		p.unbook(j)
		for _, seat := range j.with(j.seats) {
			p.free(seat.node)
		}
	}
	p.forget(j)
}

// Advance brings the plan up to now, and returns the requests that have
// started since the last call. They count as running until they are released.
func (p *Planner) Advance(now Time) []Booking {
	p.settle(now)
	started := p.started
	p.started = nil
	return started
}

// Next returns the time by which Advance must be called again.
func (p *Planner) Next() Time {
	next := min(p.nextEnd, p.nextReview)
	for _, j := range p.queue {
		if j.booked {
			next = min(next, j.start)
		}
	}
	return next
}

// Lookup returns a request's booking, and whether the plan has the request.
func (p *Planner) Lookup(id string) (Booking, bool) {
	if j := p.jobs[id]; j != nil {
		return j.booking(), true
	}
	return Booking{}, false
}

// Steps returns the work done so far, in nodes examined.
func (p *Planner) Steps() int { return p.steps }

// job is a request inside the plan.
type job struct {
	Request
	// slot is where the job is booked or, when it is not, where it last was.
	slot
	// limits holds a seat for each of Limits, wherever the slot is.
	limits          []seat
	booked, running bool
	// account is nil for a job with no Allowance. held is set while that keeps it from its earliest slot.
	account *account
	held    bool
	promise Time
	// deadline is the latest start to which the job may be displaced.
	deadline Time
	// due is when a running job should end. Its slot ends later if it overstays.
	due Time
	// seen is the version at which the job last looked for an earlier slot.
	seen   uint64
	serial uint64
	// weight orders the queue. It is the length that the job had on arrival.
	weight Time
}

func (p *Planner) newJob(r Request, promise Time) *job {
	p.serial++
	j := &job{Request: r, limits: p.limitSeats(r.Limits), slot: noSlot, promise: promise, serial: p.serial, seen: p.version}
	p.openAccount(j)
	return j
}

// forget undoes newJob.
func (p *Planner) forget(j *job) {
	p.dropLimits(j)
	p.closeAccount(j)
}

func (j *job) endFrom(start Time) Time {
	if j.End > 0 {
		return j.End
	}
	return min(start+j.Length, Never)
}

// lastStart is the latest start that is of any use.
func (j *job) lastStart() Time {
	if j.End > 0 {
		return j.End - j.Length
	}
	return Never - 1
}

// behind reports whether lost capacity has left the job's promise unmet.
func (j *job) behind() bool { return j.promise > 0 && (!j.booked || j.start > j.promise) }

func (j *job) booking() Booking {
	b := Booking{ID: j.ID, Start: Never, Promise: j.promise, Held: j.held && !j.booked}
	if j.booked {
		b.Start, b.End, b.Nodes = j.start, j.end, make([]string, len(j.seats))
		for i, seat := range j.seats {
			b.Nodes[i] = seat.node.Name
		}
	}
	return b
}

func byWeight(a, b *job) int {
	return cmp.Or(cmp.Compare(a.weight, b.weight), cmp.Compare(a.serial, b.serial))
}

// byPromise puts jobs that have no promise last.
func byPromise(a, b *job) int {
	return cmp.Or(cmp.Compare(cmp.Or(a.promise, Never), cmp.Or(b.promise, Never)), cmp.Compare(a.serial, b.serial))
}

func byStart(a, b *job) int { return cmp.Or(cmp.Compare(a.start, b.start), byPromise(a, b)) }

func (p *Planner) enqueue(j *job) {
	p.jobs[j.ID] = j
	start := max(p.now, j.At)
	j.weight = j.endFrom(start) - start
	i, _ := slices.BinarySearchFunc(p.queue, j, byWeight)
	p.queue = slices.Insert(p.queue, i, j)
}

func (p *Planner) dequeue(j *job) {
	if i, found := slices.BinarySearchFunc(p.queue, j, byWeight); found {
		p.queue = slices.Delete(p.queue, i, i+1)
		if i < p.sweep.next {
			p.sweep.next--
		}
	}
}

func (p *Planner) margin() Time { return min(p.Margin, p.Slack/2) }

// promise gives a booked job its promise, if it has none, and its deadline.
func (p *Planner) promise(now Time, j *job) {
	if !j.booked {
		return
	}
	if j.promise == 0 {
		j.promise = j.start
		if j.At == 0 && j.start > now {
			j.promise += p.Slack + (j.start-now)/100*Time(p.SlackPercent)
			// People are told whole seconds, so round in their favour.
			j.promise = max(j.start+Second-1, min(j.promise, j.lastStart())) / Second * Second
		}
	}
	j.deadline = max(j.start, j.promise-p.margin())
}
