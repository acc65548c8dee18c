package sshd

import (
	"errors"
	"io"
	"net"
	"strconv"
	"sync"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/kubectl-gpu/kubectl-gpu/sidecar/wire"
)

// tcpForward is the payload of direct-tcpip and forwarded-tcpip (RFC 4254, section 7.2).
type tcpForward struct {
	Host       string
	Port       uint32
	OriginHost string
	OriginPort uint32
}

// serveDirect serves ssh -L and -D.
func serveDirect(request ssh.NewChannel) {
	conn, err := dialFor(request)
	if err != nil {
		_ = request.Reject(ssh.ConnectionFailed, err.Error())
		return
	}
	channel, requests, err := request.Accept()
	if err != nil {
		conn.Close()
		return
	}
	join(channel, requests, conn)
}

func dialFor(request ssh.NewChannel) (net.Conn, error) {
	if request.ChannelType() == "direct-tcpip" {
		var target tcpForward
		if err := ssh.Unmarshal(request.ExtraData(), &target); err != nil {
			return nil, err
		}
		// The containers share one network, so the sidecar can dial for itself.
		return net.DialTimeout("tcp", net.JoinHostPort(target.Host, strconv.Itoa(int(target.Port))), 15*time.Second)
	}
	var target struct {
		Path string
		Rest []byte `ssh:"rest"`
	}
	if err := ssh.Unmarshal(request.ExtraData(), &target); err != nil {
		return nil, err
	}
	runner, files, err := wire.Call(wire.Request{Dial: target.Path})
	if err != nil {
		return nil, err
	}
	defer runner.Close()
	defer wire.CloseAll(files...)
	return net.FileConn(files[0])
}

// join copies both ways, passing on the end of each direction by itself.
func join(channel ssh.Channel, requests <-chan *ssh.Request, conn net.Conn) {
	defer channel.Close()
	defer conn.Close()
	var copies sync.WaitGroup
	received := make(chan struct{})
	copies.Go(func() {
		_, _ = copyStream(conn, inUse{channel})
		if half, ok := conn.(interface{ CloseWrite() error }); ok {
			_ = half.CloseWrite()
		}
		close(received)
	})
	copies.Go(func() {
		_, _ = copyStream(channel, conn)
		_ = channel.CloseWrite()
	})
	go func() {
		// The requests end when the channel closes, after which nothing can be sent.
		ssh.DiscardRequests(requests)
		<-received
		conn.Close()
	}()
	copies.Wait()
}

var buffers = sync.Pool{New: func() any { return new([128 << 10]byte) }}

// copyStream is io.Copy with a buffer that holds several SSH packets.
func copyStream(to io.Writer, from io.Reader) (int64, error) {
	buffer, _ := buffers.Get().(*[128 << 10]byte)
	defer buffers.Put(buffer)
	// The wrappers hide ReadFrom and WriteTo, which would use a small buffer instead.
	return io.CopyBuffer(struct{ io.Writer }{to}, struct{ io.Reader }{from}, buffer[:])
}

// forwards holds one connection's listeners for ssh -R.
type forwards struct {
	client    *ssh.ServerConn
	listeners map[string]io.Closer
}

func (f *forwards) serve(requests <-chan *ssh.Request) {
	for request := range requests {
		reply, err := f.handle(request)
		_ = request.Reply(err == nil, reply) // The loop ends if the client has gone.
	}
	for _, listener := range f.listeners {
		listener.Close()
	}
}

func (f *forwards) handle(request *ssh.Request) ([]byte, error) {
	switch request.Type {
	case "tcpip-forward":
		var bind struct {
			Host string
			Port uint32
		}
		if err := ssh.Unmarshal(request.Payload, &bind); err != nil {
			return nil, err
		}
		// Always loopback, so that the client's machine is not opened to the cluster.
		listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: int(bind.Port)})
		if err != nil {
			return nil, err
		}
		bind.Port = portOf(listener.Addr())
		f.listeners[string(ssh.Marshal(bind))] = listener
		go forwardConnections(f.client, listener, "forwarded-tcpip", func(origin net.Addr) []byte {
			return ssh.Marshal(tcpForward{bind.Host, bind.Port, "127.0.0.1", portOf(origin)})
		})
		return ssh.Marshal(struct{ Port uint32 }{bind.Port}), nil
	case "streamlocal-forward@openssh.com":
		var bind struct{ Path string }
		if err := ssh.Unmarshal(request.Payload, &bind); err != nil {
			return nil, err
		}
		listener, err := listenInWorkspace(bind.Path)
		if err != nil {
			return nil, err
		}
		f.listeners[string(request.Payload)] = listener
		go forwardConnections(f.client, listener, "forwarded-streamlocal@openssh.com", func(net.Addr) []byte {
			return ssh.Marshal(struct{ Path, Reserved string }{Path: bind.Path})
		})
		return nil, nil
	case "cancel-tcpip-forward", "cancel-streamlocal-forward@openssh.com":
		if listener := f.listeners[string(request.Payload)]; listener != nil {
			delete(f.listeners, string(request.Payload))
			return nil, listener.Close()
		}
	}
	return nil, errors.ErrUnsupported
}

func portOf(address net.Addr) uint32 {
	if tcp, ok := address.(*net.TCPAddr); ok {
		return uint32(tcp.Port)
	}
	return 0
}

// forwardConnections opens a channel to the client for each connection, until
// the listener closes.
func forwardConnections(client ssh.Conn, listener net.Listener, kind string, payload func(origin net.Addr) []byte) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		go func() {
			channel, requests, err := client.OpenChannel(kind, payload(conn.RemoteAddr()))
			if err != nil {
				conn.Close()
				return
			}
			join(channel, requests, conn)
		}()
	}
}

// workspaceListener is a unix socket in the workspace's files.
type workspaceListener struct {
	net.Listener
	runner *net.UnixConn
}

func listenInWorkspace(path string) (net.Listener, error) {
	runner, files, err := wire.Call(wire.Request{Listen: path})
	if err != nil {
		return nil, err
	}
	defer wire.CloseAll(files...)
	listener, err := net.FileListener(files[0])
	if err != nil {
		runner.Close()
		return nil, err
	}
	return workspaceListener{listener, runner}, nil
}

// Close also has the runner remove the socket.
func (l workspaceListener) Close() error { return errors.Join(l.Listener.Close(), l.runner.Close()) }
