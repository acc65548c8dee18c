package admit

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
)

// writePatience is far longer than the API server takes to store what it has admitted.
const writePatience = 3 * time.Second

// inTurn runs check on the owner's disks as they are once every change that was let
// in earlier is stored, so that two at one instant cannot both take a name or the
// last of a quota. A Lease names the last change, for all the webhook's replicas.
func (h *Handler) inTurn(ctx context.Context, request admission.Request, facts *Facts, disk *v1alpha1.Disk, check func() error) error {
	key := client.ObjectKey{Namespace: keys.SystemNamespace, Name: "disks-" + keys.Hash(request.Namespace, facts.Owner)}
	for {
		lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name}}
		if err := h.API.Get(ctx, key, lease); client.IgnoreNotFound(err) != nil {
			return failed("reading the last change to your disks", err)
		}
		if err := h.refreshDisks(ctx, facts); err != nil {
			return err
		}
		if err := check(); err != nil || isDryRun(request) {
			return err
		}
		if !h.isUnderWay(lease, facts.Disks, disk) {
			err := h.takeTurn(ctx, lease, disk)
			if !apierrors.IsConflict(err) && !apierrors.IsAlreadyExists(err) {
				return failed("noting the change to your disks", err)
			}
		}
		select {
		case <-ctx.Done():
			return errors.New("too many changes to your disks came at once; try again")
		case <-time.After(wait.Jitter(10*time.Millisecond, 4)):
		}
	}
}

// isUnderWay reports whether the lease names a change that may yet be stored.
func (h *Handler) isUnderWay(lease *coordinationv1.Lease, stored []v1alpha1.Disk, own *v1alpha1.Disk) bool {
	if lease.Spec.AcquireTime == nil || h.Clock.Since(lease.Spec.AcquireTime.Time) > writePatience {
		return false
	}
	id, text, _ := strings.Cut(ptr.Deref(lease.Spec.HolderIdentity, ""), "/")
	generation, _ := strconv.ParseInt(text, 10, 64) // takeTurn wrote it.
	// Of two changes to one version of a disk, the API server stores only one.
	if id == own.Name && generation == own.Generation {
		return false
	}
	return !slices.ContainsFunc(stored, func(disk v1alpha1.Disk) bool { return disk.Name == id && disk.Generation >= generation })
}

// takeTurn fails with a conflict if another change was let in since the lease was read.
func (h *Handler) takeTurn(ctx context.Context, lease *coordinationv1.Lease, disk *v1alpha1.Disk) error {
	lease.Spec.HolderIdentity = new(fmt.Sprintf("%s/%d", disk.Name, disk.Generation))
	lease.Spec.AcquireTime = new(metav1.NewMicroTime(h.Clock.Now()))
	if lease.ResourceVersion == "" {
		return h.Writer.Create(ctx, lease)
	}
	return h.Writer.Update(ctx, lease)
}
