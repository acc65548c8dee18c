package planner

import (
	"fmt"
	"math/rand/v2"
	"testing"
)

// busyFleet has 5,000 full nodes and 5,000 waiting requests of mixed sizes.
type busyFleet struct {
	*Planner
	pool    *Pool
	random  *rand.Rand
	count   int
	running []string
}

func newBusyFleet() *busyFleet {
	f := &busyFleet{Planner: New(Options{Slack: Hour, SlackPercent: 25}), pool: NewPool("gpu"), random: rand.New(rand.NewPCG(1, 2))}
	for i := range 5000 {
		name := fmt.Sprintf("n%04d", i)
		f.SetNode(Second, Node{Name: name, Zone: fmt.Sprint(i % 3), Devices: map[string]int{"gpu": 8}})
		f.SetMember(f.pool, name, true)
	}
	for len(f.queue) < 5000 {
		f.arrive()
	}
	return f
}

func (f *busyFleet) arrive() string {
	f.count++
	gpus := []int{1, 1, 1, 2, 2, 4, 8, 8, 16, 32}[f.random.IntN(10)]
	r := Request{
		ID: fmt.Sprint(f.count), Pool: f.pool, Nodes: max(gpus/8, 1), Units: min(gpus, 8),
		Length: Hour + Time(f.random.Int64N(int64(23*Hour))),
	}
	f.Submit(Second, r, 0)
	f.advance()
	return r.ID
}

func (f *busyFleet) advance() {
	for _, b := range f.Advance(Second) {
		f.running = append(f.running, b.ID)
	}
}

func BenchmarkArrival(b *testing.B) {
	f := newBusyFleet()
	for b.Loop() {
		id := f.arrive()
		b.StopTimer()
		f.Release(id)
		f.advance()
		b.StartTimer()
	}
}

func BenchmarkRelease(b *testing.B) {
	f := newBusyFleet()
	for b.Loop() {
		i := f.random.IntN(len(f.running))
		f.Release(f.running[i])
		f.running[i] = f.running[len(f.running)-1]
		f.running = f.running[:len(f.running)-1]
		f.advance()
		b.StopTimer()
		for len(f.queue) < 5000 {
			f.arrive()
		}
		b.StartTimer()
	}
}
