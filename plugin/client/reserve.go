package client

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/reservation"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
)

// Admit returns the pod as the cluster would make it, and creates nothing.
func (c *Client) Admit(ctx context.Context, pod *corev1.Pod) (*corev1.Pod, error) {
	return c.create(ctx, pod, []string{metav1.DryRunAll})
}

func (c *Client) create(ctx context.Context, pod *corev1.Pod, dryRun []string) (*corev1.Pod, error) {
	created, err := c.Pods().Create(ctx, pod, metav1.CreateOptions{DryRun: dryRun})
	if err == nil && reservation.IsBox(created) {
		return created, nil
	}
	if err == nil && dryRun == nil {
		// No webhook saw it, so it is a plain pod that would never end.
		if err := c.Pods().Delete(ctx, created.Name, metav1.DeleteOptions{}); err != nil {
			return nil, fmt.Errorf("pod %s is not a box, and could not be deleted: %w", created.Name, err)
		}
	}
	if err != nil && refusal.MatchString(err.Error()) {
		c.ForgetIdentity() // The refusal may be for a user name that policy has since changed.
		return nil, err
	}
	if _, missing := c.Policy(ctx); errors.Is(Explain(missing), ErrNotInstalled) || errors.Is(Explain(missing), errShutOut) {
		return nil, missing
	}
	if ns, unread := c.Core.CoreV1().Namespaces().Get(ctx, c.Namespace, metav1.GetOptions{}); err == nil || unread == nil && ns.Labels[keys.Enabled] != "true" {
		return nil, fmt.Errorf("namespace %s does not take reservations; leave out -n, or ask an admin to enable it", c.Namespace)
	}
	return nil, err
}

// Reserve makes the reservation, and returns without waiting for it.
func (c *Client) Reserve(ctx context.Context, r Request) (*Box, error) {
	pod, err := c.Pod(r)
	if err != nil {
		return nil, err
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	// From here an interrupt must not leave the user unsure of what was made.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
	defer cancel()
	if pod, err = c.create(ctx, pod, nil); err != nil {
		return nil, err
	}
	live, err := reservation.From([]*corev1.Pod{pod})
	if err != nil {
		return nil, err
	}
	box := boxOf(live)
	if !c.Owns(box) {
		// Policy has changed the user's name since it was cached.
		c.User = box.Owner
		c.ForgetIdentity()
	}
	// Secrets come second because the webhook gives each to the pod that names it. The kubelet waits for them.
	for _, secret := range c.Secrets(r, pod) {
		if _, err := c.Core.CoreV1().Secrets(c.Namespace).Create(ctx, secret, metav1.CreateOptions{}); err != nil {
			return nil, errors.Join(fmt.Errorf("storing its environment or files: %w", err), c.end(ctx, box, v1alpha1.Failed, "its environment or files could not be stored"))
		}
	}
	return box, nil
}
