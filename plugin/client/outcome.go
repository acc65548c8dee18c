package client

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/reservation"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
)

// recordPatience is far longer than a running controller takes to close a record.
const recordPatience = 10 * time.Second

// WaitForOutcome returns a job once it has its ExitStatus. If its node or the
// controller is away, and none has come when one is overdue, it is unfinished.
func (c *Client) WaitForOutcome(ctx context.Context, job *Box) (*Box, error) {
	if job.ExitStatus != nil {
		return job, nil
	}
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	podChanges := follow[corev1.Pod](ctx, fail, c.Pods(), metav1.ListOptions{LabelSelector: keys.ID + "=" + job.ID})
	ownRecord := metav1.ListOptions{FieldSelector: "metadata.name=" + string(job.UID)}
	recordChanges := follow[v1alpha1.ReservationRecord](ctx, fail, c.Custom.Records(c.Namespace), ownRecord)
	var pods []corev1.Pod
	var records []v1alpha1.ReservationRecord
	var hasPods bool
	var overdue, podsGone <-chan time.Time
	for job.ExitStatus == nil {
		select {
		case pods, hasPods = <-podChanges:
		case records = <-recordChanges:
		case <-overdue:
			return unfinished(job), nil
		case <-podsGone:
			return unfinished(c.ending(ctx, job)), nil
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
		if !hasPods {
			continue
		}
		boxes := merge(pods, records)
		if i := slices.IndexFunc(boxes, func(b *Box) bool { return b.UID == job.UID }); i >= 0 {
			job = boxes[i]
		}
		if len(pods) == 0 && podsGone == nil {
			podsGone = time.After(recordPatience)
		}
		if job.State.Final() && job.Live != nil && overdue == nil {
			overdue = time.After(job.Live.Terms.Grace.D() + job.Live.Terms.Teardown.D() + recordPatience)
		}
	}
	return job, nil
}

func unfinished(job *Box) *Box {
	ended := *job
	if ended.ExitStatus == nil {
		ended.ExitStatus = new(reservation.Unfinished)
	}
	return &ended
}

// Refresh returns a reservation as it is now.
func (c *Client) Refresh(ctx context.Context, box *Box) (*Box, error) {
	return c.Find(ctx, box.Owner+"/"+box.ID)
}

// IsRunningJob reports whether a job's rank 0 is there to connect to. It still is while its programs save.
func (b *Box) IsRunningJob() bool {
	if !b.Options.Job || b.Live == nil || b.ExitStatus != nil {
		return false
	}
	lead := b.Live.Pods[0]
	return lead != nil && reservation.HasRun(lead) && !reservation.Stopped(lead)
}

// StoresJob reports whether a job's log and files outlast its box.
func (b *Box) StoresJob() bool {
	return b.Options.Job && (b.DiskID != "" || b.Options.SharedFolder)
}

// AwaitsFetch reports whether a job's box stays until its results are fetched.
func (b *Box) AwaitsFetch() bool { return b.Live != nil && !b.State.Final() && b.Live.AwaitsFetch() }
