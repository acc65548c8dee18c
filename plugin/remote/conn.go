package remote

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"time"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/plugin/client"
)

const (
	keepaliveInterval = 15 * time.Second
	keepaliveTimeout  = 45 * time.Second
	// interruptPatience is how long a command gets to stop after an interrupt.
	interruptPatience = 2 * time.Second
)

// Conn is an SSH connection to one rank.
type Conn struct {
	ssh    *ssh.Client
	client *client.Client
	box    *client.Box
}

// Dial logs in to one rank of a box that is up.
func Dial(ctx context.Context, c *client.Client, box *client.Box, rank int) (*Conn, error) {
	tunnel, err := OpenTunnel(ctx, c, box, rank)
	if err != nil {
		return nil, err
	}
	return logIn(ctx, c, box, tunnel)
}

func logIn(ctx context.Context, c *client.Client, box *client.Box, tunnel *Tunnel) (*Conn, error) {
	conn := &Conn{client: c, box: box}
	err := within(ctx, dialTimeout, func() error {
		raw, channels, requests, err := ssh.NewClientConn(netConn{tunnel.forward}, box.Name, &ssh.ClientConfig{
			User: "dev", Auth: []ssh.AuthMethod{ssh.PublicKeys(tunnel.key)}, HostKeyCallback: ssh.FixedHostKey(tunnel.HostKey),
		})
		if err == nil {
			conn.ssh = ssh.NewClient(raw, channels, requests)
		}
		return err
	})
	if err != nil {
		tunnel.Close()
		return nil, fmt.Errorf("logging in to %s: %w", c.Ref(box), err)
	}
	go conn.keepAlive()
	return conn, nil
}

// keepAlive holds an idle connection open, and closes a dead one so that nothing hangs on it.
func (c *Conn) keepAlive() {
	for {
		time.Sleep(keepaliveInterval)
		dead := time.AfterFunc(keepaliveTimeout, func() { c.Close() })
		_, _, err := c.ssh.SendRequest("keepalive@openssh.com", true, nil)
		if dead.Stop(); err != nil {
			return
		}
	}
}

// Close ends the connection.
func (c *Conn) Close() error { return c.ssh.Close() }

// Command is something to run in the box.
type Command struct {
	// Words is empty for a login shell. One word is a shell command line, and
	// several are a program and its arguments, which no shell sees.
	Words          []string
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	// Terminal, if set, gives the command one.
	Terminal     *Terminal
	NoRC         bool
	ForwardAgent bool
}

// Terminal describes the user's terminal.
type Terminal struct {
	Name string
	Size func() (columns, rows int)
}

// Run runs a command and returns its exit status. When ctx ends, the command is interrupted.
func (c *Conn) Run(ctx context.Context, command Command) (int, error) {
	channel, requests, err := c.ssh.OpenChannel("session", nil)
	if err != nil {
		return 0, WhyLost(ctx, c.client, c.box)
	}
	defer channel.Close()
	if command.ForwardAgent {
		if err := c.forwardAgent(); err != nil {
			return 0, err
		}
	}
	running, stop := context.WithCancel(context.Background())
	defer stop()
	start(running, channel, command)
	defer context.AfterFunc(ctx, func() {
		_, _ = channel.SendRequest("signal", false, ssh.Marshal(struct{ Name string }{"INT"})) // It has just ended.
		time.AfterFunc(interruptPatience, func() { c.Close() })
	})()

	go func() {
		if command.Stdin != nil {
			_, _ = io.CopyBuffer(channel, struct{ io.Reader }{command.Stdin}, make([]byte, 128<<10))
		}
		_ = channel.CloseWrite()
	}()
	var output sync.WaitGroup
	var outputErr error
	output.Go(func() {
		if _, outputErr = io.CopyBuffer(struct{ io.Writer }{command.Stdout}, channel, make([]byte, 128<<10)); outputErr != nil {
			channel.Close()
		}
	})
	output.Go(func() { _, _ = io.Copy(command.Stderr, channel.Stderr()) })
	status := -1
	for request := range requests {
		var exit struct{ Status uint32 }
		if request.Type == "exit-status" && ssh.Unmarshal(request.Payload, &exit) == nil {
			status = int(exit.Status)
		}
		_ = request.Reply(false, nil)
	}
	switch output.Wait(); {
	case outputErr != nil:
		return 0, outputErr
	case status >= 0:
		return status, nil
	case ctx.Err() != nil:
		return 0, ctx.Err()
	}
	return 0, WhyLost(ctx, c.client, c.box)
}

// start sends all of a session's requests without waiting for replies, which
// saves a round trip for each. A failure shows as a session with no exit status.
func start(ctx context.Context, channel ssh.Channel, command Command) {
	send := func(kind string, payload []byte) { _, _ = channel.SendRequest(kind, false, payload) }
	if terminal := command.Terminal; terminal != nil {
		type size struct{ Columns, Rows, Width, Height uint32 }
		measure := func() size {
			columns, rows := terminal.Size()
			return size{Columns: uint32(columns), Rows: uint32(rows)}
		}
		current := measure()
		utf8Mode := string([]byte{ssh.IUTF8, 0, 0, 0, 1, 0})
		send("pty-req", bytes.Join([][]byte{ssh.Marshal(struct{ Name string }{terminal.Name}), ssh.Marshal(current), ssh.Marshal(struct{ Modes string }{utf8Mode})}, nil))
		go func() {
			// Windows has no signal for this, so it is polled.
			for ; ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
				if now := measure(); now != current {
					current = now
					send("window-change", ssh.Marshal(now))
				}
			}
		}()
	}
	if command.ForwardAgent {
		send("auth-agent-req@openssh.com", nil)
	}
	if command.NoRC {
		send(keys.NoRCRequest, nil)
	}
	switch len(command.Words) {
	case 0:
		send("shell", nil)
	case 1:
		send("exec", ssh.Marshal(struct{ Line string }{command.Words[0]}))
	default:
		send(keys.ArgvRequest, []byte(strings.Join(command.Words, "\x00")))
	}
}

func (c *Conn) forwardAgent() error {
	socket := os.Getenv("SSH_AUTH_SOCK")
	if socket == "" {
		return errors.New("there is no SSH agent to forward: SSH_AUTH_SOCK is not set")
	}
	return agent.ForwardToRemote(c.ssh, socket)
}

// Helper runs one of the box's own tools. If that fails, its words are the error.
func (c *Conn) Helper(ctx context.Context, stdin io.Reader, stdout io.Writer, args ...string) error {
	var stderr strings.Builder
	status, err := c.Run(ctx, Command{Words: append([]string{keys.BoxBinary}, args...), Stdin: stdin, Stdout: stdout, Stderr: &stderr})
	if err == nil && status != 0 {
		err = fmt.Errorf("in %s: %s", c.client.Ref(c.box), strings.TrimSpace(stderr.String()))
	}
	return err
}

// Forward carries each connection to listener to a port on the box's loopback,
// until ctx or the connection ends.
func (c *Conn) Forward(ctx context.Context, listener net.Listener, port int) error {
	defer context.AfterFunc(ctx, func() { c.Close() })()
	go func() {
		_ = c.ssh.Wait() // However it ended, the loop below must too.
		listener.Close()
	}()
	for {
		local, err := listener.Accept()
		switch {
		case ctx.Err() != nil:
			return nil
		case err != nil:
			return WhyLost(ctx, c.client, c.box)
		}
		go func() {
			defer local.Close()
			remote, err := c.ssh.DialTCP("tcp", nil, &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: port})
			if err != nil {
				return
			}
			go func() {
				_, _ = io.Copy(remote, local)
				remote.Close()
			}()
			_, _ = io.Copy(local, remote)
		}()
	}
}
