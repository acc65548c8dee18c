package client

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/kubectl-gpu/kubectl-gpu/api/human"
	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/reservation"
)

// answerPatience is far longer than a running scheduler takes.
const answerPatience = 10 * time.Second

// ExtendBy is Extend by a length of time, from the end that the box has when its turn comes.
func (c *Client) ExtendBy(ctx context.Context, box *Box, more time.Duration) (*Box, error) {
	return c.extend(ctx, box, func(end time.Time) string { return keys.FormatTime(end.Add(more).Truncate(time.Second)) })
}

// Extend asks for a later end, or for the latest possible if until is zero, and
// returns the box as extended.
func (c *Client) Extend(ctx context.Context, box *Box, until time.Time) (*Box, error) {
	return c.extend(ctx, box, func(time.Time) string {
		if until.IsZero() {
			return keys.ExtendMax
		}
		return keys.FormatTime(until.Truncate(time.Second))
	})
}

// extend asks for what request makes of the box's end. A box takes one request at a
// time, and the scheduler removes it as it answers.
func (c *Client) extend(ctx context.Context, box *Box, request func(end time.Time) string) (*Box, error) {
	if box.ExpiresAt == nil {
		return nil, fmt.Errorf("%s has not started, so it has no end to move; extend it once it has", c.Ref(box))
	}
	waiting, cancel := context.WithTimeout(ctx, answerPatience)
	defer cancel()
	unanswered := fmt.Errorf("the scheduler did not answer, so this did not extend %s; tell an admin", c.Ref(box))
	asked, err := c.askInTurn(waiting, box.Live.First(), request)
	if errors.Is(err, context.DeadlineExceeded) {
		return nil, unanswered
	}
	if err != nil {
		return nil, err
	}
	answered, err := c.awaitAnswer(waiting, asked)
	if errors.Is(err, context.DeadlineExceeded) {
		return nil, cmp.Or(c.withdrawExtension(ctx, box, asked), unanswered)
	}
	if err != nil {
		return nil, err
	}
	extended := box.with(answered)
	if extended.State.Final() {
		return nil, c.NotUp(extended)
	}
	var answer keys.Extension
	if err := json.Unmarshal([]byte(answered.Annotations[keys.ExtendAnswer]), &answer); err != nil {
		return nil, fmt.Errorf("reading the scheduler's answer: %w", err)
	}
	if !answer.Granted {
		return nil, c.notExtended(extended, answer)
	}
	if len(box.Live.Pods) > 1 {
		// The extension stands however this wait ends. It only lets every rank know of it by the time that the user does.
		_, _ = c.Wait(waiting, extended, func(p Progress) bool {
			return !slices.ContainsFunc(p.Live.Members(), func(pod *corev1.Pod) bool {
				return !reservation.Stopped(pod) && keys.ParseTime(pod.Annotations[keys.ExpiresAt]).Before(extended.ExpiresAt.Time)
			})
		})
	}
	return extended, nil
}

// with returns the box as it is with a later version of one of its pods.
func (b *Box) with(pod *corev1.Pod) *Box {
	live, err := reservation.From(append(b.Live.Members(), pod))
	if err != nil {
		return b // A pod's terms never change, and they were read before.
	}
	return boxOf(live)
}

// askInTurn writes a request once no other is waiting, and returns the pod with it.
func (c *Client) askInTurn(ctx context.Context, pod *corev1.Pod, request func(end time.Time) string) (*corev1.Pod, error) {
	busy := errors.New("another request is waiting")
	for {
		latest, err := c.edit(ctx, pod, func(pod *corev1.Pod) (reservation.Patch, error) {
			if _, taken := pod.Annotations[keys.Extend]; taken {
				return reservation.Patch{}, busy
			}
			return reservation.Annotate(keys.Extend, request(keys.ParseTime(pod.Annotations[keys.ExpiresAt]))), nil
		})
		if !errors.Is(err, busy) {
			return latest, err
		}
		if pod, err = c.awaitAnswer(ctx, latest); err != nil {
			return nil, err
		}
	}
}

// awaitAnswer returns the first version of a pod, after the given one, that has no
// request. It sees every version, so a later request's answer is never taken for this one's.
func (c *Client) awaitAnswer(ctx context.Context, asked *corev1.Pod) (*corev1.Pod, error) {
	events, err := c.Pods().Watch(ctx, metav1.ListOptions{FieldSelector: "metadata.name=" + asked.Name, ResourceVersion: asked.ResourceVersion})
	if err != nil {
		return nil, cmp.Or(ctx.Err(), err)
	}
	defer events.Stop()
	for event := range events.ResultChan() {
		pod, isPod := event.Object.(*corev1.Pod)
		if !isPod {
			break
		}
		_, waits := pod.Annotations[keys.Extend]
		_, ended := pod.Annotations[keys.EndReason]
		if !waits {
			return pod, nil
		}
		if ended || event.Type == watch.Deleted {
			return nil, fmt.Errorf("%s ended before it could be extended", pod.Labels[keys.Reservation])
		}
	}
	return nil, cmp.Or(ctx.Err(), errors.New("the connection was lost before the answer came; `kubectl gpu show` says when the box ends"))
}

// withdrawExtension takes back a request that has had no answer.
func (c *Client) withdrawExtension(ctx context.Context, box *Box, asked *corev1.Pod) error {
	_, err := c.edit(ctx, asked, func(pod *corev1.Pod) (reservation.Patch, error) {
		if pod.Annotations[keys.Extend] != asked.Annotations[keys.Extend] {
			return reservation.Patch{}, fmt.Errorf("the scheduler answered late; `kubectl gpu show %s` says when it ends", c.Ref(box))
		}
		return reservation.Patch{Annotations: map[string]*string{keys.Extend: nil}}, nil
	})
	return err
}

func (c *Client) notExtended(box *Box, answer keys.Extension) error {
	name, more := c.Ref(box), answer.Longest.Sub(box.ExpiresAt.Time)
	if more <= 0 {
		return fmt.Errorf("%s cannot be extended past %s: %s", name, human.Moment(box.ExpiresAt.Time, c.Now()), answer.Reason)
	}
	return fmt.Errorf("%s can be extended by only %s, to %s: %s. To take that, run: kubectl gpu extend %[1]s --max",
		name, human.Duration(more), human.Clock(answer.Longest, c.Now()), answer.Reason)
}
