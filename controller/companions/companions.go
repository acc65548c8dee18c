// Package companions makes what a reservation needs beside its first pod: the
// owner's and guests' access and, for a gang, its other ranks, names, key and network.
package companions

import (
	"context"
	"errors"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/reservation"
	"github.com/kubectl-gpu/kubectl-gpu/controller/boxes"
)

// Controller reconciles one reservation's companions.
type Controller struct {
	Client client.Client
}

// Setup registers the controller.
func (c *Controller) Setup(manager ctrl.Manager) error {
	for _, kind := range []client.Object{&rbacv1.Role{}, &rbacv1.RoleBinding{}} {
		if err := manager.GetFieldIndexer().IndexField(context.Background(), kind, byLead, leadOf); err != nil {
			return fmt.Errorf("indexing %T: %w", kind, err)
		}
	}
	return ctrl.NewControllerManagedBy(manager).Named("companions").
		WithOptions(controller.Options{MaxConcurrentReconciles: boxes.Workers}).
		Watches(&corev1.Pod{}, boxes.Enqueue, boxes.OnChange(sameAccess)).Watches(&corev1.Service{}, boxes.Enqueue).
		Watches(&rbacv1.Role{}, boxes.Enqueue).Watches(&rbacv1.RoleBinding{}, boxes.Enqueue).
		Complete(c)
}

// sameAccess reports whether a change to a pod, such as its start, is none of this controller's business.
func sameAccess(a, b *corev1.Pod) bool {
	kept := func(from, in map[string]string) bool {
		for key, value := range from {
			// Users' labels, logins and keys have prefixes of their own, within our domain.
			if in[key] != value && (key == keys.Guests || strings.Contains(key, "."+keys.Prefix)) {
				return false
			}
		}
		return true
	}
	return a.UID == b.UID && kept(a.Labels, b.Labels) && kept(b.Labels, a.Labels) && kept(a.Annotations, b.Annotations) && kept(b.Annotations, a.Annotations)
}

// Reconcile implements reconcile.Reconciler.
func (c *Controller) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	pods, err := boxes.Pods(ctx, c.Client, request)
	if err != nil {
		return reconcile.Result{}, err
	}
	if len(pods) == 0 {
		return reconcile.Result{}, c.revokeAccess(ctx, request)
	}
	live, err := boxes.Believed(ctx, c.Client, pods)
	if live == nil {
		return reconcile.Result{}, err
	}
	// Access follows the pods and the guests to the last, through the grace too.
	err = errors.Join(c.grantAccess(ctx, live), c.shareGuests(ctx, live))
	if live.Terms.Members > 1 && !live.State.Final() {
		err = errors.Join(err, c.joinGang(ctx, live), c.completeGang(ctx, live))
	}
	if apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
		err = nil
	}
	return reconcile.Result{}, err
}

// ensure creates or updates a companion, and reports whether it is now known to be
// as wanted. Every member owns it, so it lasts until the last of them is gone. An
// object that has its name and was not made for this reservation is left alone.
func (c *Controller) ensure(ctx context.Context, live *reservation.Live, object client.Object, fill func()) (done bool, err error) {
	object.SetNamespace(live.First().Namespace)
	_, err = controllerutil.CreateOrUpdate(ctx, c.Client, object, func() error {
		if object.GetUID() != "" && object.GetLabels()[keys.Lead] != string(live.UID) {
			return errors.New("it was not made for this reservation")
		}
		object.SetLabels(map[string]string{keys.Lead: string(live.UID)})
		object.SetOwnerReferences(owners(live))
		fill()
		return nil
	})
	// If the cache is only behind an earlier write, that write's event will bring us back.
	if apierrors.IsAlreadyExists(err) || apierrors.IsConflict(err) {
		return false, nil
	}
	if err != nil {
		return false, fmt.Errorf("keeping %T %s: %w", object, object.GetName(), err)
	}
	return true, nil
}

func owners(live *reservation.Live) []metav1.OwnerReference {
	var references []metav1.OwnerReference
	for _, pod := range live.Members() {
		references = append(references, metav1.OwnerReference{APIVersion: "v1", Kind: "Pod", Name: pod.Name, UID: pod.UID})
	}
	return references
}
