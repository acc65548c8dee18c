package sshd

import (
	"errors"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"
)

// busyChannel pauses after end-of-file, as a goroutine on a busy node does now and then.
type busyChannel struct{ ssh.Channel }

func (c busyChannel) CloseWrite() error {
	defer time.Sleep(200 * time.Millisecond)
	return c.Channel.CloseWrite()
}

// serveExits answers each command of one connection with a line and a status.
func serveExits(listener net.Listener, hostKey ssh.Signer, status int) {
	conn, err := listener.Accept()
	if err != nil {
		return
	}
	defer conn.Close()
	config := &ssh.ServerConfig{NoClientAuth: true}
	config.AddHostKey(hostKey)
	_, channels, connectionRequests, err := ssh.NewServerConn(conn, config)
	if err != nil {
		return
	}
	go ssh.DiscardRequests(connectionRequests)
	for opening := range channels {
		channel, requests, err := opening.Accept()
		if err != nil {
			return
		}
		for request := range requests {
			_ = request.Reply(true, nil) // The client reports what it missed.
			if request.Type == "exec" {
				_, _ = channel.Write([]byte("out\n"))
				finish(busyChannel{channel}, status, nil)
			}
		}
	}
}

func TestASharedConnectionGetsTheStatusFromABusyServer(t *testing.T) {
	hostKey, err := loadHostKey(filepath.Join(t.TempDir(), "host-key"))
	if err != nil {
		t.Fatal(err)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	go serveExits(listener, hostKey, 5)

	// The path of a socket must be short, and a test's own folder is not.
	socketDir, err := os.MkdirTemp("/tmp", "sshd")
	if err != nil {
		t.Fatal(err)
	}
	defer os.RemoveAll(socketDir)
	openSSH := func(args ...string) *exec.Cmd {
		options := []string{
			"-F/dev/null", "-oBatchMode=yes", "-oStrictHostKeyChecking=no", "-oUserKnownHostsFile=/dev/null",
			"-S", filepath.Join(socketDir, "socket"), "ssh://" + listener.Addr().String(),
		}
		return exec.CommandContext(t.Context(), "ssh", append(options, args...)...)
	}
	// With -f, this returns once the connection is ready to be shared.
	if err := openSSH("-MNf").Run(); err != nil {
		t.Fatalf("starting the shared connection: %v", err)
	}
	defer func() {
		if err := openSSH("-O", "exit").Run(); err != nil {
			t.Errorf("ending the shared connection: %v", err)
		}
	}()

	output, err := openSSH("anything").Output()
	var exit *exec.ExitError
	if !errors.As(err, &exit) || exit.ExitCode() != 5 || string(output) != "out\n" {
		t.Errorf("got %q and %v, want the line and status 5", output, err)
	}
}
