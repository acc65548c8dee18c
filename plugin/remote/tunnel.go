// Package remote reaches into a box over SSH, through the API server's port-forward.
package remote

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"time"

	"golang.org/x/crypto/ssh"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/client-go/transport/spdy"
	"k8s.io/streaming/pkg/httpstream"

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

	key        home.Key
	connection httpstream.Connection
	stream     httpstream.Stream
	reader     *bufio.Reader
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
	if t.connection, err = dial(c, pod); err != nil {
		return err
	}
	defer func() {
		if err != nil {
			t.Close()
		}
	}()
	header := func(kind string) http.Header {
		h := http.Header{}
		h.Set(corev1.StreamType, kind)
		h.Set(corev1.PortHeader, strconv.Itoa(keys.SSHPort))
		h.Set(corev1.PortForwardRequestIDHeader, "0")
		return h
	}
	var faults httpstream.Stream
	err = client.Parallel(func() (err error) {
		faults, err = t.connection.CreateStream(header(corev1.StreamTypeError))
		return err
	}, func() (err error) {
		t.stream, err = t.connection.CreateStream(header(corev1.StreamTypeData))
		return err
	})
	if err != nil {
		return err
	}
	fault := make(chan string, 1)
	go func() {
		message, _ := io.ReadAll(faults)
		if fault <- string(message); len(message) > 0 {
			t.Close()
		}
	}()
	t.reader = bufio.NewReaderSize(t.stream, 64<<10)
	if _, err := fmt.Fprintf(t.stream, "%s%s\t%s\n", keys.Hello, t.key.Public, c.User); err != nil {
		return err
	}
	line, err := t.reader.ReadSlice('\n')
	if err != nil {
		t.Close()
		return errors.New(cmp.Or(<-fault, "its SSH server closed the connection"))
	}
	if reason, refused := strings.CutPrefix(string(line), keys.HelloRefused); refused {
		return fmt.Errorf("%w: %s", errRefused, strings.TrimSpace(reason))
	}
	t.HostKey, _, _, _, err = ssh.ParseAuthorizedKey(line[min(len(keys.HelloOK), len(line)):])
	return err
}

// dial tries SPDY first, which the API server passes through untouched, and then
// a WebSocket, which is slower but gets through every proxy.
func dial(c *client.Client, pod *corev1.Pod) (httpstream.Connection, error) {
	url := c.Core.CoreV1().RESTClient().Post().Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource("portforward").URL()
	transport, upgrader, err := spdy.RoundTripperFor(c.Config)
	if err != nil {
		return nil, err
	}
	websocket, err := portforward.NewSPDYOverWebsocketDialerForStreaming(url, c.Config)
	if err != nil {
		return nil, err
	}
	connection, _, err := portforward.NewFallbackDialerForStreaming(
		spdy.NewDialerForStreaming(upgrader, &http.Client{Transport: transport}, http.MethodPost, url), websocket,
		func(err error) bool { return !apierrors.IsForbidden(err) && !apierrors.IsUnauthorized(err) },
	).Dial(portforward.PortForwardProtocolV1Name)
	return connection, err
}

func (t *Tunnel) Read(p []byte) (int, error)  { return t.reader.Read(p) }
func (t *Tunnel) Write(p []byte) (int, error) { return t.stream.Write(p) }

// Close ends the port-forward.
func (t *Tunnel) Close() error { return t.connection.Close() }

// netConn gives a Tunnel the rest of net.Conn, which package ssh asks for and does not use.
type netConn struct{ *Tunnel }

func (netConn) LocalAddr() net.Addr              { return &net.TCPAddr{} }
func (netConn) RemoteAddr() net.Addr             { return &net.TCPAddr{} }
func (netConn) SetDeadline(time.Time) error      { return errors.ErrUnsupported }
func (netConn) SetReadDeadline(time.Time) error  { return errors.ErrUnsupported }
func (netConn) SetWriteDeadline(time.Time) error { return errors.ErrUnsupported }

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
