package cmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/kubectl-gpu/kubectl-gpu/api/human"
	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/reservation"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
	"github.com/kubectl-gpu/kubectl-gpu/plugin/client"
)

// planPatience is far longer than a running scheduler takes to answer.
const planPatience = 5 * time.Second

func isPlanned(box *client.Box) bool {
	return box.State != v1alpha1.Queued || box.ExpectedStart != nil && box.StartBy != nil || box.Reason != ""
}

// awaitPlan waits until a reservation has started or has its place in the queue.
func (a *app) awaitPlan(ctx context.Context, c *client.Client, box *client.Box) (*client.Box, error) {
	waiting, cancel := context.WithTimeout(ctx, planPatience)
	defer cancel()
	box, err := c.Wait(waiting, box, func(p client.Progress) bool { return isPlanned(p.Box) })
	if err != nil && !errors.Is(err, context.DeadlineExceeded) {
		return nil, stillStands(box, err)
	}
	isQuickJob := box.Options.Job && box.StartedAt != nil
	if box.State.Final() && !isQuickJob {
		return nil, ended(c, box)
	}
	_, text := progressOf(client.Progress{Box: box}, c.Now(), planPatience)
	a.notef("%s", text)
	return box, nil
}

// awaitUp waits, with progress, until there is a box to connect to. With an error, it returns any that it has not cancelled.
func (a *app) awaitUp(ctx context.Context, c *client.Client, box *client.Box, timeout time.Duration) (*client.Box, error) {
	waiting, cancel := context.WithTimeout(ctx, cmp.Or(timeout, 1<<62))
	defer cancel()
	var mu sync.Mutex // guards latest and line
	latest, line, began := client.Progress{Box: box}, statusLine{w: a.ErrOut}, c.Now()
	draw := func(p *client.Progress) {
		mu.Lock()
		defer mu.Unlock()
		if latest = *cmp.Or(p, &latest); waiting.Err() == nil && !latest.State.Up() {
			if meaning, text := progressOf(latest, c.Now(), c.Now().Sub(began)); text != "" {
				line.show(meaning, text)
			}
		}
	}
	go func() {
		for ; waiting.Err() == nil; time.Sleep(time.Second) {
			draw(nil)
		}
	}()
	box, err := c.Wait(waiting, box, func(p client.Progress) bool {
		draw(&p)
		return p.State.Up()
	})
	cancel()
	mu.Lock()
	line.clear()
	mu.Unlock()
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		_, last := progressOf(latest, c.Now(), planPatience)
		if err := c.Cancel(ctx, box, "not up within --timeout"); err != nil {
			return nil, stillStands(box, err)
		}
		return nil, fmt.Errorf("%s was not up within %s, so it was cancelled. It was last seen as: %s", box.Name, human.Duration(timeout), last)
	case err != nil:
		return box, stillStands(box, err)
	case box.State.Final():
		return box, ended(c, box)
	}
	a.notef("%s is up: %s on %s, until %s.", box.Name, sizeOf(box), strings.Join(box.Nodes, ", "), human.Moment(box.ExpiresAt.Time, c.Now()))
	return box, nil
}

// progressOf describes a wait. Its meaning changes only when there is news.
func progressOf(p client.Progress, now time.Time, waited time.Duration) (meaning, text string) {
	switch {
	case p.State != v1alpha1.Queued:
		text = strings.TrimSuffix(fmt.Sprintf("%s is starting on %s: %s", p.Name, strings.Join(p.Nodes, ", "), cmp.Or(p.Reason, p.Activity)), ": ")
	case p.ExpectedStart != nil && p.StartBy != nil:
		text = fmt.Sprintf("%s is queued: expected at %s, promised by %s", p.Name, human.Moment(p.ExpectedStart.Time, now), human.Clock(p.StartBy.Time, now))
		if p.Reason != "" {
			text += "; " + p.Reason
		}
		if hint := moveHint(p.Box); hint != "" {
			text += ". " + hint
		}
		return fmt.Sprint(p.ExpectedStart.Truncate(time.Minute), p.Reason, p.SoonerZone), text
	case strings.HasPrefix(p.Reason, "its disk is"):
		text = fmt.Sprintf("%s is queued while %s", p.Name, p.Reason)
	case strings.HasPrefix(p.Reason, v1alpha1.Awaiting), strings.HasPrefix(p.Reason, v1alpha1.HeldBack):
		text = fmt.Sprintf("%s is queued: %s", p.Name, p.Reason)
	case p.Reason != "":
		text = fmt.Sprintf("%s is queued, and no start can be foreseen: %s", p.Name, p.Reason)
	case waited >= planPatience:
		text = p.Name + " is queued, but the scheduler has not answered; tell an admin if this lasts"
	}
	return text, text
}

func moveHint(box *client.Box) string {
	if box.SoonerZone == "" {
		return ""
	}
	return fmt.Sprintf("Zone %s could start it sooner; to go there, run: kubectl gpu disk move %s --zone %[1]s", box.SoonerZone, box.Disk)
}

// stillStands tells someone whose wait has broken off that they still have the reservation.
func stillStands(box *client.Box, cause error) error {
	why := "stopped waiting"
	if !errors.Is(cause, context.Canceled) {
		why = client.Explain(cause).Error()
	}
	return fmt.Errorf("%s; the reservation %s still stands.\nTo see it:    kubectl gpu show %[2]s\nTo cancel it: kubectl gpu cancel %[2]s", why, box.Name)
}

// ended explains a reservation that was over before it was up.
func ended(c *client.Client, box *client.Box) error {
	if text, taken := strings.CutPrefix(box.Reason, reservation.WindowTaken); taken {
		nearest := keys.ParseTime(text).In(c.Now().Location())
		return fmt.Errorf("%s%s; to book it, use --at %q", reservation.WindowTaken, human.Moment(nearest, c.Now()), nearest.Format(time.DateTime))
	}
	return c.NotUp(box)
}
