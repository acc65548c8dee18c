package runner

import (
	"errors"
	"io"
	"log"
	"net"
	"os"
	"runtime"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/sidecar/wire"
)

func (r *runner) listen() error {
	_ = os.Remove(wire.Socket) // It is there only after a restart.
	listener, err := net.ListenUnix(wire.Network, &net.UnixAddr{Name: wire.Socket})
	if err != nil {
		return err
	}
	go func() {
		for {
			conn, err := listener.AcceptUnix()
			if err != nil {
				log.Printf("accepting: %v", err)
				time.Sleep(100 * time.Millisecond)
				continue
			}
			go r.serve(conn)
		}
	}()
	// The sidecar is another user. Whatever is asked is done as the shells' user.
	return os.Chmod(wire.Socket, 0o666)
}

func (r *runner) serve(conn *net.UnixConn) {
	defer conn.Close()
	request, files, err := wire.Receive[wire.Request](conn)
	if wire.CloseAll(files...); err != nil {
		return
	}
	switch {
	case request.Spawn != nil:
		err = r.serveSpawn(conn, request.Spawn)
	case request.Dial != "":
		err = r.serveSocket(conn, func() (socket, error) { return net.DialUnix("unix", nil, &net.UnixAddr{Name: request.Dial}) })
	case request.Listen != "":
		err = r.serveSocket(conn, func() (socket, error) {
			listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: request.Listen})
			if err == nil {
				_ = os.Chmod(request.Listen, 0o600) // An abstract socket has no file.
			}
			return listener, err
		})
	case request.Release:
		err = wire.Send(conn, wire.Reply{})
		r.end(keys.Exit{Cause: keys.Released})
	case request.StopPrograms:
		r.stopPrograms(r.info.Load().Terms.Grace.D())
		err = wire.Send(conn, wire.Reply{})
	default:
		err = errors.New("the request is empty")
	}
	if err != nil {
		_ = wire.Send(conn, wire.Reply{Error: err.Error()}) // The sidecar has gone.
	}
}

type socket interface {
	io.Closer
	File() (*os.File, error)
}

// serveSocket passes a socket to the sidecar, and closes its own copy when the
// sidecar hangs up.
func (r *runner) serveSocket(conn *net.UnixConn, open func() (socket, error)) error {
	var s socket
	err := r.account.asUser(func() (err error) {
		s, err = open()
		return err
	})
	if err != nil {
		return err
	}
	defer func() { _ = r.account.asUser(s.Close) }()
	file, err := s.File()
	if err != nil {
		return err
	}
	err = wire.Send(conn, wire.Reply{}, file)
	if file.Close(); err == nil {
		_, _ = io.Copy(io.Discard, conn)
	}
	return err
}

// asUser runs f with the file rights of the shells' user.
func (a *account) asUser(f func() error) error {
	done := make(chan error)
	go func() {
		// The thread is never unlocked, so it ends with this goroutine.
		runtime.LockOSThread()
		if err := errors.Join(unix.Setfsgid(a.gid), unix.Setfsuid(a.uid)); err != nil {
			done <- err
			return
		}
		done <- f()
	}()
	return <-done
}

func (r *runner) serveSpawn(conn *net.UnixConn, spawn *wire.Spawn) error {
	streams, err := r.openStreams(spawn)
	if err != nil {
		return err
	}
	r.children.reporting.Add(1)
	defer r.children.reporting.Done()
	pid, status := r.spawn(spawn, streams.child)
	wire.CloseAll(streams.child...)
	err = wire.Send(conn, wire.Reply{}, streams.parent...)
	if wire.CloseAll(streams.parent...); err != nil {
		return err
	}
	go func() {
		for {
			signal, _, err := wire.Receive[wire.Signal](conn)
			if err != nil {
				return
			}
			r.children.signal(pid, syscall.Signal(signal.Number))
		}
	}()
	return wire.Send(conn, wire.Exit{Status: <-status})
}
