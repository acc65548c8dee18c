// Package companions makes what a reservation needs beside its first pod: the
// owner's and guests' access, its isolation and, for a gang, its other ranks, names and key.
package companions

import (
	"context"
	"errors"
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
	live, err := boxes.Live(ctx, c.Client, request)
	if live == nil {
		return reconcile.Result{}, err
	}
	err = errors.Join(c.grantAccess(ctx, live), c.shareGuests(ctx, live), c.isolate(ctx, live))
	if live.Terms.Members > 1 {
		err = errors.Join(err, c.completeGang(ctx, live))
	}
	if apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
		err = nil
	}
	return reconcile.Result{}, err
}

// ensure creates or updates a companion. Every member owns it, so it lasts
// until the last of them is gone.
func (c *Controller) ensure(ctx context.Context, live *reservation.Live, object client.Object, fill func()) error {
	object.SetNamespace(live.First().Namespace)
	_, err := controllerutil.CreateOrUpdate(ctx, c.Client, object, func() error {
		object.SetLabels(map[string]string{keys.Lead: string(live.UID)})
		object.SetOwnerReferences(owners(live))
		fill()
		return nil
	})
	// The cache is behind an earlier write, whose event will bring us back.
	if apierrors.IsAlreadyExists(err) || apierrors.IsConflict(err) {
		return nil
	}
	return err
}

func owners(live *reservation.Live) []metav1.OwnerReference {
	var references []metav1.OwnerReference
	for _, pod := range live.Members() {
		references = append(references, metav1.OwnerReference{APIVersion: "v1", Kind: "Pod", Name: pod.Name, UID: pod.UID})
	}
	return references
}

// grantAccess lets the owner and guests reach the reservation's pods, and no others.
func (c *Controller) grantAccess(ctx context.Context, live *reservation.Live) error {
	name := metav1.ObjectMeta{Name: reservation.AccessName(live.ID)}
	role, binding := &rbacv1.Role{ObjectMeta: name}, &rbacv1.RoleBinding{ObjectMeta: name}
	err := c.ensure(ctx, live, role, func() {
		var pods []string
		for _, pod := range live.Members() {
			pods = append(pods, pod.Name)
		}
		role.Rules = []rbacv1.PolicyRule{
			{APIGroups: []string{""}, Resources: []string{"pods/portforward", "pods/exec"}, Verbs: []string{"get", "create"}, ResourceNames: pods},
			{APIGroups: []string{""}, Resources: []string{"pods/log"}, Verbs: []string{"get"}, ResourceNames: pods},
		}
	})
	if err != nil {
		return err
	}
	return c.ensure(ctx, live, binding, func() {
		binding.RoleRef = rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "Role", Name: role.Name}
		binding.Subjects = nil
		for _, user := range append([]string{live.Owner}, live.Guests...) {
			binding.Subjects = append(binding.Subjects, live.Subjects(user)...)
		}
	})
}

// shareGuests brings every member's guest list, labels and guest keys into line
// with the guest list of the first.
func (c *Controller) shareGuests(ctx context.Context, live *reservation.Live) error {
	var err error
	for _, pod := range live.Members() {
		if patch := reservation.SetGuests(pod, live.Guests); len(patch.Labels)+len(patch.Annotations) > 0 {
			err = errors.Join(err, boxes.Patch(ctx, c.Client, pod, patch))
		}
	}
	return err
}
