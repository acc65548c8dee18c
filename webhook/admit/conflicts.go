package admit

import (
	"cmp"
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kubectl-gpu/kubectl-gpu/api/human"
	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/reservation"
)

type diskBusy struct{ error }

// checkConflicts refuses a box that clashes with another of its owner's. The
// cache can be behind a cancellation, so a refusal is checked past it.
func (h *Handler) checkConflicts(ctx context.Context, facts *Facts, pod *corev1.Pod) error {
	var others corev1.PodList
	namespace := client.InNamespace(facts.Namespace.Name)
	err := h.Cache.List(ctx, &others, namespace, client.MatchingFields{byOwner: keys.Hash(facts.Owner)}, client.UnsafeDisableDeepCopy)
	if err != nil || conflict(facts, pod, others.Items) == nil {
		return err
	}
	others = corev1.PodList{}
	if err := h.API.List(ctx, &others, namespace, client.MatchingLabels{keys.UserLabel(facts.Owner): keys.RoleOwner, keys.Rank: "0"}); err != nil {
		return err
	}
	return conflict(facts, pod, others.Items)
}

func conflict(facts *Facts, pod *corev1.Pod, others []corev1.Pod) error {
	own, err := reservation.From([]*corev1.Pod{pod})
	if err != nil {
		return err
	}
	var busy error
	all := reservation.Group(others)
	for _, other := range all {
		// A gang is seen here by its rank 0 alone, so only that pod's own end counts.
		first := other.First()
		if _, ended := first.Annotations[keys.EndReason]; ended || reservation.Stopped(first) || first.DeletionTimestamp != nil || first.Name == pod.Name || other.Owner != own.Owner {
			continue
		}
		if other.Name == own.Name {
			return fmt.Errorf("you already have a reservation named %s; choose another name, or end it with `kubectl gpu cancel %[1]s`", own.Name)
		}
		// Whether a booking's window clashes is for the plan to say.
		bookedAhead := other.StartedAt == nil && !other.Terms.At.IsZero()
		if own.DiskID == "" || other.DiskID != own.DiskID || bookedAhead || !own.Terms.At.IsZero() || pod.Annotations[keys.IfDiskBusy] == "wait" {
			continue
		}
		holder := other.Name + ", which is queued"
		if other.ExpiresAt != nil {
			holder = other.Name + ", which ends " + human.Relative(other.ExpiresAt.Time, facts.Now)
		}
		if busy == nil || other.ExpiresAt != nil {
			busy = diskBusy{fmt.Errorf("your disk %s is taken by %s. Use --if-disk-busy wait to queue for it, --if-disk-busy clone for a copy, --disk NAME for another, or --disk none", own.Disk, holder)}
		}
	}
	return cmp.Or(busy, checkQueued(facts, pod, all))
}
