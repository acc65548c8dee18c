package engine

import (
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubectl-gpu/kubectl-gpu/api/reservation"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
	"github.com/kubectl-gpu/kubectl-gpu/scheduler/planner"
)

// errPreparing is for a disk that the controller is about to make. It passes in
// a moment, so it has no words for the user.
var errPreparing = errors.New("")

func (e *Engine) setDisk(disk *v1alpha1.Disk, exists bool) {
	key := types.NamespacedName{Namespace: disk.Namespace, Name: disk.Name}
	if e.disks[key] = disk; !exists {
		delete(e.disks, key)
	}
	e.recheckClaim(disk.Name)
	e.pollAt = time.Time{}
}

func (e *Engine) diskOf(entry *entry) *v1alpha1.Disk {
	return e.disks[types.NamespacedName{Namespace: entry.live.First().Namespace, Name: entry.live.DiskID}]
}

func (e *Engine) recheckClaim(name string) {
	for entry := range e.waiting {
		if slices.ContainsFunc(entry.live.First().Spec.Volumes, func(v corev1.Volume) bool {
			return v.PersistentVolumeClaim != nil && v.PersistentVolumeClaim.ClaimName == name
		}) {
			e.stale.Insert(entry)
		}
	}
}

// checkDisk says why a reservation cannot have its disk yet.
func (e *Engine) checkDisk(entry *entry) error {
	switch disk := e.diskOf(entry); {
	case entry.live.DiskID == "":
		return nil
	case disk == nil:
		return errPreparing
	case disk.Spec.Owner != entry.live.Owner:
		return errors.New("its disk now belongs to someone else")
	case disk.Spec.Deleted:
		return fmt.Errorf("its disk was deleted; `kubectl gpu disk undelete %s` brings it back", disk.Spec.Name)
	case disk.Status.Message != "":
		return errors.New("its disk " + disk.Status.Message)
	case disk.Status.Operation != nil:
		return errPreparing
	}
	return nil
}

// volumeAffinity returns where each of a reservation's bound volumes can be used.
func (e *Engine) volumeAffinity(entry *entry) ([]*corev1.NodeSelector, error) {
	if err := e.checkDisk(entry); err != nil {
		return nil, err
	}
	var selectors []*corev1.NodeSelector
	pod, core := entry.live.First(), e.Informers.Core().V1()
	for _, volume := range pod.Spec.Volumes {
		if volume.PersistentVolumeClaim == nil {
			continue
		}
		name := volume.PersistentVolumeClaim.ClaimName
		claim, err := core.PersistentVolumeClaims().Lister().PersistentVolumeClaims(pod.Namespace).Get(name)
		if err != nil || claim.DeletionTimestamp != nil {
			if name == entry.live.DiskID {
				return nil, errPreparing
			}
			return nil, fmt.Errorf("its volume claim %s does not exist", name)
		}
		if name == entry.live.DiskID && !reservation.IsOfDisk(claim, name) {
			return nil, errors.New("its disk " + reservation.ForeignClaim)
		}
		// An unbound claim gets its volume where the box lands.
		if pv, err := core.PersistentVolumes().Lister().Get(claim.Spec.VolumeName); err == nil && pv.Spec.NodeAffinity != nil && pv.Spec.NodeAffinity.Required != nil {
			selectors = append(selectors, pv.Spec.NodeAffinity.Required)
		}
	}
	return selectors, nil
}

// worthMoving is the least gain for which moving a disk is suggested.
const worthMoving = 30 * planner.Minute

// findSoonerZone notes whether a request that waits in its disk's zone could
// start sooner in another.
func (e *Engine) findSoonerZone(entry *entry, c constraints) {
	booking, _ := e.plan.Lookup(entry.request.ID)
	if entry.soonerZone = ""; entry.live.DiskID == "" || len(c.Volumes) == 0 || booking.Start < e.instant()+worthMoving {
		return
	}
	c.Volumes = nil
	anywhere := e.usePool(c)
	defer e.dropPool(anywhere)
	if other := e.plan.Elsewhere(e.instant(), entry.request.ID, anywhere.Pool); other.Start <= booking.Start-worthMoving && other.Start < planner.Never {
		entry.soonerZone = e.nodes[other.Nodes[0]].zone
	}
}
