// Package wire is the protocol in which the sidecar asks the runner to act in
// the workspace. Each connection carries one Request, then its Reply with any
// file descriptors, then for a process any Signals and its Exit.
package wire

import (
	"bytes"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
)

// Where the runner listens.
const (
	Network = "unixpacket"
	Socket  = keys.SharedDir + "/runner.sock"
)

// NoticesFile holds what has happened to the workspace, a line for each event.
const NoticesFile = keys.SharedDir + "/notices"

// UserDir is private to the user that shells run as, and lasts as long as the pod.
const UserDir = keys.SharedDir + "/user"

// Sizes that a packet must fit. The kernel's default buffer takes about 200 KiB.
const (
	maxRequest = 192 << 10
	maxOther   = 8 << 10
)

// Request has exactly one field set.
type Request struct {
	Spawn *Spawn
	// Dial and Listen name a unix socket in the workspace. The reply carries it.
	// A listening socket is removed when the connection closes.
	Dial, Listen string
	Release      bool
	// StopPrograms ends the user's programs as the end of the box would. The reply comes when they have gone.
	StopPrograms bool
}

// Spawn starts a process. The reply carries the terminal's master, or else pipes
// to standard input, output and error.
type Spawn struct {
	// Argv is run as it is. Without it Command goes to the user's shell, and
	// without either that is a login shell.
	Argv    []string
	Command *string
	// NoRC keeps the shell from reading any start-up file.
	NoRC     bool
	Env      []string
	Terminal *Terminal
}

// Terminal is the payload of SSH's pty-req, in its order (RFC 4254, section 6.2).
type Terminal struct {
	Term                         string
	Columns, Rows, Width, Height uint32
	Modes                        string
}

// Reply answers a Request.
type Reply struct {
	Error string
}

// Signal is for a spawned process and its group.
type Signal struct{ Number int }

// Exit says how a process ended. Death by signal N is 128+N, as in a shell.
type Exit struct{ Status int }

// Message is anything that can be sent. It is encoded with gob, which unlike
// JSON keeps bytes that are not UTF-8.
type Message interface {
	Request | Reply | Signal | Exit
}

// Send writes a message with copies of files.
func Send[M Message](conn *net.UnixConn, message M, files ...*os.File) error {
	var packet bytes.Buffer
	if err := gob.NewEncoder(&packet).Encode(message); err != nil {
		return err
	}
	if packet.Len() > maxRequest {
		return fmt.Errorf("the command and its environment are over %d KiB", maxRequest>>10)
	}
	var rights []byte
	if len(files) > 0 {
		fds := make([]int, len(files))
		for i, file := range files {
			fds[i] = int(file.Fd())
		}
		rights = unix.UnixRights(fds...)
	}
	_, _, err := conn.WriteMsgUnix(packet.Bytes(), rights, nil)
	return err
}

// Receive reads a message and its files, which do not block.
func Receive[M Message](conn *net.UnixConn) (message M, files []*os.File, err error) {
	size := maxOther
	if _, isRequest := any(message).(Request); isRequest {
		size = maxRequest
	}
	packet, control := make([]byte, size), make([]byte, unix.CmsgSpace(3*4))
	n, controlSize, _, _, err := conn.ReadMsgUnix(packet, control)
	if err != nil || n == 0 {
		return message, nil, errors.Join(err, io.EOF)
	}
	controls, err := unix.ParseSocketControlMessage(control[:controlSize])
	for i := range controls {
		fds, rightsErr := unix.ParseUnixRights(&controls[i])
		for _, fd := range fds {
			err = errors.Join(err, unix.SetNonblock(fd, true))
			files = append(files, os.NewFile(uintptr(fd), "workspace"))
		}
		err = errors.Join(err, rightsErr)
	}
	return message, files, errors.Join(err, gob.NewDecoder(bytes.NewReader(packet[:n])).Decode(&message))
}

// Call sends a request to the runner. It waits for one that is still starting.
func Call(request Request) (*net.UnixConn, []*os.File, error) {
	conn, err := dial()
	if err != nil {
		return nil, nil, errors.New("the workspace is not running; `kubectl gpu show` says why")
	}
	var reply Reply
	var files []*os.File
	if err = Send(conn, request); err == nil {
		reply, files, err = Receive[Reply](conn)
	}
	if err == nil && reply.Error != "" {
		err = errors.New(reply.Error)
	}
	if err != nil {
		conn.Close()
		return nil, nil, err
	}
	return conn, files, nil
}

func dial() (*net.UnixConn, error) {
	for deadline := time.Now().Add(30 * time.Second); ; time.Sleep(5 * time.Millisecond) {
		conn, err := net.DialUnix(Network, nil, &net.UnixAddr{Name: Socket})
		if err == nil || time.Now().After(deadline) {
			return conn, err
		}
	}
}

// CloseAll closes files.
func CloseAll(files ...*os.File) {
	for _, file := range files {
		file.Close()
	}
}
