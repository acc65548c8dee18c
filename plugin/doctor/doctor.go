// Package doctor checks a cluster, and gives the fix for each fault.
package doctor

import (
	"context"
	"slices"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubectl-gpu/kubectl-gpu/plugin/client"
)

// Status says how a check went.
type Status string

// A Fault stops something from working. A Warning may be what was meant.
const (
	OK      Status = "ok"
	Warning Status = "warning"
	Fault   Status = "fault"
	// Skipped checks need rights that the user lacks.
	Skipped Status = "skipped"
)

// Finding is one result of a check.
type Finding struct {
	Check   string `json:"check"`
	Status  Status `json:"status"`
	Message string `json:"message"`
	Fix     string `json:"fix,omitempty"`
}

// exam is one check in progress.
type exam struct {
	*client.Client
	fleet    *client.Fleet
	findings []Finding
}

func (e *exam) find(status Status, message, fix string) {
	e.findings = append(e.findings, Finding{Status: status, Message: message, Fix: fix})
}

// Examine runs every check at once. Each returns what to say if it finds nothing.
func Examine(ctx context.Context, c *client.Client) ([]Finding, error) {
	fleet, err := c.Fleet(ctx)
	if err != nil {
		return nil, err
	}
	checks := []struct {
		name string
		run  func(*exam, context.Context) (string, error)
	}{
		{"versions", (*exam).versions}, {"components", (*exam).components}, {"guards", (*exam).guards},
		{"identity", (*exam).identity}, {"namespace", (*exam).namespace}, {"rights", (*exam).rights},
		{"policy", (*exam).policy}, {"types", (*exam).types}, {"nodes", (*exam).nodes}, {"processes", (*exam).processes},
		{"promises", (*exam).promises}, {"fleet", (*exam).extras},
		{"storage", (*exam).storage}, {"snapshots", (*exam).snapshots}, {"ssh", (*exam).ssh},
	}
	found := make([][]Finding, len(checks))
	var all sync.WaitGroup
	for i, check := range checks {
		all.Go(func() {
			e := &exam{Client: c, fleet: fleet}
			switch fine, err := check.run(e, ctx); {
			case apierrors.IsForbidden(err):
				e.find(Skipped, "this needs an admin's rights", "")
			case err != nil:
				e.find(Fault, client.Explain(err).Error(), "Run this again, and if it lasts, tell an admin.")
			case e.findings == nil:
				e.find(OK, fine, "")
			}
			for j := range e.findings {
				e.findings[j].Check = check.name
			}
			found[i] = e.findings
		})
	}
	all.Wait()
	return slices.Concat(found...), ctx.Err()
}
