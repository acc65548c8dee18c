package client

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/kubectl-gpu/kubectl-gpu/api/clientset"
	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/reservation"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
)

// follow sends the matching objects on the returned channel, at first and after
// each change. A slow reader gets only the latest. It outlasts outages, and calls
// fail for an error that waiting cannot cure.
func follow[T any, P interface {
	*T
	metav1.Object
}, L runtime.Object](ctx context.Context, fail context.CancelCauseFunc, client clientset.ListWatcher[L], options metav1.ListOptions) <-chan []T {
	latest := make(chan []T, 1)
	objects := map[types.UID]T{}
	keep := func(object runtime.Object, exists bool) {
		if typed, ok := object.(P); ok && exists {
			objects[typed.GetUID()] = *typed
		} else if ok {
			delete(objects, typed.GetUID())
		}
	}
	send := func() {
		select {
		case <-latest:
		default:
		}
		latest <- slices.Collect(maps.Values(objects))
	}
	once := func() error {
		list, err := client.List(ctx, options)
		if err != nil {
			return err
		}
		clear(objects)
		_ = meta.EachListItem(list, func(object runtime.Object) error { keep(object, true); return nil }) // It is a list.
		send()
		from := options
		from.ResourceVersion, _ = meta.NewAccessor().ResourceVersion(list)
		events, err := client.Watch(ctx, from)
		if err != nil {
			return err
		}
		defer events.Stop()
		for event := range events.ResultChan() {
			keep(event.Object, event.Type != watch.Deleted)
			send()
		}
		return nil
	}
	go func() {
		for ctx.Err() == nil {
			if err := once(); apierrors.IsUnauthorized(err) || apierrors.IsForbidden(err) || apierrors.IsNotFound(err) {
				fail(err)
			}
			select {
			case <-ctx.Done():
			case <-time.After(time.Second):
			}
		}
	}()
	return latest
}

// Progress is a reservation at one moment of a wait.
type Progress struct {
	*Box
	// Activity is the latest that the kubelet has said while the box starts.
	Activity string
}

// eventsAfter spares a quick start the cost of a watch on events.
const eventsAfter = time.Second

// Wait calls done at each change of a reservation until it returns true, or the
// reservation ends. It returns the last that it saw, even with an error.
func (c *Client) Wait(ctx context.Context, box *Box, done func(Progress) bool) (*Box, error) {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	podChanges := follow[corev1.Pod](ctx, fail, c.Pods(), metav1.ListOptions{LabelSelector: keys.ID + "=" + box.ID})
	var planChanges <-chan []v1alpha1.GPUPlan
	var eventChanges <-chan []corev1.Event
	if box.StartedAt == nil {
		planChanges = follow[v1alpha1.GPUPlan](ctx, fail, c.Custom.Plans, metav1.ListOptions{FieldSelector: "metadata.name=" + box.Type})
	}
	var plans []v1alpha1.GPUPlan
	var slowStart <-chan time.Time
	progress := Progress{Box: box}
	for {
		select {
		case pods := <-podChanges:
			boxes := merge(pods, nil)
			i := slices.IndexFunc(boxes, func(b *Box) bool { return b.UID == box.UID })
			if i < 0 {
				return c.ending(ctx, progress.Box), nil
			}
			progress.Box = boxes[i]
		case plans = <-planChanges:
			progress.Box = boxOf(progress.Live)
		case <-slowStart:
			eventChanges = follow[corev1.Event](ctx, fail, c.Core.CoreV1().Events(c.Namespace), metav1.ListOptions{FieldSelector: "involvedObject.uid=" + string(box.UID)})
		case events := <-eventChanges:
			progress.Activity = latestActivity(events)
		case <-ctx.Done():
			return progress.Box, context.Cause(ctx)
		}
		if progress.State != v1alpha1.Queued && slowStart == nil {
			slowStart = time.After(eventsAfter)
		}
		c.applyPlans([]*Box{progress.Box}, plans)
		if progress.State.Final() || done(progress) {
			return progress.Box, nil
		}
	}
}

// earlyMounts is how often the kubelet tries a mount in its first few seconds.
const earlyMounts = 4

func latestActivity(events []corev1.Event) string {
	events = slices.DeleteFunc(events, func(e corev1.Event) bool {
		// A box's own Secrets are made just after its pod, and the kubelet can look first.
		isEarly := e.Reason == "FailedMount" && e.Count <= earlyMounts && strings.Contains(e.Message, "secret ")
		return isEarly || e.Type != corev1.EventTypeWarning && e.Reason != "Pulling"
	})
	if len(events) == 0 {
		return ""
	}
	return slices.MaxFunc(events, func(a, b corev1.Event) int { return reservation.EventTime(a).Compare(reservation.EventTime(b)) }).Message
}

// ending returns what became of a reservation whose pods have gone.
func (c *Client) ending(ctx context.Context, last *Box) *Box {
	ended := &Box{Reservation: last.Reservation, Options: last.Options}
	if record, err := c.Custom.Records(c.Namespace).Get(ctx, string(last.UID), metav1.GetOptions{}); err == nil && record.Reservation.State.Final() {
		ended.Reservation = record.Reservation
	} else {
		ended.State, ended.Reason = v1alpha1.Cancelled, "its pod was deleted"
	}
	return ended
}

// WaitUntilUp waits for a box that is starting. It fails for one that is queued or over.
func (c *Client) WaitUntilUp(ctx context.Context, box *Box) (*Box, error) {
	var err error
	if box.State == v1alpha1.Starting {
		box, err = c.Wait(ctx, box, func(p Progress) bool { return p.State != v1alpha1.Starting || p.Reason != "" })
	}
	if err == nil && !box.State.Up() {
		err = c.NotUp(box)
	}
	return box, err
}

// WatchList calls show with the list at first and after each change, until ctx ends.
func (c *Client) WatchList(ctx context.Context, query Query, show func([]*Box) error) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	podSelector, recordSelector := c.selectors(query)
	podChanges := follow[corev1.Pod](ctx, fail, c.Pods(), metav1.ListOptions{LabelSelector: podSelector})
	recordChanges := follow[v1alpha1.ReservationRecord](ctx, fail, c.Custom.Records(c.Namespace), metav1.ListOptions{LabelSelector: recordSelector})
	planChanges := follow[v1alpha1.GPUPlan](ctx, fail, c.Custom.Plans, metav1.ListOptions{})
	var pods []corev1.Pod
	var records []v1alpha1.ReservationRecord
	var plans []v1alpha1.GPUPlan
	var hasPods, hasRecords, hasPlans bool
	for {
		select {
		case pods, hasPods = <-podChanges:
		case records, hasRecords = <-recordChanges:
		case plans, hasPlans = <-planChanges:
		case <-ctx.Done():
			return unlessCancelled(ctx)
		}
		if !hasPods || !hasRecords || !hasPlans {
			continue
		}
		boxes := c.shown(query, merge(pods, records))
		c.applyPlans(boxes, plans)
		if err := show(boxes); err != nil {
			return err
		}
	}
}

// WatchFleet calls show at first and after each change of a type or plan, until ctx ends.
func (c *Client) WatchFleet(ctx context.Context, show func(*Fleet) error) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	changes := follow[v1alpha1.GPUType](ctx, fail, c.Custom.Types, metav1.ListOptions{})
	plans := follow[v1alpha1.GPUPlan](ctx, fail, c.Custom.Plans, metav1.ListOptions{})
	for {
		select {
		case <-changes:
		case <-plans:
		case <-time.After(clientset.StaleAfter): // A scheduler that has stopped sends no event.
		case <-ctx.Done():
			return unlessCancelled(ctx)
		}
		fleet, err := c.Fleet(ctx)
		if err != nil {
			continue // The watch reports what waiting cannot cure.
		}
		if err := show(fleet); err != nil {
			return err
		}
	}
}

func unlessCancelled(ctx context.Context) error {
	if cause := context.Cause(ctx); !errors.Is(cause, context.Canceled) {
		return cause
	}
	return nil
}
