package remote

import (
	"context"
	"io"
	"regexp"
	"time"

	"github.com/kubectl-gpu/kubectl-gpu/api/reservation"
	"github.com/kubectl-gpu/kubectl-gpu/plugin/client"
)

// Phase is one part of a start.
type Phase struct {
	Name         string `json:"name"`
	Milliseconds int64  `json:"milliseconds"`
	// Coarse phases rest on a time that Kubernetes keeps only to the second.
	Coarse bool `json:"coarse,omitempty"`
}

// The kubelet reports a pull's time only in an event's text.
var pullTime = regexp.MustCompile(`^Successfully pulled image "(.*)" in (\S+)`)

// Trace says where the time of a start went. It leaves out what is not known,
// such as admission when that was not measured.
func Trace(ctx context.Context, c *client.Client, box *client.Box, admission time.Duration) []Phase {
	var phases []Phase
	add := func(name string, took time.Duration, coarse bool) {
		if coarse {
			took = took.Round(time.Second)
		}
		phases = append(phases, Phase{name, max(took, 0).Milliseconds(), coarse})
	}
	history := box.History
	if !box.State.Final() {
		history = box.Live.History(nil)
	}
	reached := map[string]time.Time{}
	for _, milestone := range history.Milestones {
		reached[milestone.What] = milestone.At.Time
	}
	between := func(name, from, to string, less time.Duration, coarse bool) {
		if start, end := reached[from], reached[to]; !start.IsZero() && !end.IsZero() {
			if coarse {
				start, end = start.Truncate(time.Second), end.Truncate(time.Second)
			}
			add(name, end.Sub(start)-less, coarse)
		}
	}
	if admission > 0 {
		add("admission", admission, false)
	}
	between("queue", reservation.Created, reservation.Planned, 0, true)
	between("bind", reservation.Planned, reservation.Bound, 0, false)
	between("disk and network", reservation.Bound, reservation.Mounted, 0, true)
	var pull time.Duration
	if events, _ := c.Events(ctx, box); len(events) > 0 {
		for _, event := range events {
			if m := pullTime.FindStringSubmatch(event.Message); m != nil && m[1] == box.Image {
				took, _ := time.ParseDuration(m[2])
				pull = max(pull, took)
			}
		}
		add("image pull", pull, false)
	}
	between("containers", reservation.Mounted, reservation.Running, pull, true)
	if began := c.Now(); box.State.Up() {
		if conn, err := Dial(ctx, c, box, 0); err == nil {
			defer conn.Close()
			if conn.Helper(ctx, nil, io.Discard, "memory") == nil {
				add("first SSH", c.Now().Sub(began), false)
			}
		}
	}
	return phases
}
