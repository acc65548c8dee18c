package client

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"

	"github.com/kubectl-gpu/kubectl-gpu/api/reservation"
)

// Log writes one rank's container log or, once that is gone, the end of it that
// the controller saved. It reports whether the log came from a pod.
func (c *Client) Log(ctx context.Context, box *Box, rank int, options corev1.PodLogOptions, w io.Writer) (live bool, err error) {
	switch {
	case c.MayEnter(box):
	case box.State.Final():
		return false, fmt.Errorf("%s has ended, and only its owner can read its log", c.Ref(box))
	default:
		return false, c.NotShared(box)
	}
	if box.Live != nil && rank < len(box.Live.Pods) && box.Live.Pods[rank] != nil && reservation.HasRun(box.Live.Pods[rank]) {
		pod := box.Live.Pods[rank]
		options.Container = pod.Spec.Containers[0].Name
		stream, err := c.openLog(ctx, pod, &options)
		if err == nil {
			defer stream.Close()
			_, err = io.Copy(w, stream)
			return true, err
		}
		if !box.State.Final() {
			return false, err
		}
	}
	saved, err := c.Core.CoreV1().Secrets(c.Namespace).Get(ctx, reservation.LogsName(c.User), metav1.GetOptions{})
	// The right to read the Secret comes with its first entry.
	if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	for key, tail := range saved.Data {
		if strings.HasSuffix(key, fmt.Sprintf("_%s_%d", box.UID, rank)) {
			_, err = w.Write(tail)
		}
	}
	return false, err
}

// roleRetry is far longer than the controller takes to add a login to a box's Role.
var roleRetry = wait.Backoff{Steps: 20, Duration: 100 * time.Millisecond}

// openLog opens a pod's log, for a login that the pod may not know yet.
func (c *Client) openLog(ctx context.Context, pod *corev1.Pod, options *corev1.PodLogOptions) (stream io.ReadCloser, err error) {
	if _, err := c.edit(ctx, pod, func(*corev1.Pod) (reservation.Patch, error) { return reservation.Patch{}, nil }); err != nil {
		return nil, err
	}
	err = retry.OnError(roleRetry, apierrors.IsForbidden, func() (err error) {
		stream, err = c.Pods().GetLogs(pod.Name, options).Stream(ctx)
		return err
	})
	return stream, err
}

// Events returns those of a reservation's pods, while Kubernetes keeps them.
func (c *Client) Events(ctx context.Context, box *Box) ([]corev1.Event, error) {
	if box.Live == nil {
		return nil, nil
	}
	members := box.Live.Members()
	found := make([][]corev1.Event, len(members))
	calls := make([]func() error, len(members))
	for i, pod := range members {
		calls[i] = func() error {
			list, err := c.Core.CoreV1().Events(c.Namespace).List(ctx, metav1.ListOptions{FieldSelector: "involvedObject.uid=" + string(pod.UID)})
			if err == nil {
				found[i] = list.Items
			}
			return err
		}
	}
	err := Parallel(calls...)
	return slices.Concat(found...), err
}
