package client

import (
	"bufio"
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
		began, err := c.copyLog(ctx, pod, &options, w)
		if began || !box.State.Final() {
			return began, err
		}
	}
	var tail []byte
	// The right to read the Secret comes with its first entry, and takes a moment to hold.
	isJustOver := c.Owns(box) && box.StartedAt != nil && (box.EndedAt == nil || c.Now().Sub(box.EndedAt.Time) < time.Minute)
	mayCome := func(err error) bool { return isJustOver && apierrors.IsForbidden(err) }
	err = retry.OnError(roleRetry, mayCome, func() (err error) {
		tail, err = c.savedTail(ctx, box, rank)
		return err
	})
	if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	_, err = w.Write(tail)
	return false, err
}

func (c *Client) savedTail(ctx context.Context, box *Box, rank int) ([]byte, error) {
	saved, err := c.Core.CoreV1().Secrets(c.Namespace).Get(ctx, reservation.LogsName(c.User), metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	for key, tail := range saved.Data {
		if strings.HasSuffix(key, fmt.Sprintf("_%s_%d", box.UID, rank)) {
			return tail, nil
		}
	}
	return nil, nil
}

// copyLog copies a pod's log, and reports whether there was one.
func (c *Client) copyLog(ctx context.Context, pod *corev1.Pod, options *corev1.PodLogOptions, w io.Writer) (began bool, err error) {
	stream, err := c.openLog(ctx, pod, options)
	if err != nil {
		return false, err
	}
	defer stream.Close()
	log := bufio.NewReader(stream)
	if !options.Follow {
		start, _ := log.Peek(len(reservation.LogGone)) // A shorter log is no complaint.
		if string(start) == reservation.LogGone {
			return false, fmt.Errorf("the log of pod %s has gone", pod.Name)
		}
	}
	_, err = io.Copy(w, log)
	return true, err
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
