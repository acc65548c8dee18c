package engine

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/reservation"
	"github.com/kubectl-gpu/kubectl-gpu/scheduler/gate"
	"github.com/kubectl-gpu/kubectl-gpu/scheduler/planner"
)

const (
	launchPoll = 250 * time.Millisecond
	// maxBinding is the most pods that are on their way to being bound.
	maxBinding = 96
	// refusalPatience is how long a stock filter may refuse a planned node
	// before the request is planned elsewhere.
	refusalPatience = 3 * time.Second
	// memberPatience is how long a gang's nodes wait for its members to be made.
	memberPatience = 10 * time.Second
	// gangPatience is how long a gang may take to get all members to the barrier.
	gangPatience = 20 * time.Second

	membersMissing = "its other members have not been created; an admin should check the controller"
)

// launch is a start that the planner has made, and that is not bound yet.
type launch struct {
	booking planner.Booking
	// since is when it was made and then, once opened is set, when its gate was opened.
	since         time.Time
	lined, opened bool
	// refusedSince and retried time the answer to a refusal.
	refusedSince, retried time.Time
}

func (e *Engine) launch(entry *entry, booking planner.Booking) {
	entry.launch, entry.startupEnd = &launch{booking: booking, since: e.now}, booking.End
	e.unpromised.Delete(entry)
	e.launching.Insert(entry)
	e.pending.Insert(entry)
	e.claim(entry.uid, booking)
}

// watchLaunch gives up a start that is not going to be bound.
func (e *Engine) watchLaunch(entry *entry) {
	l, waited := entry.launch, e.now.Sub(entry.launch.since)
	again := func() bool {
		closed := e.Gate.Close(entry.uid)
		if closed {
			e.withdraw(entry)
			e.stale.Insert(entry)
		}
		return closed
	}
	refusal, refused := e.Gate.Refused(entry.uid)
	if !refused {
		l.refusedSince = e.now
	}
	switch {
	case e.stale.Has(entry) || entry.failure != "":
	case e.checkDisk(entry) != nil, slices.ContainsFunc(l.booking.Nodes, func(name string) bool {
		n := e.nodes[name]
		return n == nil || n.object == nil || !e.admits(entry.pool, n)
	}):
		again()
	case len(entry.pods) < entry.request.Nodes:
		if waited > memberPatience && again() {
			entry.blocked = membersMissing
		}
	case refused && e.now.Sub(latest(l.refusedSince, l.since)) > refusalPatience:
		if again() {
			e.avoid(entry, refusal)
		}
	case entry.request.Nodes > 1 && l.opened && waited > gangPatience:
		e.fail(entry, "the gang could not be bound whole"+bindErrors(entry.live))
	case refused && e.now.Sub(l.retried) >= launchPoll:
		l.retried = e.now
		e.pending.Insert(entry)
	}
}

// avoid keeps an entry off a node until the node changes, or for a time that
// doubles with each refusal.
func (e *Engine) avoid(entry *entry, refusal gate.Refusal) {
	entry.avoid[refusal.Node] = refusal.Reason
	e.lastLoss[entry.live.Type] = fmt.Sprintf("node %s refused a box: %s", refusal.Node, refusal.Reason)
	entry.avoidFor = min(max(2*entry.avoidFor, time.Minute), 24*time.Hour)
	e.Clock.AfterFunc(entry.avoidFor, func() {
		e.post(func() {
			if delete(entry.avoid, refusal.Node); e.waiting.Has(entry) {
				e.stale.Insert(entry)
			}
		})
	})
}

func latest(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

func bindErrors(live *reservation.Live) string {
	for _, pod := range live.Members() {
		for _, c := range pod.Status.Conditions {
			if c.Type == corev1.PodScheduled && c.Message != "" {
				return fmt.Sprintf(": rank %d: %s", reservation.Rank(pod), c.Message)
			}
		}
	}
	return " within " + gangPatience.String()
}

// carryOut opens an entry's gate if its time has come, and writes to its pods
// what they do not say yet.
func (e *Engine) carryOut(ctx context.Context, entry *entry) {
	live := entry.live
	if live.State.Final() {
		return
	}
	switch {
	case entry.failure != "":
	case entry.launch != nil && len(entry.pods) < entry.request.Nodes:
	case entry.launch != nil && entry.launch.opened:
		e.open(entry, entry.launch.booking.Nodes)
	case entry.launch != nil && !entry.launch.lined:
		entry.launch.lined, e.unopened = true, append(e.unopened, entry)
	case live.StartedAt != nil && live.Unbound() && len(live.Nodes) == len(live.Pods):
		e.open(entry, live.Nodes) // An earlier leader died between binds.
	}
	for _, pod := range live.Members() {
		e.patch(ctx, entry, pod)
	}
}

// openNext opens the gates of the launches in line, as far as there is room. The
// API server turns a flood of Bindings away, which is slower.
func (e *Engine) openNext() {
	inFlight := 0
	// One that takes long is waiting for its volume, and costs the server nothing.
	e.opening = slices.DeleteFunc(e.opening, func(entry *entry) bool {
		return entry.launch == nil || !entry.launch.opened || e.now.Sub(entry.launch.since) > time.Second
	})
	for _, entry := range e.opening {
		inFlight += entry.request.Nodes
	}
	for ; len(e.unopened) > 0 && inFlight < maxBinding; e.unopened = e.unopened[1:] {
		entry := e.unopened[0]
		l := entry.launch
		if l == nil || !l.lined {
			continue
		}
		if l.lined = false; entry.failure == "" && !entry.live.State.Final() && len(entry.pods) == entry.request.Nodes {
			l.opened, l.since = true, e.now
			e.opening, inFlight = append(e.opening, entry), inFlight+entry.request.Nodes
			e.open(entry, l.booking.Nodes)
		}
	}
}

func (e *Engine) open(entry *entry, nodes []string) {
	live, promise, planned := entry.live, entry.promise, e.now
	disk := e.diskOf(entry)
	unbound := slices.DeleteFunc(live.Members(), func(pod *corev1.Pod) bool { return pod.Spec.NodeName != "" })
	e.Gate.Open(gate.Start{UID: entry.uid, Pods: unbound, Nodes: nodes, Annotations: func() map[string]string {
		started := e.Clock.Now()
		expires := started.Truncate(time.Second).Add(live.Terms.Duration.D())
		if !live.Terms.Until.IsZero() {
			expires = live.Terms.Until
		}
		if live.StartedAt != nil {
			started, expires = live.StartedAt.Time, live.ExpiresAt.Time
		}
		startBy := started
		if promise > 0 {
			startBy = timeOf(promise)
		}
		annotations := map[string]string{
			keys.PlannedAt: keys.FormatTime(planned),
			keys.StartBy:   keys.FormatTime(startBy), keys.StartedAt: keys.FormatTime(started), keys.ExpiresAt: keys.FormatTime(expires),
		}
		if disk != nil && disk.Status.Base != "" {
			annotations[keys.Warm] = "true"
		}
		if len(nodes) > 1 {
			annotations[keys.Nodes] = strings.Join(nodes, ",")
		}
		return annotations
	}})
}

func (e *Engine) patch(ctx context.Context, entry *entry, pod *corev1.Pod) {
	patch := reservation.Patch{Annotations: map[string]*string{}}
	if pod.Spec.NodeName != "" && !entry.expires.IsZero() && !entry.expires.Equal(keys.ParseTime(pod.Annotations[keys.ExpiresAt])) {
		patch.Annotations[keys.ExpiresAt] = new(keys.FormatTime(entry.expires))
	}
	if pod == entry.live.First() {
		if entry.promise > 0 && entry.live.StartBy == nil && entry.launch == nil {
			patch.Annotations[keys.StartBy] = new(keys.FormatTime(timeOf(entry.promise)))
		}
		if entry.lapsed && pod.Annotations[keys.PromiseLapsed] == "" {
			patch.Annotations[keys.PromiseLapsed] = new("true")
		}
		// These two answer one version of the pod, and must not land on another.
		if entry.answer != nil {
			patch.Annotations[keys.Extend], patch.Annotations[keys.ExtendAnswer] = nil, new(entry.answer.String())
			patch.ResourceVersion = pod.ResourceVersion
		}
		if entry.failure != "" {
			patch.Annotations[keys.EndReason], patch.ResourceVersion = new(entry.failure), pod.ResourceVersion
		}
	}
	if len(patch.Annotations) > 0 {
		e.send(ctx, entry, pod, patch.For(pod))
	}
}

// send patches a pod, unless this version of it has been sent the same.
func (e *Engine) send(ctx context.Context, entry *entry, pod *corev1.Pod, body []byte, subresource ...string) {
	sent := pod.ResourceVersion + string(body)
	if entry.patched[pod.UID] == sent {
		return
	}
	entry.patched[pod.UID] = sent
	e.async(func() error {
		_, err := e.Core.CoreV1().Pods(pod.Namespace).Patch(ctx, pod.Name, types.StrategicMergePatchType, body, metav1.PatchOptions{}, subresource...)
		if apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
			return nil // The informer is about to bring the news.
		}
		return err
	}, func(err error) {
		if err != nil && e.entries[entry.uid] == entry {
			delete(entry.patched, pod.UID)
			e.stale.Insert(entry)
		}
	})
}
