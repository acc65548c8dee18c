// Package remote reaches into a box over SSH, through the API server's port-forward.
package remote

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"golang.org/x/crypto/ssh"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/reservation"
	"github.com/kubectl-gpu/kubectl-gpu/plugin/client"
	"github.com/kubectl-gpu/kubectl-gpu/plugin/home"
)

const (
	// patience covers a Role that has just been made, and a sidecar that is restarting.
	patience    = 5 * time.Second
	dialTimeout = 30 * time.Second
)

// Tunnel is a connection to one box's SSH port. Each has its own port-forward,
// because one stalled stream blocks all the others that share one.
type Tunnel struct {
	// HostKey came through the API server, which vouches for the pod that it is from.
	HostKey ssh.PublicKey

	*forward
	key home.Key
}

// OpenTunnel connects to one rank of a box that is up.
func OpenTunnel(ctx context.Context, c *client.Client, box *client.Box, rank int) (*Tunnel, error) {
	if !c.MayEnter(box) {
		return nil, c.NotShared(box)
	}
	if ranks := len(box.Live.Pods); rank < 0 || rank >= ranks {
		return nil, fmt.Errorf("%s has no rank %d; its ranks are 0 to %d", c.Ref(box), rank, ranks-1)
	}
	pod := box.Live.Pods[rank]
	if pod == nil || reservation.Stopped(pod) {
		return nil, fmt.Errorf("rank %d of %s is lost (%s); reach another with --rank", rank, c.Ref(box), box.Reason)
	}
	key, err := c.Home.Key()
	if err != nil {
		return nil, err
	}
	if err := c.RegisterKey(ctx, box, pod, key.Public); err != nil {
		return nil, err
	}
	for deadline := time.Now().Add(patience); ; {
		t := &Tunnel{key: key}
		err := within(ctx, dialTimeout, func() error { return t.open(c, pod) })
		switch {
		case err == nil:
			return t, nil
		case errors.Is(err, errRefused), apierrors.IsUnauthorized(err), ctx.Err() != nil:
			return nil, err
		case time.Now().Before(deadline):
			time.Sleep(50 * time.Millisecond)
		case apierrors.IsForbidden(err):
			return nil, fmt.Errorf("you have not been given access to %s yet; an admin should check that the kubectl gpu controller is running", c.Ref(box))
		default:
			return nil, fmt.Errorf("cannot reach %s: %w", c.Ref(box), err)
		}
	}
}

// within gives up on a call that takes no context. The process ends soon after.
func within(ctx context.Context, limit time.Duration, call func() error) error {
	done := make(chan error, 1)
	go func() { done <- call() }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(limit):
		return fmt.Errorf("no answer in %s", limit)
	}
}

var errRefused = errors.New("not allowed")

func (t *Tunnel) open(c *client.Client, pod *corev1.Pod) (err error) {
	if t.forward, err = openForward(c, pod.Namespace, pod.Name, keys.SSHPort); err != nil {
		return err
	}
	defer func() {
		if err != nil {
			t.Close()
		}
	}()
	if _, err := fmt.Fprintf(t.stream, "%s%s\t%s\n", keys.Hello, t.key.Public, c.User); err != nil {
		return err
	}
	line, err := t.reader.ReadSlice('\n')
	if err != nil {
		t.Close()
		return errors.New(cmp.Or(<-t.fault, "its SSH server closed the connection"))
	}
	if reason, refused := strings.CutPrefix(string(line), keys.HelloRefused); refused {
		return fmt.Errorf("%w: %s", errRefused, strings.TrimSpace(reason))
	}
	t.HostKey, _, _, _, err = ssh.ParseAuthorizedKey(line[min(len(keys.HelloOK), len(line)):])
	return err
}

// WhyLost explains a connection that ended before it should have.
func WhyLost(ctx context.Context, c *client.Client, box *client.Box) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 3*time.Second)
	defer cancel()
	// The pod can take a moment to show what has happened to it.
	now, _ := c.Wait(ctx, box, func(p client.Progress) bool { return !c.MayEnter(p.Box) })
	switch {
	case now.State.Final():
		return c.NotUp(now)
	case !c.MayEnter(now):
		return c.NotShared(now)
	case now.Reason != "":
		return fmt.Errorf("the connection to %s was lost: %s", c.Ref(box), now.Reason)
	}
	return fmt.Errorf("the connection to %s was lost; to connect again, run: kubectl gpu connect %[1]s", c.Ref(box))
}
