// Package disks keeps each Disk's claim and snapshots.
//
// The controller can be killed between any two writes. So each pass reads the
// disk, its claim and its snapshots past the cache, stores what it is about to
// do in the status before doing it, and gives snapshots names that make taking
// one safe to repeat. A pass stops at its first error, so a step that destroys
// something runs only after all those before it have succeeded.
package disks

import (
	"context"
	"fmt"
	"strings"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/clock"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
	"github.com/kubectl-gpu/kubectl-gpu/controller/boxes"
)

// Controller reconciles one disk.
type Controller struct {
	Client client.Client
	API    client.Reader
	Clock  clock.PassiveClock
}

const byDisk = "disk"

// Setup registers the controller.
func (c *Controller) Setup(m ctrl.Manager) error {
	for _, kind := range []client.Object{&corev1.Pod{}, &v1alpha1.ReservationRecord{}} {
		if err := m.GetFieldIndexer().IndexField(context.Background(), kind, byDisk, diskIDs); err != nil {
			return fmt.Errorf("indexing %T by disk: %w", kind, err)
		}
	}
	toDisk := handler.EnqueueRequestsFromMapFunc(itsDisk)
	return ctrl.NewControllerManagedBy(m).Named("disks").
		WithOptions(controller.Options{MaxConcurrentReconciles: boxes.Workers}).
		For(&v1alpha1.Disk{}).
		Watches(&corev1.Pod{}, toDisk).
		Watches(&corev1.PersistentVolumeClaim{}, toDisk).
		Watches(&v1alpha1.ReservationRecord{}, toDisk).
		Watches(&v1alpha1.GPUPolicy{}, handler.EnqueueRequestsFromMapFunc(c.everyDisk)).
		WatchesRawSource(source.Func(c.enqueueArchives)).
		Complete(c)
}

func diskIDs(object client.Object) []string {
	id := object.GetLabels()[keys.DiskID]
	if id == "" {
		return nil
	}
	return []string{id}
}

func itsDisk(_ context.Context, object client.Object) []reconcile.Request {
	id := object.GetLabels()[keys.DiskID]
	// A claim that is not ours matters too, if it has a disk's name.
	_, isClaim := object.(*corev1.PersistentVolumeClaim)
	if isClaim && strings.HasPrefix(object.GetName(), keys.PrivatePrefix) {
		id = object.GetName()
	}
	if id == "" {
		return nil
	}
	return []reconcile.Request{{NamespacedName: client.ObjectKey{Namespace: object.GetNamespace(), Name: id}}}
}

func (c *Controller) everyDisk(ctx context.Context, _ client.Object) (requests []reconcile.Request) {
	var disks v1alpha1.DiskList
	_ = c.Client.List(ctx, &disks, client.UnsafeDisableDeepCopy) // A cache cannot fail.
	for i := range disks.Items {
		requests = append(requests, reconcile.Request{NamespacedName: client.ObjectKeyFromObject(&disks.Items[i])})
	}
	return requests
}

// enqueueArchives finds, at start-up, the disks of which only snapshots may be
// left. No watch would bring those up.
func (c *Controller) enqueueArchives(ctx context.Context, queue workqueue.TypedRateLimitingInterface[reconcile.Request]) error {
	var list snapshotv1.VolumeSnapshotList
	err := c.API.List(ctx, &list, client.HasLabels{keys.DiskID})
	if err != nil && !isUnavailable(err) {
		return fmt.Errorf("listing the snapshots of disks: %w", err)
	}
	for i := range list.Items {
		for _, request := range itsDisk(ctx, &list.Items[i]) {
			queue.Add(request)
		}
	}
	return nil
}

// Reconcile implements reconcile.Reconciler.
func (c *Controller) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	enabled, err := boxes.Enabled(ctx, c.Client, request.Namespace)
	if !enabled {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	p := &pass{Controller: c, disk: &v1alpha1.Disk{}}
	err = p.run(ctx, request.NamespacedName)
	if apierrors.IsConflict(err) || apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
		return reconcile.Result{}, nil // Whoever changed it has caused another pass.
	}
	if err != nil {
		return reconcile.Result{}, err
	}
	return reconcile.Result{RequeueAfter: p.next}, nil
}
