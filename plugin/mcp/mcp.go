// Package mcp lets a coding agent do what the plugin does, as the user.
package mcp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync/atomic"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/kubectl-gpu/kubectl-gpu/api/human"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
	"github.com/kubectl-gpu/kubectl-gpu/api/version"
	"github.com/kubectl-gpu/kubectl-gpu/plugin/client"
	"github.com/kubectl-gpu/kubectl-gpu/plugin/remote"
)

// Connect returns a client. It is called for each tool, so that a new login is picked up.
type Connect func(context.Context) (*client.Client, error)

const instructions = `Reserve GPUs in a shared cluster and run commands on them. GPUs are scarce: check availability, ask for the least that
will do, and cancel when done. Only /home/dev outlasts a reservation.`

// Serve speaks MCP on in and out until ctx or the input ends.
func Serve(ctx context.Context, connect Connect, in io.ReadCloser, out io.WriteCloser) error {
	server := sdk.NewServer(&sdk.Implementation{Name: "kubectl-gpu", Version: version.String()}, &sdk.ServerOptions{Instructions: instructions})
	reads, adds, ends := sdk.ToolAnnotations{ReadOnlyHint: true}, sdk.ToolAnnotations{DestructiveHint: new(false)}, sdk.ToolAnnotations{}
	add(server, connect, "availability", "What is free of each GPU type, and when each size would start.", reads, availability)
	add(server, connect, "list", "The user's live reservations.", reads, list)
	add(server, connect, "debug", "One reservation's state, why it waits or ended, its last log lines, and what to do.", reads, debug)
	add(server, connect, "reserve", "Reserve GPUs. It returns when the box is up or, if it must queue, with its expected start.", adds, reserve)
	add(server, connect, "extend", "Keep a box for longer. A refusal gives the longest that is possible.", adds, extend)
	add(server, connect, "run", "Run a shell command line in a box, from /home/dev.", ends, run)
	add(server, connect, "copy", "Copy a file or folder into or out of a box, as cp -r would.", ends, copyFiles)
	add(server, connect, "cancel", "End a reservation and give its GPUs back. Its disk stays.", ends, cancel)
	return server.Run(ctx, &sdk.IOTransport{Reader: in, Writer: out})
}

// add registers a tool. Results have no schema, because Kubernetes' times do not
// encode as their Go types would suggest.
func add[In, Out any](server *sdk.Server, connect Connect, name, description string, hints sdk.ToolAnnotations, do func(context.Context, *client.Client, In) (Out, error)) {
	sdk.AddTool(server, &sdk.Tool{Name: name, Description: description, Annotations: &hints}, func(ctx context.Context, _ *sdk.CallToolRequest, in In) (*sdk.CallToolResult, any, error) {
		c, err := connect(ctx)
		if err != nil {
			return nil, nil, client.Explain(err)
		}
		out, err := do(ctx, c, in)
		if err != nil {
			return nil, nil, errors.New(client.Explain(err).Error())
		}
		return nil, out, nil
	})
}

type items[T any] struct {
	Items []T `json:"items"`
}

type named struct {
	Name string `json:"name,omitempty" jsonschema:"the reservation; can be left out when there is only one"`
}

func duration(text string) (time.Duration, error) {
	if text == "" {
		return 0, nil
	}
	return human.ParseDuration(text, 0)
}

func availability(ctx context.Context, c *client.Client, in struct {
	Type     string `json:"type,omitempty" jsonschema:"one GPU type; all by default"`
	Duration string `json:"duration,omitempty" jsonschema:"the length of request to answer for, such as 90m or 4h"`
}) (out items[client.Availability], err error) {
	length, err := duration(in.Duration)
	fleet, fleetErr := c.Fleet(ctx)
	if err = cmp.Or(err, fleetErr); err == nil {
		out.Items, err = fleet.Availability(in.Type, length)
	}
	return out, err
}

func list(ctx context.Context, c *client.Client, _ struct{}) (out items[*client.Box], err error) {
	out.Items, err = c.List(ctx, client.Query{})
	return out, err
}

func debug(ctx context.Context, c *client.Client, in named) (*remote.Diagnosis, error) {
	return remote.Diagnose(ctx, c, in.Name)
}

// startPatience is less than agents wait for a tool.
const startPatience = 45 * time.Second

func reserve(ctx context.Context, c *client.Client, in struct {
	Name        string            `json:"name,omitempty" jsonschema:"a name for it; one is made up by default"`
	Type        string            `json:"type" jsonschema:"a type from availability, such as h100"`
	GPUs        int               `json:"gpus,omitempty" jsonschema:"how many GPUs; 1 by default"`
	CPUs        int               `json:"cpus,omitempty" jsonschema:"how many CPUs, for a CPU type"`
	Duration    string            `json:"duration" jsonschema:"how long, such as 30m or 4h"`
	Disk        string            `json:"disk,omitempty" jsonschema:"the disk for /home/dev, or none; the user's default disk by default"`
	WaitForDisk bool              `json:"waitForDisk,omitempty" jsonschema:"queue for the disk if another reservation has it"`
	Image       string            `json:"image,omitempty" jsonschema:"the container image"`
	Spot        bool              `json:"spot,omitempty" jsonschema:"also use spot nodes, which the cloud can take back at any time"`
	Env         map[string]string `json:"env,omitempty" jsonschema:"private environment variables"`
}) (*client.Box, error) {
	length, err := duration(in.Duration)
	if err != nil {
		return nil, err
	}
	box, err := c.Reserve(ctx, client.Request{
		Name: in.Name, Type: in.Type, GPUs: in.GPUs, CPUs: in.CPUs, Duration: length, Disk: in.Disk, WaitForDisk: in.WaitForDisk, Image: in.Image, Spot: in.Spot, Env: in.Env,
	})
	if err != nil {
		return nil, err
	}
	waiting, stop := context.WithTimeout(ctx, startPatience)
	defer stop()
	// The reservation stands however the wait ends, so the agent must hear of it.
	box, _ = c.Wait(waiting, box, func(p client.Progress) bool {
		return p.State.Up() || p.State == v1alpha1.Queued && (p.Reason != "" || p.StartBy != nil && p.ExpectedStart != nil && p.ExpectedStart.Sub(c.Now()) > startPatience)
	})
	if box.State.Final() {
		return nil, c.NotUp(box)
	}
	return box, nil
}

func extend(ctx context.Context, c *client.Client, in struct {
	named
	Duration string `json:"duration" jsonschema:"how much longer, such as 1h"`
}) (*client.Box, error) {
	more, err := human.ParseDuration(in.Duration, 0)
	box, findErr := c.FindLive(ctx, in.Name)
	if err := cmp.Or(err, findErr); err != nil {
		return nil, err
	}
	return c.ExtendBy(ctx, box, more)
}

func cancel(ctx context.Context, c *client.Client, in struct {
	Name string `json:"name" jsonschema:"the reservation"`
}) (*client.Box, error) {
	if in.Name == "" {
		return nil, errors.New("name the reservation to cancel")
	}
	box, err := c.FindLive(ctx, in.Name)
	if err == nil {
		err = c.Cancel(ctx, box, "")
	}
	if err != nil {
		return nil, err
	}
	return c.Wait(ctx, box, func(client.Progress) bool { return false })
}

type ranked struct {
	named
	Rank int `json:"rank,omitempty" jsonschema:"which member of a gang; 0 by default"`
}

func (r ranked) dial(ctx context.Context, c *client.Client) (*remote.Conn, error) {
	box, err := c.FindUp(ctx, r.Name)
	if err != nil {
		return nil, err
	}
	return remote.Dial(ctx, c, box, r.Rank)
}

// maxOutput is how much of each stream an agent is sent.
const maxOutput = 32 << 10

// tail keeps the end of what is written to it.
type tail struct {
	data    []byte
	dropped int
}

func (t *tail) Write(p []byte) (int, error) {
	t.data = append(t.data, p...)
	if extra := len(t.data) - maxOutput; extra > 0 {
		t.data, t.dropped = append(t.data[:0], t.data[extra:]...), t.dropped+extra
	}
	return len(p), nil
}

func (t *tail) String() string {
	if t.dropped > 0 {
		return fmt.Sprintf("[%d bytes left out]\n%s", t.dropped, t.data)
	}
	return string(t.data)
}

type ran struct {
	Status   int    `json:"status"`
	Stdout   string `json:"stdout"`
	Stderr   string `json:"stderr"`
	TimedOut bool   `json:"timedOut,omitempty"`
}

func run(ctx context.Context, c *client.Client, in struct {
	ranked
	Command string `json:"command" jsonschema:"the command line; start long work with nohup and send its output to a file"`
	Stdin   string `json:"stdin,omitempty" jsonschema:"its standard input"`
	Timeout string `json:"timeout,omitempty" jsonschema:"when to interrupt it; 10m by default"`
}) (*ran, error) {
	timeout, err := duration(in.Timeout)
	if err != nil {
		return nil, err
	}
	conn, err := in.dial(ctx, c)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	running, stop := context.WithTimeout(ctx, cmp.Or(timeout, 10*time.Minute))
	defer stop()
	var stdout, stderr tail
	status, err := conn.Run(running, remote.Command{Words: []string{in.Command}, Stdin: strings.NewReader(in.Stdin), Stdout: &stdout, Stderr: &stderr})
	if errors.Is(err, context.DeadlineExceeded) {
		status, err = -1, nil
	}
	return &ran{status, stdout.String(), stderr.String(), running.Err() != nil}, err
}

type copied struct {
	Bytes int64 `json:"bytes"`
}

func copyFiles(ctx context.Context, c *client.Client, in struct {
	ranked
	Direction string `json:"direction" jsonschema:"in, to copy into the box, or out"`
	Local     string `json:"local" jsonschema:"the path on this machine"`
	Remote    string `json:"remote" jsonschema:"the path in the box, relative to /home/dev"`
}) (*copied, error) {
	if _, err := os.Stat(in.Local); in.Direction != "out" && (in.Direction != "in" || err != nil) {
		return nil, cmp.Or(err, errors.New(`direction must be "in" or "out"`))
	}
	conn, err := in.dial(ctx, c)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	var bytes atomic.Int64
	if in.Direction == "in" {
		err = conn.Upload(ctx, in.Local, in.Remote, &bytes)
	} else {
		err = conn.Download(ctx, in.Remote, in.Local, &bytes)
	}
	return &copied{bytes.Load()}, err
}
