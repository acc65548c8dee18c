package sshd

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"golang.org/x/crypto/ssh"
	"golang.org/x/sys/unix"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/sidecar/wire"
)

// sshFailure is the exit status that SSH keeps for its own failures.
const sshFailure = 255

// session is one session channel. Only the goroutine that reads its requests
// touches its fields.
type session struct {
	client  *ssh.ServerConn
	channel ssh.Channel
	spawn   wire.Spawn
	started bool
	runner  *net.UnixConn
	files   []*os.File
	agent   io.Closer
}

func serveSession(client *ssh.ServerConn, request ssh.NewChannel) {
	channel, requests, err := request.Accept()
	if err != nil {
		return
	}
	s := &session{client: client, channel: channel}
	for request := range requests {
		started := s.started
		ok := s.handle(request.Type, request.Payload)
		_ = request.Reply(ok, nil) // The loop ends if the client has gone.
		if s.started && !started {
			s.start()
		}
	}
	// Closing a terminal hangs it up. Commands without one are left running, as
	// OpenSSH leaves them, so tmux and nohup survive a lost connection.
	wire.CloseAll(s.files...)
	if s.runner != nil {
		s.runner.Close()
	}
	if s.agent != nil {
		s.agent.Close()
	}
}

func (s *session) handle(kind string, payload []byte) bool {
	var one struct{ Value string }
	isOne := ssh.Unmarshal(payload, &one) == nil
	switch {
	case kind == "window-change":
		var size struct{ Columns, Rows, Width, Height uint32 }
		return ssh.Unmarshal(payload, &size) == nil && s.resize(size.Columns, size.Rows)
	case kind == "signal":
		number := unix.SignalNum("SIG" + one.Value)
		return s.runner != nil && number != 0 && wire.Send(s.runner, wire.Signal{Number: int(number)}) == nil
	case s.started:
		return false
	case kind == "env":
		var env struct{ Name, Value string }
		if ssh.Unmarshal(payload, &env) != nil || strings.ContainsAny(env.Name, "=\x00") {
			return false
		}
		s.spawn.Env = append(s.spawn.Env, env.Name+"="+env.Value)
	case kind == "pty-req":
		s.spawn.Terminal = &wire.Terminal{}
		return ssh.Unmarshal(payload, s.spawn.Terminal) == nil
	case kind == "auth-agent-req@openssh.com":
		return s.agent != nil || s.forwardAgent()
	case kind == keys.NoRCRequest:
		s.spawn.NoRC = true
	case kind == "shell":
		s.started = true
	case kind == "exec" && isOne:
		s.spawn.Command, s.started = &one.Value, true
	case kind == keys.ArgvRequest:
		s.spawn.Argv, s.started = strings.Split(string(payload), "\x00"), true
	case kind == "subsystem" && one.Value == "sftp":
		s.spawn.Argv, s.spawn.Terminal, s.started = []string{keys.BoxBinary, "sftp"}, nil, true
	default:
		return false
	}
	return true
}

func (s *session) forwardAgent() bool {
	path := filepath.Join(wire.UserDir, "agent-"+rand.Text())
	listener, err := listenInWorkspace(path)
	if err != nil {
		return false
	}
	s.agent, s.spawn.Env = listener, append(s.spawn.Env, "SSH_AUTH_SOCK="+path)
	go forwardConnections(s.client, listener, "auth-agent@openssh.com", func(net.Addr) []byte { return nil })
	return true
}

func (s *session) resize(columns, rows uint32) bool {
	if s.spawn.Terminal == nil {
		return false
	}
	s.spawn.Terminal.Columns, s.spawn.Terminal.Rows = columns, rows
	if len(s.files) == 1 {
		control(s.files[0], func(fd int) {
			_ = unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Col: uint16(columns), Row: uint16(rows)}) // The terminal has closed.
		})
	}
	return true
}

// control runs f on a file's descriptor, unless the file is closed.
func control(file *os.File, f func(fd int)) {
	if raw, err := file.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { f(int(fd)) })
	}
}

func (s *session) start() {
	remoteHost, remotePort, _ := net.SplitHostPort(s.client.RemoteAddr().String())
	localHost, localPort, _ := net.SplitHostPort(s.client.LocalAddr().String())
	s.spawn.Env = append(s.spawn.Env,
		"SSH_CLIENT="+strings.Join([]string{remoteHost, remotePort, localPort}, " "),
		"SSH_CONNECTION="+strings.Join([]string{remoteHost, remotePort, localHost, localPort}, " "))
	var err error
	if s.runner, s.files, err = wire.Call(wire.Request{Spawn: &s.spawn}); err != nil {
		go finish(s.channel, sshFailure, err)
		return
	}
	go carry(s.channel, s.runner, s.files)
}

// carry moves a process's input and output, and reports its end.
func carry(channel ssh.Channel, runner *net.UnixConn, files []*os.File) {
	onTerminal := len(files) == 1
	go func() {
		// After a failed write the rest is dropped, so that the client is not stalled.
		if _, err := copyStream(files[0], inUse{channel}); err != nil {
			_, _ = io.Copy(io.Discard, channel)
		}
		if !onTerminal {
			files[0].Close()
		}
	}()
	var output sync.WaitGroup
	if onTerminal {
		output.Go(func() { copyTerminal(channel, files[0]) })
	} else {
		output.Go(func() { _, _ = copyStream(channel, inUse{files[1]}) })
		output.Go(func() { _, _ = copyStream(channel.Stderr(), inUse{files[2]}) })
	}
	exit, _, err := wire.Receive[wire.Exit](runner)
	if err != nil {
		exit.Status, err = sshFailure, errors.New("the workspace stopped")
	}
	if onTerminal {
		// A background job can hold the terminal open for ever.
		_ = files[0].SetReadDeadline(time.Now())
	}
	output.Wait()
	finish(channel, exit.Status, err)
}

// copyTerminal copies until the terminal closes. When its deadline cuts that
// short, it still sends what was written before.
func copyTerminal(to io.Writer, master *os.File) {
	if _, err := copyStream(to, master); !errors.Is(err, os.ErrDeadlineExceeded) {
		return
	}
	var rest []byte
	control(master, func(fd int) {
		buffer := make([]byte, 32<<10)
		for len(rest) < 1<<20 {
			n, _ := unix.Read(fd, buffer)
			if n <= 0 {
				return
			}
			rest = append(rest, buffer[:n]...)
		}
	})
	_, _ = to.Write(rest)
}

// finish sends the status before end-of-file: on a shared connection OpenSSH
// closes the channel at end-of-file, and nothing can be sent after that.
// A failure here means that the client has gone.
func finish(channel ssh.Channel, status int, err error) {
	if err != nil {
		fmt.Fprintf(channel.Stderr(), "kubectl gpu: %v\r\n", err)
	}
	_, _ = channel.SendRequest("exit-status", false, ssh.Marshal(struct{ Status uint32 }{uint32(status)}))
	_ = channel.CloseWrite()
	channel.Close()
}
