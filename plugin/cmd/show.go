package cmd

import (
	"context"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-gpu/kubectl-gpu/api/human"
	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/reservation"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
	"github.com/kubectl-gpu/kubectl-gpu/plugin/client"
	"github.com/kubectl-gpu/kubectl-gpu/plugin/remote"
	"github.com/kubectl-gpu/kubectl-gpu/plugin/sshconfig"
)

func (a *app) show() *cobra.Command {
	var output format
	var trace bool
	cmd := &cobra.Command{
		Use: "show [NAME]", Args: cobra.MaximumNArgs(1),
		Short: "Show one reservation, and how to connect to it",
		Example: `  kubectl gpu show
  kubectl gpu show train -o json`,
		RunE: a.withClient(func(ctx context.Context, c *client.Client, args []string) error {
			detail, err := c.Show(ctx, optional(args))
			if err != nil {
				return err
			}
			shown := struct {
				*client.Detail
				Trace []remote.Phase `json:"trace,omitempty"`
			}{Detail: detail}
			if trace {
				shown.Trace = remote.Trace(ctx, c, detail.Box, 0)
			}
			return output.print(a.Out, shown, func() error {
				if err := describe(c, detail).write(a.Out); err != nil || !trace {
					return err
				}
				fmt.Fprintln(a.Out)
				return writeTrace(a.Out, shown.Trace)
			})
		}),
	}
	cmd.Flags().BoolVar(&trace, "trace", false, "show where the time of the start went")
	output.addFlag(cmd)
	return cmd
}

func describe(c *client.Client, detail *client.Detail) fields {
	var f fields
	box, now := detail.Box, c.Now()
	moment := func(name string, t *metav1.Time) {
		if t != nil {
			f.add(name, human.Moment(t.Time, now))
		}
	}
	f.add("Name", box.Name)
	f.add("Owner", box.Owner)
	f.add("Guests", strings.Join(box.Guests, ", "))
	f.add("State", string(box.State))
	f.add("Reason", box.Reason)
	if box.ExitStatus != nil {
		f.add("Exit status", strconv.Itoa(*box.ExitStatus))
	}
	for _, notice := range box.Notices {
		f.add("Warning", notice)
	}
	f.add("Size", sizeOf(box))
	f.add("Nodes", strings.Join(box.Nodes, ", "))
	f.add("Image", box.Image)
	f.add("Disk", diskOf(box))
	moment("Created", &box.CreatedAt)
	if box.State == v1alpha1.Queued {
		if moment("Expected start", box.ExpectedStart); box.ExpectedStart == nil {
			f.add("Expected start", timeOf(box, now))
		}
		moment("Start by", box.StartBy)
	}
	f.add("", moveHint(box))
	if detail.Unprotected {
		f.add("", "Other pods could delay the start: nothing keeps them off its nodes.")
	}
	moment("Started", box.StartedAt)
	if box.State.Final() {
		moment("Ended", box.EndedAt)
		return f
	}
	moment("Idle since", box.IdleSince)
	moment("Expires", box.ExpiresAt)
	if until := box.ExtendableUntil; until != nil && until.After(box.ExpiresAt.Time) {
		f.add("Can extend", fmt.Sprintf("by %s, to %s", human.Rough(until.Sub(box.ExpiresAt.Time)), human.Clock(until.Time, now)))
	} else if until != nil {
		f.add("Can extend", "no further")
	}
	if box.State.Up() && c.MayEnter(box) {
		describeAccess(&f, c, box)
	}
	return f
}

func diskOf(box *client.Box) string {
	if box.Disk == reservation.NoDisk {
		return box.Disk + " (" + keys.Home + " is temporary)"
	}
	return box.Disk
}

func describeAccess(f *fields, c *client.Client, box *client.Box) {
	f.add("Shell", "kubectl gpu connect "+c.Ref(box))
	label := "SSH"
	for rank := range box.Live.Pods {
		f.add(label, "ssh "+sshconfig.Host(c, box, rank))
		label = ""
	}
	link := "://vscode-remote/ssh-remote+" + sshconfig.Host(c, box, 0) + keys.Home
	f.add("VS Code", "vscode"+link)
	f.add("Cursor", "cursor"+link)
	if !sshconfig.IsInstalled(c.Home) {
		f.add("", "For ssh and editors, first run: kubectl gpu ssh-config --install")
	}
}

func writeTrace(w io.Writer, phases []remote.Phase) error {
	t := newTable("PHASE", "TIME")
	for _, phase := range phases {
		took := fmt.Sprintf("%d ms", phase.Milliseconds)
		if phase.Coarse {
			took = fmt.Sprintf("about %d s", phase.Milliseconds/1000)
		}
		t.add(phase.Name, took)
	}
	t.note("Times in seconds come from Kubernetes, which keeps no finer ones.")
	return t.write(w, false)
}
