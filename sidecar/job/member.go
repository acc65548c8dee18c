package job

import (
	"bufio"
	"cmp"
	"encoding/gob"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/tree"
	"github.com/kubectl-gpu/kubectl-gpu/sidecar/podinfo"
)

const (
	dialTimeout = 5 * time.Second
	// stagePause is the least time between two passes over a rank's files.
	stagePause = 10 * time.Second
)

// member is rank 0's view of another rank.
type member struct {
	rank int
	// staged is the folder that holds its files until the end. It is empty if the ranks share one.
	staged string
	// mergeTime is kept back from the end of the box, to merge what has arrived by then.
	mergeTime time.Duration

	mu      sync.Mutex // guards address and client
	address string
	client  *ssh.Client

	// These belong to one pass at a time.
	stager  *tool
	again   []string
	staging sync.WaitGroup
	// fault is why its last pass was not complete.
	fault error
	// finished is closed when its command has ended.
	finished chan struct{}
}

func (j *job) members() []*member {
	var members []*member
	for rank := 1; rank < j.Terms.Members; rank++ {
		m := &member{rank: rank, mergeTime: j.Terms.Collect.D() / 5, finished: make(chan struct{})}
		m.address = net.JoinHostPort(keys.Hostname(j.Name, rank), strconv.Itoa(keys.GangSSHPort))
		if !j.Terms.SharedFolder {
			m.staged = filepath.Join(j.dir, keys.JobRanks, strconv.Itoa(rank))
		}
		members = append(members, m)
	}
	return members
}

// connect returns the connection, and makes a new one if the last was lost.
func (m *member) connect() (*ssh.Client, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if isPast(m.mergeTime) {
		return nil, errors.New("the box ended before they could be copied")
	}
	if m.client != nil {
		return m.client, nil
	}
	key, _, err := podinfo.GangKey()
	if err != nil {
		return nil, err
	}
	config := &ssh.ClientConfig{Auth: []ssh.AuthMethod{ssh.PublicKeys(key)}, HostKeyCallback: ssh.FixedHostKey(key.PublicKey()), Timeout: dialTimeout}
	client, err := ssh.Dial("tcp", m.address, config)
	if err != nil {
		return nil, err
	}
	// Its name may stop resolving as the reservation ends.
	m.client, m.address = client, client.RemoteAddr().String()
	go func() {
		waitWhile(func() bool { return !isPast(m.mergeTime) })
		client.Close()
	}()
	go func() {
		_ = client.Wait() // However it ended, it is of no more use.
		m.mu.Lock()
		defer m.mu.Unlock()
		m.client = nil
	}()
	return client, nil
}

// tool is one of the box's own tools, running on a member.
type tool struct {
	ssh.Channel
	output *bufio.Reader
	// status gets its exit status, and is closed with none if the connection is lost.
	status chan Status
}

func (m *member) start(args ...string) (*tool, error) {
	client, err := m.connect()
	if err != nil {
		return nil, err
	}
	channel, requests, err := client.OpenChannel("session", nil)
	if err != nil {
		return nil, err
	}
	argv := append([]string{keys.BoxBinary}, args...)
	if _, err := channel.SendRequest(keys.ArgvRequest, true, []byte(strings.Join(argv, "\x00"))); err != nil {
		channel.Close()
		return nil, err
	}
	t := &tool{Channel: channel, output: tree.Buffer(channel), status: make(chan Status, 1)}
	go func() {
		defer close(t.status)
		for request := range requests {
			var exit struct{ Status uint32 }
			if request.Type == "exit-status" && ssh.Unmarshal(request.Payload, &exit) == nil {
				t.status <- Status(exit.Status)
			}
		}
	}()
	return t, nil
}

var errLost = errors.New("the connection to it was lost")

// wait returns the tool's own words if it failed.
func (t *tool) wait() error {
	defer t.Close()
	words, _ := io.ReadAll(t.Stderr()) // The status says whether the connection held.
	status, exited := <-t.status
	switch {
	case !exited:
		return errLost
	case status != 0:
		return errors.New(strings.TrimPrefix(strings.TrimSpace(string(words)), "kubectl gpu: "))
	}
	return nil
}

// run runs a tool to its end. send, if set, writes its input.
func (m *member) run(send func(io.Writer) error, args ...string) error {
	t, err := m.start(args...)
	if err != nil {
		return err
	}
	if send != nil {
		err = send(t)
	}
	_ = t.CloseWrite() // wait reports a lost connection.
	return errors.Join(t.wait(), err)
}

// awaitUp waits for as long as the reservation does. The sidecar answers before
// the workspace's image has been pulled, so a tool is run to be sure.
func (m *member) awaitUp() error {
	for {
		if err := checkNotEnding(); err != nil {
			return err
		}
		if m.run(nil, "job-take") == nil {
			return nil
		}
		time.Sleep(200 * time.Millisecond)
	}
}

// give sends the member the job's files, and starts the stager, which holds its box from then on.
func (m *member) give(work string) error {
	if err := m.run(func(to io.Writer) error { return tree.Pack(to, work, nil) }, "job-take", "files"); err != nil {
		return err
	}
	return m.startStager()
}

// runPart is job.runPart, on the member.
func (m *member) runPart(spec string, output io.Writer, reports chan<- report, over <-chan struct{}) {
	t, err := m.start("job-part", spec)
	if err != nil {
		notef(output, "the command could not be started: %v", err)
		reports <- report{Rank: m.rank, Status: failed}
		return
	}
	var copying sync.WaitGroup
	copying.Go(func() { _, _ = io.Copy(output, t.output) })
	go func() {
		<-over
		_ = t.CloseWrite() // A lost connection says the same.
	}()
	line, _ := bufio.NewReader(t.Stderr()).ReadBytes('\n')
	var r report
	isLost := json.Unmarshal(line, &r) != nil
	if isLost {
		r = report{Rank: m.rank, Status: failed}
	}
	if r.Ending != nil && !isEnding() {
		r.Ending.Why = fmt.Sprintf("on rank %d, %s", m.rank, r.Ending.Why)
	}
	reports <- r
	close(m.finished)
	copying.Wait()
	if <-t.status == stranded {
		markStranded()
	}
	t.Close()
	if isLost {
		notef(output, "this rank was lost, or its workspace was killed. `kubectl gpu debug` says which.")
	}
}

// beginStaging copies the member's files as they are written, so that little is left for
// the end, and little is lost with its node.
func (m *member) beginStaging(over <-chan struct{}) {
	if m.staged == "" {
		return
	}
	m.staging.Go(func() {
		finished, pause := m.finished, stagePause
		for {
			select {
			case <-over:
				return
			case <-finished:
				finished = nil
			case <-time.After(pause):
			}
			began := time.Now()
			_ = m.stage(false) // What a pass misses, a later one brings.
			pause = max(stagePause, 4*time.Since(began))
		}
	})
}

// finishStaging brings the staged files up to date, and lets the member's box go.
func (m *member) finishStaging() {
	if m.staged == "" {
		return
	}
	m.staging.Wait()
	hadStager := m.stager != nil
	m.fault = m.stage(true)
	if hadStager && m.stager == nil {
		m.fault = m.stage(true) // The member's workspace may have restarted.
	}
	if m.stager != nil {
		m.stager.Close()
	}
}

func (m *member) startStager() error {
	if m.stager != nil {
		return nil
	}
	stager, err := m.start("job-stage")
	if err != nil {
		return err
	}
	// It answers once it holds the box.
	if _, err := stager.output.ReadByte(); err != nil {
		return cmp.Or(stager.wait(), errLost)
	}
	m.stager = stager
	return nil
}

func (m *member) stage(last bool) error {
	if err := m.startStager(); err != nil {
		return err
	}
	err := gob.NewEncoder(m.stager).Encode(newPassRequest(m.staged, m.again, last))
	var left tree.Problems
	if err == nil {
		m.again, left, err = receivePass(m.stager.output, m.staged, last)
	}
	if err != nil {
		m.stager.Close()
		m.stager = nil
		return errLost
	}
	return left.Err()
}
