//go:build bench

// Package bench measures kubectl gpu beside its peers, in one run. Nothing here
// fails for being slow.
package bench

import (
	"context"
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	. "github.com/kubectl-gpu/kubectl-gpu/e2e/harness"
	"github.com/kubectl-gpu/kubectl-gpu/e2e/sandbox"
)

// start brings up a sandbox for one benchmark, so that no other's load is measured.
func start(b *testing.B, cluster sandbox.Cluster) *World {
	b.Helper()
	if why := sandbox.WhyNoContainers(); why != "" && !cluster.Simulated {
		b.Skip("this needs real nodes, and " + why)
	}
	w := &World{Cluster: cluster}
	b.Cleanup(func() { Check(b, sandbox.Down(context.Background(), w.Dir)) })
	Check(b, w.Start(b.Context(), "bench"))
	return w
}

type samples []time.Duration

func (s samples) median() time.Duration { return slices.Sorted(slices.Values(s))[len(s)/2] }

func (s samples) String() string {
	round := func(d time.Duration) time.Duration {
		return d.Round(max(d/1000, time.Microsecond)).Round(100 * time.Microsecond)
	}
	return fmt.Sprintf("%v (%v to %v)", round(s.median()), round(slices.Min(s)), round(slices.Max(s)))
}

func timed(f func()) time.Duration {
	began := time.Now()
	f()
	return time.Since(began)
}

// compare runs two things in turn, after one run of each to warm up, and prints
// their medians and ranges. Each returns the part of its time that counts.
func compare(title string, runs int, ours, peer func() time.Duration) {
	var a, b samples
	for range runs + 1 {
		a, b = append(a, ours()), append(b, peer())
	}
	report(title, a[1:], b[1:])
}

func report(title string, ours, peer samples) {
	fmt.Fprintf(os.Stdout, "%-52s %-30v against %-30v ratio %.2f\n", title, ours, peer, ours.median().Seconds()/peer.median().Seconds())
}

// succeeds times a command that is made afresh for each run.
func succeeds(command func() *Command) func() time.Duration {
	return func() time.Duration {
		c := command()
		return timed(func() { c.Expect(0) })
	}
}
