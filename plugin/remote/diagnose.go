package remote

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/reservation"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
	"github.com/kubectl-gpu/kubectl-gpu/plugin/client"
)

// Diagnosis is all that a user can learn about a reservation.
type Diagnosis struct {
	*client.Detail
	// Why says why it waits, or why it ended.
	Why      string               `json:"why"`
	OOMKills []v1alpha1.OOMKills  `json:"oomKills"`
	Timeline []v1alpha1.Milestone `json:"timeline"`
	// Checks are the steps of connecting, up to the first that fails.
	Checks []Check  `json:"checks,omitempty"`
	Log    []string `json:"log"`
	Advice []Advice `json:"advice"`
}

// Check is one step of connecting.
type Check struct {
	Step string `json:"step"`
	// Fault is empty if it worked.
	Fault string `json:"fault,omitempty"`
}

// Advice is a command, and what it is for.
type Advice struct {
	To      string `json:"to"`
	Command string `json:"command"`
}

const (
	logLines     = 20
	checkTimeout = 10 * time.Second
)

// Diagnose explains a reservation in any state.
func Diagnose(ctx context.Context, c *client.Client, ref string) (*Diagnosis, error) {
	detail, err := c.Show(ctx, ref)
	if err != nil {
		return nil, err
	}
	d, box := &Diagnosis{Detail: detail, Why: detail.Reason, Log: []string{}}, detail.Box
	history, scheduling := box.History, true
	var log strings.Builder
	var memory keys.Memory
	err = client.Parallel(func() error {
		if box.Live == nil || len(history.Milestones) > 0 {
			return nil
		}
		events, err := c.Events(ctx, box)
		history = box.Live.History(events)
		return err
	}, func() error {
		// A log is private, and a node may be gone. The rest is worth having without it.
		ctx, cancel := context.WithTimeout(ctx, checkTimeout)
		defer cancel()
		_, _ = c.Log(ctx, box, 0, corev1.PodLogOptions{TailLines: new(int64(logLines))}, &log)
		return nil
	}, func() (err error) {
		if box.State.Up() {
			d.Checks = tryConnecting(ctx, c, box, &memory)
		} else if box.State == v1alpha1.Queued {
			scheduling, err = c.IsRunning(ctx, keys.SchedulerLease)
		}
		return err
	})
	lines := strings.Split(strings.TrimRight(log.String(), "\n"), "\n")
	if log.Len() > 0 {
		d.Log = lines[max(len(lines)-logLines, 0):]
	}
	d.OOMKills = append([]v1alpha1.OOMKills{}, history.OOMKills...)
	if memory.OOMKills > 0 {
		d.OOMKills = append(slices.DeleteFunc(d.OOMKills, func(k v1alpha1.OOMKills) bool { return k.Rank == 0 && k.Container != keys.SidecarContainer }),
			v1alpha1.OOMKills{Container: keys.WorkspaceContainer, Count: memory.OOMKills, Last: metav1.NewTime(memory.LastOOMKill)})
	}
	d.Timeline = slices.Concat(history.Milestones, history.Events)
	if box.EndedAt != nil {
		d.Timeline = append(d.Timeline, v1alpha1.Milestone{At: metav1.NewMicroTime(box.EndedAt.Time), What: "ended: " + string(box.State)})
	}
	slices.SortStableFunc(d.Timeline, func(a, b v1alpha1.Milestone) int { return cmp.Compare(a.At.Unix(), b.At.Unix()) })
	d.explain(scheduling, history.Events)
	d.advise(c)
	return d, err
}

func (d *Diagnosis) explain(scheduling bool, events []v1alpha1.Milestone) {
	failed := slices.IndexFunc(d.Checks, func(check Check) bool { return check.Fault != "" })
	neverRan := !slices.ContainsFunc(d.Timeline, func(m v1alpha1.Milestone) bool { return m.What == reservation.Running })
	switch {
	case !scheduling:
		d.Why = "the scheduler is not running; tell an admin"
	case failed >= 0:
		d.Why = strings.TrimPrefix(d.Why+"; "+d.Checks[failed].Fault, "; ")
	case neverRan && len(events) > 0 && d.State != v1alpha1.Failed && !d.State.Up():
		d.Why = strings.TrimPrefix(d.Why+"; "+events[len(events)-1].What, "; ")
	case d.Why != "":
	case d.State == v1alpha1.Queued && d.Live.Terms.At.IsZero():
		d.Why = "other reservations hold or are promised the GPUs that it needs, or its disk or its owner's quota"
	case d.State == v1alpha1.Queued:
		d.Why = "it is booked for later"
	case d.State == v1alpha1.Starting:
		d.Why = "its volumes are being mounted and its image pulled"
	case d.State.Up():
		d.Why = "nothing is wrong: it is up, and connecting works"
	}
}

func (d *Diagnosis) advise(c *client.Client) {
	d.Advice = []Advice{}
	add := func(when bool, to, command string) {
		if when {
			d.Advice = append(d.Advice, Advice{to, "kubectl gpu " + strings.ReplaceAll(command, "NAME", c.Ref(d.Box))})
		}
	}
	badImage := strings.Contains(d.Why, "Image")
	add(badImage, "use an image that the nodes can pull", "reserve --like NAME --image IMAGE")
	add(strings.Contains(d.Why, "FailedMount") && d.DiskID != "", "see the disk's state", "disk list")
	add(slices.ContainsFunc(d.Checks, func(check Check) bool { return check.Step == stepShell && check.Fault != "" }), "get past its start-up files", "connect NAME --no-rc")
	add(len(d.OOMKills) > 0 && d.GPUs > 0, "get more memory, which comes with more GPUs", fmt.Sprintf("reserve --like NAME --gpus %d", 2*d.GPUs))
	add(d.State == v1alpha1.Queued, "see what could start sooner", "availability "+d.Type)
	add(d.SoonerZone != "", "start sooner in another zone", "disk move "+d.Disk+" --zone "+d.SoonerZone)
	add(d.State.Final() && d.StoresJob() && d.StartedAt != nil, "get the job's log and files", "cp NAME:"+keys.JobDir(d.ID)+" .")
	add(d.State.Final() && !badImage && !d.Options.Job, "start again with the same options and disk", "reserve --like NAME")
	add(d.State.Final() && !badImage && d.Options.Job, "run a job with the same options", "submit --like NAME -- COMMAND")
	add(d.State == v1alpha1.Degraded, "save work from the ranks that are left", "cp --rank R NAME:PATH .")
	add(d.State == v1alpha1.Queued || d.State == v1alpha1.Starting || d.State == v1alpha1.Degraded, "give it up", "cancel NAME")
}

const stepShell = "run your shell"

func tryConnecting(ctx context.Context, c *client.Client, box *client.Box, memory *keys.Memory) (checks []Check) {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	rank := max(slices.IndexFunc(box.Live.Pods, func(pod *corev1.Pod) bool { return pod != nil && !reservation.Stopped(pod) }), 0)
	var tunnel *Tunnel
	var conn *Conn
	for _, step := range []struct {
		name string
		try  func() error
	}{
		{"be its owner or guest", func() error {
			if !c.MayEnter(box) {
				return c.NotShared(box)
			}
			return nil
		}},
		{"reach its SSH server", func() (err error) {
			tunnel, err = OpenTunnel(ctx, c, box, rank)
			return err
		}},
		{"log in", func() (err error) {
			conn, err = logIn(ctx, c, box, tunnel)
			return err
		}},
		{"start a process", func() error {
			var answer bytes.Buffer
			return cmp.Or(conn.Helper(ctx, nil, &answer, "memory"), json.Unmarshal(answer.Bytes(), memory))
		}},
		{stepShell, func() error {
			var output bytes.Buffer
			status, err := conn.Run(ctx, Command{Stdin: strings.NewReader("echo shell-works\n"), Stdout: &output, Stderr: io.Discard})
			switch {
			case status == 127:
				return errors.New("the image has no shell")
			case !strings.Contains(output.String(), "shell-works"):
				return errors.New("a start-up file, such as ~/.profile or ~/.bashrc, exits or hangs")
			}
			return err
		}},
	} {
		if err := step.try(); err != nil {
			checks = append(checks, Check{step.name, client.Explain(err).Error()})
			break
		}
		checks = append(checks, Check{Step: step.name})
	}
	if tunnel != nil {
		tunnel.Close()
	}
	return checks
}
