//go:build bench

package bench

import (
	"bytes"
	"fmt"
	"net"
	"net/http"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	. "github.com/kubectl-gpu/kubectl-gpu/e2e/harness"
	"github.com/kubectl-gpu/kubectl-gpu/e2e/sandbox"
)

// BenchmarkCommands times each command and MCP tool on the sandbox's three real nodes.
func BenchmarkCommands(b *testing.B) {
	u := start(b, sandbox.Cluster{}).Namespace(b)
	prepare(u)
	timeCommands(b, u, true)
}

// prepare gives the user a live box, a queued one, a past one and a disk.
func prepare(u *User) {
	u.GPU("disk create spare").Expect(0)
	u.Reserve("box -t h100 --hours 1")
	u.Reserve("past -t h100")
	u.GPU("cancel past").Expect(0)
	u.Reserve("later -t b200 --no-wait --at %s", time.Now().UTC().Add(100*time.Hour).Format(time.RFC3339))
	u.Gone("past")
}

// timeCommands prints each one's median time near the API server and 80 ms from
// it, and how many of its requests follow one another.
func timeCommands(b *testing.B, u *User, shells bool) {
	u.Write("file", "text")
	var rounds atomic.Int64
	users := []*User{u, fromHome(u), countingRounds(u, &rounds)}
	row := func(title string, once func(*User) time.Duration) {
		var times [2]samples
		for i, user := range users[:2] {
			for range 4 {
				times[i] = append(times[i], once(user))
			}
		}
		once(users[2])
		rounds.Store(0)
		once(users[2])
		fmt.Printf("%-52s near %5d ms   80 ms away %5d ms   rounds %d\n", title, times[0][1:].median().Milliseconds(), times[1][1:].median().Milliseconds(), rounds.Load())
	}
	reserve := func() { u.Reserve("timed -t h100") }
	cancel := func() {
		u.GPU("cancel timed").Result()
		u.Gone("timed")
	}
	b.Run("Plugin", func(*testing.B) {
		for _, c := range []struct {
			line          string
			needsShell    bool
			before, after func()
		}{
			{line: "list"}, {line: "list --all"}, {line: "list --owner all"}, {line: "availability"}, {line: "availability h100"}, {line: "show box"}, {line: "show past"},
			{line: "debug past"}, {line: "logs past"}, {line: "disk list"}, {line: "disk resize spare 100Gi"}, {line: "doctor"}, {line: "usage --owner user1"},
			{line: "extend box --duration 1m"},
			{line: "share box user2", after: func() { u.GPU("unshare box user2").Expect(0) }},
			{line: "unshare box user2", before: func() { u.GPU("share box user2").Expect(0) }},
			{line: "reserve timed -t h100 --disk none --no-wait", after: cancel},
			{line: "cancel timed", before: reserve, after: cancel},
			{line: "connect box -- true", needsShell: true}, {line: "cp file box:", needsShell: true}, {line: "debug box", needsShell: true},
			{line: "reserve timed -t h100 --disk none -- true", needsShell: true, after: cancel},
			{line: "submit timed -t h100 --disk none -- true", needsShell: true, after: cancel},
		} {
			if c.needsShell && !shells {
				continue
			}
			row(c.line, func(user *User) time.Duration {
				if c.before != nil {
					c.before()
				}
				if c.after != nil {
					defer c.after()
				}
				return succeeds(func() *Command { return user.GPU(c.line) })()
			})
		}
	})
	b.Run("MCP", func(*testing.B) {
		sessions := map[*User]*mcp.ClientSession{}
		for _, user := range users {
			server := exec.Command(u.Tool("kubectl"), append([]string{"gpu", "mcp"}, user.Flags...)...)
			server.Env = user.Env
			session, err := mcp.NewClient(&mcp.Implementation{Name: "bench"}, nil).Connect(u.T.Context(), &mcp.CommandTransport{Command: server}, nil)
			Check(u.T, err)
			defer session.Close()
			sessions[user] = session
		}
		for _, call := range []string{
			"availability", "list", "debug name=past", "extend name=box duration=1m", "run name=box command=true", "copy name=box direction=in remote=file local=/etc/hostname",
			"reserve name=timed type=h100 duration=1h disk=none", "cancel name=timed",
		} {
			words, arguments := strings.Fields(call), map[string]string{}
			for _, word := range words[1:] {
				key, value, _ := strings.Cut(word, "=")
				arguments[key] = value
			}
			if !shells && (words[0] == "run" || words[0] == "copy") {
				continue
			}
			row("MCP "+words[0], func(user *User) time.Duration {
				if words[0] == "cancel" {
					reserve()
				}
				if arguments["name"] == "timed" {
					defer cancel()
				}
				return timed(func() {
					result, err := sessions[user].CallTool(u.T.Context(), &mcp.CallToolParams{Name: words[0], Arguments: arguments})
					Check(u.T, err)
					Check(u.T, Want(!result.IsError, "%s failed: %+v", call, result.Content[0]))
				})
			})
		}
	})
}

// countingRounds holds requests until no more come, and counts each such batch.
func countingRounds(u *User, rounds *atomic.Int64) *User {
	const quiet = 60 * time.Millisecond
	var mu sync.Mutex
	var batch chan struct{}
	var timer *time.Timer
	return u.Through(func(*http.Request) {
		mu.Lock()
		if timer == nil || !timer.Stop() {
			released := make(chan struct{})
			batch, timer = released, time.AfterFunc(time.Hour, func() { close(released) })
			rounds.Add(1)
		}
		timer.Reset(quiet)
		released := batch
		mu.Unlock()
		<-released
	})
}

// fromHome returns the same user, with every byte delayed by 40 ms each way.
func fromHome(u *User) *User {
	const oneWay = 40 * time.Millisecond
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	Check(u.T, err)
	u.T.Cleanup(func() { listener.Close() })
	carry := func(to, from net.Conn, notBefore time.Time) {
		type chunk struct {
			data []byte
			due  time.Time
		}
		chunks := make(chan chunk, 4096)
		defer close(chunks)
		go func() {
			defer to.Close()
			for c := range chunks {
				time.Sleep(time.Until(c.due))
				_, _ = to.Write(c.data) // The other end has gone.
			}
		}()
		for buffer := make([]byte, 64<<10); ; {
			n, err := from.Read(buffer)
			if err != nil {
				return
			}
			chunks <- chunk{bytes.Clone(buffer[:n]), time.Now().Add(max(time.Until(notBefore), 0) + oneWay)}
		}
	}
	go func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			if far, err := net.Dial("tcp", strings.TrimPrefix(u.Server, "https://")); err == nil {
				go carry(far, near, time.Now().Add(2*oneWay)) // TCP's own handshake takes a round trip.
				go carry(near, far, time.Time{})
			}
		}
	}()
	away := *u
	away.Flags = append(slices.Clone(u.Flags), "--server=https://"+listener.Addr().String())
	return &away
}
