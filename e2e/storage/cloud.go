// Package storage stands in for a cloud's CSI driver. A volume is a folder that
// belongs to one zone, and a snapshot is a copy that belongs to none.
package storage

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/storage/volume"
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/kubectl-gpu/kubectl-gpu/api/serve"
)

// Driver is the stand-in's name.
const Driver = "disks.sandbox.test"

// HoldAnnotation on a namespace keeps its snapshots from becoming ready.
const HoldAnnotation = "sandbox/hold-snapshots"

// cloud does the work of a driver's controller and its sidecars.
type cloud struct {
	client.Client
	dir string
}

// RunCloud keeps volumes and snapshots under dir until ctx ends.
func RunCloud(ctx context.Context, dir string) error {
	ctrl.SetLogger(klog.Background())
	config, err := ctrl.GetConfig()
	if err != nil {
		return err
	}
	manager, err := ctrl.NewManager(config, ctrl.Options{Scheme: serve.Scheme(), Metrics: server.Options{BindAddress: "0"}})
	if err != nil {
		return err
	}
	c := &cloud{manager.GetClient(), dir}
	watch := func(kind client.Object) *ctrl.Builder {
		return ctrl.NewControllerManagedBy(manager).WithOptions(controller.Options{MaxConcurrentReconciles: 4}).For(kind)
	}
	if err := errors.Join(os.MkdirAll(dir, 0o755),
		watch(&corev1.PersistentVolumeClaim{}).Complete(reconcile.AsReconciler(c.Client, each[*corev1.PersistentVolumeClaim](c.provision))),
		watch(&corev1.PersistentVolume{}).Complete(reconcile.AsReconciler(c.Client, each[*corev1.PersistentVolume](c.reclaim))),
		watch(&snapshotv1.VolumeSnapshotContent{}).Complete(reconcile.AsReconciler(c.Client, each[*snapshotv1.VolumeSnapshotContent](c.snapshot))),
	); err != nil {
		return err
	}
	return manager.Start(ctx)
}

var errHeld = errors.New("held")

type each[T client.Object] func(context.Context, T) error

func (f each[T]) Reconcile(ctx context.Context, object T) (reconcile.Result, error) {
	err := f(ctx, object)
	if errors.Is(err, errHeld) {
		return reconcile.Result{RequeueAfter: 200 * time.Millisecond}, nil
	}
	return reconcile.Result{}, err
}

// create makes a folder, as a copy of another if one is named. It is safe to repeat.
func (c *cloud) create(name, from string) error {
	path := filepath.Join(c.dir, name)
	if _, err := os.Stat(path); err == nil || from == "" {
		return os.MkdirAll(path, 0o755)
	}
	if err := os.RemoveAll(path + ".partial"); err != nil {
		return err
	}
	if output, err := exec.Command("cp", "-a", filepath.Join(c.dir, from), path+".partial").CombinedOutput(); err != nil {
		return fmt.Errorf("copying %s: %w: %s", from, err, output)
	}
	return os.Rename(path+".partial", path)
}

func (c *cloud) provision(ctx context.Context, claim *corev1.PersistentVolumeClaim) error {
	if claim.Annotations[volume.AnnStorageProvisioner] != Driver || claim.DeletionTimestamp != nil {
		return nil
	}
	if claim.Spec.VolumeName != "" {
		return c.grow(ctx, claim)
	}
	name := "volume-" + string(claim.UID)
	pv := &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{volume.AnnDynamicallyProvisioned: Driver}},
		Spec: corev1.PersistentVolumeSpec{
			Capacity: claim.Spec.Resources.Requests, AccessModes: claim.Spec.AccessModes, StorageClassName: *claim.Spec.StorageClassName,
			PersistentVolumeReclaimPolicy: corev1.PersistentVolumeReclaimDelete,
			ClaimRef:                      &corev1.ObjectReference{APIVersion: "v1", Kind: "PersistentVolumeClaim", Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID},
			PersistentVolumeSource:        corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: Driver, VolumeHandle: name}},
		},
	}
	if !slices.Contains(claim.Spec.AccessModes, corev1.ReadWriteMany) {
		var node corev1.Node
		if err := c.Get(ctx, client.ObjectKey{Name: claim.Annotations[volume.AnnSelectedNode]}, &node); err != nil {
			return err
		}
		pv.Spec.NodeAffinity = &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
			MatchExpressions: []corev1.NodeSelectorRequirement{{Key: corev1.LabelTopologyZone, Operator: corev1.NodeSelectorOpIn, Values: []string{node.Labels[corev1.LabelTopologyZone]}}},
		}}}}
	}
	from := ""
	if source := claim.Spec.DataSource; source != nil {
		var snapshot snapshotv1.VolumeSnapshot
		if err := c.Get(ctx, client.ObjectKey{Namespace: claim.Namespace, Name: source.Name}, &snapshot); err != nil {
			return err
		}
		status := snapshot.Status
		if status == nil || status.RestoreSize == nil || status.RestoreSize.Cmp(*claim.Spec.Resources.Requests.Storage()) > 0 {
			return fmt.Errorf("snapshot %s is not ready, or is larger than the claim", source.Name)
		}
		from = *status.BoundVolumeSnapshotContentName
	}
	if err := c.create(name, from); err != nil {
		return err
	}
	return client.IgnoreAlreadyExists(c.Create(ctx, pv))
}

func (c *cloud) grow(ctx context.Context, claim *corev1.PersistentVolumeClaim) error {
	if claim.Status.Phase != corev1.ClaimBound || claim.Spec.Resources.Requests.Storage().Cmp(*claim.Status.Capacity.Storage()) <= 0 {
		return nil
	}
	var pv corev1.PersistentVolume
	if err := c.Get(ctx, client.ObjectKey{Name: claim.Spec.VolumeName}, &pv); err != nil {
		return err
	}
	pv.Spec.Capacity, claim.Status.Capacity = claim.Spec.Resources.Requests, claim.Spec.Resources.Requests
	if err := c.Update(ctx, &pv); err != nil {
		return err
	}
	return c.Status().Update(ctx, claim)
}

func (c *cloud) reclaim(ctx context.Context, pv *corev1.PersistentVolume) error {
	if pv.Spec.CSI == nil || pv.Spec.CSI.Driver != Driver || pv.Status.Phase != corev1.VolumeReleased || pv.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimDelete {
		return nil
	}
	if err := os.RemoveAll(filepath.Join(c.dir, pv.Name)); err != nil {
		return err
	}
	return client.IgnoreNotFound(c.Delete(ctx, pv))
}

func (c *cloud) snapshot(ctx context.Context, content *snapshotv1.VolumeSnapshotContent) error {
	if content.DeletionTimestamp != nil {
		controllerutil.RemoveFinalizer(content, "snapshot.storage.kubernetes.io/volumesnapshotcontent-bound-protection")
		if err := os.RemoveAll(filepath.Join(c.dir, content.Name)); err != nil {
			return err
		}
		return client.IgnoreNotFound(c.Update(ctx, content))
	}
	if content.Spec.Driver != Driver || content.Status != nil || content.Spec.Source.VolumeHandle == nil {
		return nil
	}
	var namespace corev1.Namespace
	var pv corev1.PersistentVolume
	if err := c.Get(ctx, client.ObjectKey{Name: content.Spec.VolumeSnapshotRef.Namespace}, &namespace); err != nil {
		return err
	}
	if err := c.Get(ctx, client.ObjectKey{Name: *content.Spec.Source.VolumeHandle}, &pv); err != nil {
		return err
	}
	if err := c.create(content.Name, *content.Spec.Source.VolumeHandle); err != nil {
		return err
	}
	if namespace.Annotations[HoldAnnotation] != "" {
		return errHeld
	}
	size := pv.Spec.Capacity.Name(corev1.ResourceStorage, resource.BinarySI).Value()
	content.Status = &snapshotv1.VolumeSnapshotContentStatus{SnapshotHandle: &content.Name, CreationTime: new(time.Now().UnixNano()), RestoreSize: &size, ReadyToUse: new(true)}
	return c.Status().Update(ctx, content)
}
