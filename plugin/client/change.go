package client

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"

	"github.com/kubectl-gpu/kubectl-gpu/api/human"
	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/reservation"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
)

var conflictRetry = wait.Backoff{Steps: 30, Duration: 5 * time.Millisecond, Factor: 1.15, Jitter: 1}

// edit patches a pod with what change makes of its latest version.
func (c *Client) edit(ctx context.Context, pod *corev1.Pod, change func(*corev1.Pod) (reservation.Patch, error)) (*corev1.Pod, error) {
	original, stale := pod, false
	err := retry.RetryOnConflict(conflictRetry, func() (err error) {
		if stale {
			if pod, err = c.Pods().Get(ctx, original.Name, metav1.GetOptions{}); err != nil {
				return err
			}
		}
		stale = true
		patch, err := change(pod)
		if err != nil || len(patch.Labels)+len(patch.Annotations) == 0 {
			return err
		}
		patch.ResourceVersion = pod.ResourceVersion
		pod, err = c.Pods().Patch(ctx, original.Name, types.MergePatchType, patch.For(original), metav1.PatchOptions{})
		return err
	})
	return pod, err
}

// editAll edits the first member, which speaks for the gang, and then the others.
func (c *Client) editAll(ctx context.Context, box *Box, change func(*corev1.Pod) (reservation.Patch, error)) error {
	var calls []func() error
	for _, pod := range box.Live.Members() {
		calls = append(calls, func() error {
			if _, err := c.edit(ctx, pod, change); !apierrors.IsNotFound(err) {
				return err
			}
			return nil
		})
	}
	if err := calls[0](); err != nil {
		return err
	}
	return Parallel(calls[1:]...)
}

// Cancel ends a reservation. The box gets its grace period. This needs none of
// our components to be running.
func (c *Client) Cancel(ctx context.Context, box *Box, reason string) error {
	if len(reason) > 1000 {
		return errors.New("the reason can have at most 1000 characters")
	}
	by := "by " + c.User
	if reason = strings.TrimSpace(reason); reason != "" {
		by += ": " + reason
	}
	return c.end(ctx, box, v1alpha1.Cancelled, by)
}

func (c *Client) end(ctx context.Context, box *Box, state v1alpha1.State, reason string) error {
	return c.editAll(ctx, box, func(pod *corev1.Pod) (reservation.Patch, error) {
		if _, ended := pod.Annotations[keys.EndReason]; ended || reservation.Stopped(pod) || pod.DeletionTimestamp != nil {
			return reservation.Patch{}, nil
		}
		return reservation.Annotate(keys.EndReason, reservation.EndReason(state, human.Plain(reason))), nil
	})
}

// answerPatience is far longer than a running scheduler takes.
const answerPatience = 10 * time.Second

// ExtendBy is Extend by a length of time.
func (c *Client) ExtendBy(ctx context.Context, box *Box, more time.Duration) (*Box, error) {
	return c.Extend(ctx, box, cmp.Or(box.ExpiresAt, &metav1.Time{}).Add(more))
}

// Extend asks for a later end, or for the latest possible if until is zero, and
// returns the box as extended.
func (c *Client) Extend(ctx context.Context, box *Box, until time.Time) (*Box, error) {
	if box.ExpiresAt == nil {
		return nil, fmt.Errorf("%s has not started, so it has no end to move; extend it once it has", c.Ref(box))
	}
	request := keys.ExtendMax
	if !until.IsZero() {
		request = keys.FormatTime(until.Truncate(time.Second))
	}
	ask := func(request *string) func(*corev1.Pod) (reservation.Patch, error) {
		return func(*corev1.Pod) (reservation.Patch, error) {
			return reservation.Patch{Annotations: map[string]*string{keys.Extend: request}}, nil
		}
	}
	if _, err := c.edit(ctx, box.Live.First(), ask(&request)); err != nil {
		return nil, err
	}
	waiting, cancel := context.WithTimeout(ctx, answerPatience)
	defer cancel()
	// The scheduler removes the request as it answers.
	answered, err := c.Wait(waiting, box, func(p Progress) bool {
		return p.Live.First().Annotations[keys.Extend] == "" && !slices.ContainsFunc(p.Live.Members(), func(pod *corev1.Pod) bool {
			return !reservation.Stopped(pod) && pod.Annotations[keys.ExpiresAt] != p.Live.First().Annotations[keys.ExpiresAt]
		})
	})
	if errors.Is(err, context.DeadlineExceeded) {
		_, err := c.edit(ctx, answered.Live.First(), ask(nil))
		return nil, cmp.Or(err, fmt.Errorf("the scheduler did not answer, so %s still ends at %s; tell an admin", c.Ref(box), human.Moment(box.ExpiresAt.Time, c.Now())))
	}
	if err != nil {
		return nil, err
	}
	if answered.State.Final() {
		return nil, c.NotUp(answered)
	}
	var answer keys.Extension
	if err := json.Unmarshal([]byte(answered.Live.First().Annotations[keys.ExtendAnswer]), &answer); err != nil {
		return nil, fmt.Errorf("reading the scheduler's answer: %w", err)
	}
	if answer.Granted {
		return answered, nil
	}
	name, more := c.Ref(box), answer.Longest.Sub(answered.ExpiresAt.Time)
	if more <= 0 {
		return nil, fmt.Errorf("%s cannot be extended past %s: %s", name, human.Moment(answered.ExpiresAt.Time, c.Now()), answer.Reason)
	}
	return nil, fmt.Errorf("%s can be extended by only %s, to %s: %s. To take that, run: kubectl gpu extend %[1]s --max",
		name, human.Duration(more), human.Clock(answer.Longest, c.Now()), answer.Reason)
}
