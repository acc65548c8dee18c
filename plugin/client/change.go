package client

import (
	"context"
	"errors"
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
		if err != nil {
			return err
		}
		c.introduce(pod, &patch)
		if len(patch.Labels)+len(patch.Annotations) == 0 {
			return nil
		}
		patch.ResourceVersion = pod.ResourceVersion
		pod, err = c.Pods().Patch(ctx, original.Name, types.MergePatchType, patch.For(original), metav1.PatchOptions{})
		return err
	})
	return pod, err
}

// introduce adds the user's login to a pod that shortens names and does not know it
// yet. Until it does, neither the guards nor the box's Role take them for its owner or guest.
func (c *Client) introduce(pod *corev1.Pod, patch *reservation.Patch) {
	names, key := reservation.NamesOf(pod), reservation.LoginKey(c.Login)
	if names.Prefix == "" || pod.Annotations[key] != "" {
		return
	}
	if user := names.Short(c.Login); user != pod.Annotations[keys.Owner] && !slices.Contains(keys.Lines(pod.Annotations[keys.Guests]), user) {
		return
	}
	if patch.Annotations == nil {
		patch.Annotations = map[string]*string{}
	}
	patch.Annotations[key] = &c.Login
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
