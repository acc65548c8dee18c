package remote

import (
	"bufio"
	"errors"
	"io"
	"net"
	"net/http"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/client-go/transport/spdy"
	"k8s.io/streaming/pkg/httpstream"

	"github.com/kubectl-gpu/kubectl-gpu/plugin/client"
)

// forward is one connection to a port on a pod's loopback.
type forward struct {
	connection httpstream.Connection
	stream     httpstream.Stream
	reader     *bufio.Reader
	// fault gives the kubelet's complaint, or "", once the connection has ended.
	fault chan string
}

func openForward(c *client.Client, namespace, pod string, port int) (f *forward, err error) {
	f = &forward{fault: make(chan string, 1)}
	if f.connection, err = dial(c, namespace, pod); err != nil {
		return nil, err
	}
	header := func(kind string) http.Header {
		h := http.Header{}
		h.Set(corev1.StreamType, kind)
		h.Set(corev1.PortHeader, strconv.Itoa(port))
		h.Set(corev1.PortForwardRequestIDHeader, "0")
		return h
	}
	var faults httpstream.Stream
	err = client.Parallel(func() (err error) {
		faults, err = f.connection.CreateStream(header(corev1.StreamTypeError))
		return err
	}, func() (err error) {
		f.stream, err = f.connection.CreateStream(header(corev1.StreamTypeData))
		return err
	})
	if err != nil {
		f.Close()
		return nil, err
	}
	go func() {
		message, _ := io.ReadAll(faults)
		if f.fault <- string(message); len(message) > 0 {
			f.Close()
		}
	}()
	f.reader = bufio.NewReaderSize(f.stream, 64<<10)
	return f, nil
}

// dial tries SPDY first, which the API server passes through untouched, and then
// a WebSocket, which is slower but gets through every proxy.
func dial(c *client.Client, namespace, pod string) (httpstream.Connection, error) {
	url := c.Core.CoreV1().RESTClient().Post().Namespace(namespace).Resource("pods").Name(pod).SubResource("portforward").URL()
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

func (f *forward) Read(p []byte) (int, error)  { return f.reader.Read(p) }
func (f *forward) Write(p []byte) (int, error) { return f.stream.Write(p) }

// Close ends the port-forward.
func (f *forward) Close() error { return f.connection.Close() }

// netConn gives a forward the rest of net.Conn, which ssh and http ask for and do not need.
type netConn struct{ *forward }

func (netConn) LocalAddr() net.Addr              { return &net.TCPAddr{} }
func (netConn) RemoteAddr() net.Addr             { return &net.TCPAddr{} }
func (netConn) SetDeadline(time.Time) error      { return errors.ErrUnsupported }
func (netConn) SetReadDeadline(time.Time) error  { return errors.ErrUnsupported }
func (netConn) SetWriteDeadline(time.Time) error { return errors.ErrUnsupported }
