package job

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/crypto/ssh"
	"golang.org/x/sync/errgroup"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/tree"
	"github.com/kubectl-gpu/kubectl-gpu/sidecar/podinfo"
)

// member is rank 0's connection to another rank.
type member struct {
	*ssh.Client
}

// prepareMembers connects to each other rank, once it is up, and gives it the files.
func (j *job) prepareMembers() ([]member, error) {
	key, _, err := podinfo.GangKey()
	if err != nil {
		return nil, err
	}
	config := &ssh.ClientConfig{Auth: []ssh.AuthMethod{ssh.PublicKeys(key)}, HostKeyCallback: ssh.FixedHostKey(key.PublicKey()), Timeout: 5 * time.Second}
	members := make([]member, j.Terms.Members)
	deadline := time.Now().Add(j.Terms.Startup.D() + time.Minute)
	var all errgroup.Group
	for rank := 1; rank < len(members); rank++ {
		all.Go(func() error {
			for ; ; time.Sleep(200 * time.Millisecond) {
				client, err := ssh.Dial("tcp", net.JoinHostPort(keys.Hostname(j.Name, rank), strconv.Itoa(keys.GangSSHPort)), config)
				if err == nil {
					// Its sidecar answers before its workspace's image has been pulled.
					if members[rank] = (member{client}); members[rank].send(j.work()) == nil {
						return nil
					}
					err = errors.Join(errors.New("it did not take the files"), client.Close())
				}
				if time.Now().After(deadline) {
					return fmt.Errorf("rank %d: %w", rank, err)
				}
			}
		})
	}
	return members, all.Wait()
}

// run runs one of the box's own tools on the member. When ctx ends, it is told to stop.
func (m member) run(ctx context.Context, stdin io.Reader, stdout, stderr io.Writer, args ...string) error {
	channel, requests, err := m.OpenChannel("session", nil)
	if err != nil {
		return err
	}
	defer channel.Close()
	if _, err := channel.SendRequest(keys.ArgvRequest, true, []byte(strings.Join(append([]string{keys.BoxBinary}, args...), "\x00"))); err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _, _ = channel.SendRequest("signal", false, ssh.Marshal(struct{ Name string }{"USR1"})) })()
	go func() {
		if stdin != nil {
			_, _ = io.Copy(channel, stdin)
		}
		_ = channel.CloseWrite()
	}()
	result := make(chan error, 1)
	go func() {
		err := errors.New("the connection was lost")
		for request := range requests {
			var exit struct{ Status uint32 }
			if request.Type == "exit-status" && ssh.Unmarshal(request.Payload, &exit) == nil {
				if err = nil; exit.Status != 0 {
					err = Status(exit.Status)
				}
			}
		}
		result <- err
	}()
	_, _ = io.Copy(stdout, channel)
	_, _ = io.Copy(stderr, channel.Stderr()) // Only our own few words come this way.
	return <-result
}

func (m member) send(work string) error {
	reader, writer := io.Pipe()
	defer reader.Close()
	go func() { writer.CloseWithError(tree.Pack(writer, work, nil)) }()
	return m.run(context.Background(), reader, io.Discard, io.Discard, "unpack", work, ".")
}

func (m member) collect(into string) error {
	reader, writer := io.Pipe()
	defer reader.Close()
	go func() { writer.CloseWithError(m.run(context.Background(), nil, writer, io.Discard, "job-results")) }()
	err := tree.Unpack(reader, tree.Target{Path: into, Name: "."})
	_ = os.Remove(into) // It goes only if the rank wrote nothing.
	if err != nil {
		return fmt.Errorf("collecting %s: %v", into, err) //nolint:errorlint // The helper's status is not the job's.
	}
	return nil
}
