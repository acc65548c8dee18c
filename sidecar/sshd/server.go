// Package sshd is the box's SSH server. It authenticates and carries bytes; the
// runner starts every process, so that they have the workspace's files and GPUs.
package sshd

import (
	"bufio"
	"crypto/ed25519"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/sidecar/podinfo"
)

const (
	handshakeTimeout  = 30 * time.Second
	keepaliveInterval = 30 * time.Second
	// keepaliveTimeout is how long a client may be silent before it is taken for gone.
	keepaliveTimeout = 3 * time.Minute
	// lastWords lets the ends of sessions reach their clients before the sidecar goes.
	lastWords = 100 * time.Millisecond
)

// Serve listens until the kubelet stops the sidecar.
func Serve() error {
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGTERM)
	info, changes, err := podinfo.Watch(keys.PodInfoDir)
	if err != nil {
		return err
	}
	hostKey, err := loadHostKey(filepath.Join(keys.PrivateDir, "host-key"))
	if err != nil {
		return err
	}
	go logUse()
	access := newAccess(info.Keys)
	if err := listen("127.0.0.1", keys.SSHPort, &server{hostKey: hostKey, access: access}); err != nil {
		return err
	}
	if info.Terms.Members > 1 {
		if err := serveGang(); err != nil {
			return err
		}
	}
	for {
		select {
		case info := <-changes:
			access.update(info.Keys)
		case <-stop:
			time.Sleep(lastWords)
			return nil
		}
	}
}

// serveGang lets members in with the gang's key, which is their host key too.
func serveGang() error {
	key, _, err := podinfo.GangKey()
	if err != nil {
		return err
	}
	return listen("", keys.GangSSHPort, &server{hostKey: key, access: newAccess(map[string][]string{"gang": {formatKey(key.PublicKey())}})})
}

// loadHostKey makes a key on first use, and keeps it across restarts.
func loadHostKey(path string) (ssh.Signer, error) {
	seed, _ := os.ReadFile(path)
	if len(seed) != ed25519.SeedSize {
		seed = make([]byte, ed25519.SeedSize)
		_, _ = rand.Read(seed) // It never fails.
		if err := os.WriteFile(path, seed, 0o600); err != nil {
			return nil, err
		}
	}
	return ssh.NewSignerFromKey(ed25519.NewKeyFromSeed(seed))
}

func formatKey(key ssh.PublicKey) string {
	return strings.TrimSpace(string(ssh.MarshalAuthorizedKey(key)))
}

// server serves one listener.
type server struct {
	hostKey ssh.Signer
	access  *access
}

func listen(host string, port int, s *server) error {
	listener, err := net.Listen("tcp", net.JoinHostPort(host, strconv.Itoa(port)))
	if err != nil {
		return err
	}
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				log.Printf("accepting: %v", err)
				time.Sleep(100 * time.Millisecond)
				continue
			}
			go func() {
				defer conn.Close()
				if err := s.serve(conn); err != nil && !errors.Is(err, io.EOF) {
					log.Printf("connection from %s: %v", conn.RemoteAddr(), err)
				}
			}()
		}
	}()
	return nil
}

// bufferedConn reads what was peeked before the rest.
type bufferedConn struct {
	net.Conn
	reader *bufio.Reader
}

func (c bufferedConn) Read(p []byte) (int, error) { return c.reader.Read(p) }

func (s *server) serve(conn net.Conn) error {
	_ = conn.SetDeadline(time.Now().Add(handshakeTimeout)) // Only a closed connection refuses.
	buffered := bufferedConn{conn, bufio.NewReaderSize(conn, 16<<10)}
	user, err := s.greet(buffered)
	if err != nil {
		return err
	}
	config := &ssh.ServerConfig{
		// AES-GCM is the only fast cipher in Go on most machines, and clients
		// would choose ChaCha20 if it were offered.
		Config:       ssh.Config{Ciphers: []string{ssh.CipherAES128GCM, ssh.CipherAES256GCM, ssh.CipherAES128CTR, ssh.CipherAES256CTR}},
		MaxAuthTries: 64, // An agent offers every key that it has.
		PublicKeyCallback: func(_ ssh.ConnMetadata, key ssh.PublicKey) (*ssh.Permissions, error) {
			if !s.access.allows(login{user, formatKey(key)}) {
				return nil, errors.New("unknown key")
			}
			return &ssh.Permissions{Extensions: map[string]string{"key": formatKey(key)}}, nil
		},
	}
	config.AddHostKey(s.hostKey)
	client, channels, requests, err := ssh.NewServerConn(buffered, config)
	if err != nil {
		return err
	}
	_ = conn.SetDeadline(time.Time{})
	// The callback also sees keys that the client never proves it holds, so the
	// identity comes from the final permissions.
	who := login{user, client.Permissions.Extensions["key"]}
	log.Printf("login by %q", user)
	done := make(chan struct{})
	defer close(done)
	go s.access.closeWhenRevoked(who, client, done)
	go keepAlive(client, done)

	forwards := &forwards{client: client, listeners: map[string]io.Closer{}}
	go forwards.serve(requests)
	for channel := range channels {
		noteUse()
		switch channel.ChannelType() {
		case "session":
			go serveSession(client, channel)
		case "direct-tcpip", "direct-streamlocal@openssh.com":
			go serveDirect(channel)
		default:
			_ = channel.Reject(ssh.UnknownChannelType, "not supported")
		}
	}
	return nil
}

// greet answers the plugin's first line, and returns the user that it names.
// Other clients begin with SSH itself, and name nobody.
func (s *server) greet(conn bufferedConn) (user string, err error) {
	// A client that waits for the server's version string must not wait long.
	_ = conn.SetReadDeadline(time.Now().Add(5 * time.Second))
	start, _ := conn.reader.Peek(1)
	_ = conn.SetReadDeadline(time.Now().Add(handshakeTimeout))
	if len(start) == 0 || start[0] != keys.Hello[0] {
		return "", nil
	}
	line, err := conn.reader.ReadSlice('\n')
	if err != nil {
		return "", err
	}
	key, user, _ := strings.Cut(strings.TrimSuffix(strings.TrimPrefix(string(line), keys.Hello), "\n"), "\t")
	if user == "" || !s.access.await(login{user, key}) {
		fmt.Fprintf(conn, "%sthe box does not have your SSH key\n", keys.HelloRefused)
		return "", fmt.Errorf("refused %q", user)
	}
	_, err = fmt.Fprintf(conn, "%s%s\n", keys.HelloOK, formatKey(s.hostKey.PublicKey()))
	return user, err
}

// keepAlive holds an idle connection open through proxies, and ends a dead one.
func keepAlive(client ssh.Conn, done <-chan struct{}) {
	for {
		select {
		case <-done:
			return
		case <-time.After(keepaliveInterval):
		}
		dead := time.AfterFunc(keepaliveTimeout, func() { client.Close() })
		_, _, _ = client.SendRequest("keepalive@openssh.com", true, nil) // Any answer will do.
		dead.Stop()
	}
}
