package admit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kubectl-gpu/kubectl-gpu/api/human"
	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/reservation"
)

// checkConflicts refuses a box that clashes with another of its owner's. The
// cache can be behind a cancellation, so a refusal is checked past it. Between two
// requests for one name that arrive together, the scheduler decides.
func (h *Handler) checkConflicts(ctx context.Context, facts *Facts, pod *corev1.Pod) error {
	var cached, stored corev1.PodList
	namespace := client.InNamespace(facts.Namespace.Name)
	if err := h.Cache.List(ctx, &cached, namespace, client.MatchingFields{byOwner: keys.Hash(facts.Owner)}, client.UnsafeDisableDeepCopy); err != nil {
		return failed("listing your reservations", err)
	}
	if conflict(facts, pod, cached.Items) == nil {
		return nil
	}
	if err := h.API.List(ctx, &stored, namespace, client.MatchingLabels{keys.UserLabel(facts.Owner): keys.RoleOwner, keys.Rank: "0"}); err != nil {
		return failed("listing your reservations", err)
	}
	return conflict(facts, pod, stored.Items)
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
			return errors.New(reservation.NameTaken(own.Name))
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
			busy = refusal{fmt.Errorf("your disk %s is taken by %s. Use --if-disk-busy wait to queue for it, --if-disk-busy clone for a copy, --disk NAME for another, or --disk none", own.Disk, holder), reservation.DiskBusy}
		}
	}
	return cmp.Or(busy, checkQueued(facts, own, all))
}

// accessPatience is far longer than the controller takes to remove a Role.
const accessPatience = 3 * time.Second

func podsOpenedBy(role *rbacv1.Role) []string {
	if len(role.Rules) == 0 {
		return nil
	}
	return role.Rules[0].ResourceNames
}

// awaitOldAccess holds a pod back while the Role of an earlier box still names it,
// since that would open the new box to the old one's owner and guests.
func (h *Handler) awaitOldAccess(ctx context.Context, facts *Facts, podName string) error {
	key := client.ObjectKey{Namespace: facts.Namespace.Name, Name: podName}
	err := wait.PollUntilContextTimeout(ctx, 20*time.Millisecond, accessPatience, true, func(ctx context.Context) (bool, error) {
		var roles rbacv1.RoleList
		err := h.Cache.List(ctx, &roles, client.InNamespace(key.Namespace), client.MatchingFields{byPod: podName}, client.UnsafeDisableDeepCopy)
		if err != nil || len(roles.Items) == 0 {
			return true, err
		}
		// The earlier pod may be about to go, so its name is refused here and not left to the API server.
		if h.API.Get(ctx, key, &corev1.Pod{}) == nil {
			return false, refusal{fmt.Errorf("a pod named %s already exists", podName), metav1.StatusReasonAlreadyExists}
		}
		return false, nil
	})
	if wait.Interrupted(err) {
		return fmt.Errorf("access to an earlier pod named %s has not been removed yet; try again, or choose another name", podName)
	}
	return err
}
