// Package readers lets users and admins read the types, plans and policy, and nobody
// else. Those are cluster-wide, so a role that is bound in a namespace cannot.
package readers

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/controller/boxes"
)

// Controller reconciles the two bindings named keys.AvailabilityRole.
type Controller struct {
	Client client.Client
}

// Setup registers the controller.
func (c *Controller) Setup(manager ctrl.Manager) error {
	ours := builder.WithPredicates(predicate.NewPredicateFuncs(func(object client.Object) bool {
		switch binding := object.(type) {
		case *rbacv1.RoleBinding:
			return makesReaders(binding.RoleRef) || binding.Name == keys.AvailabilityRole
		case *rbacv1.ClusterRoleBinding:
			return makesReaders(binding.RoleRef) || binding.Name == keys.AvailabilityRole
		}
		return false
	}))
	return ctrl.NewControllerManagedBy(manager).Named("readers").
		Watches(&rbacv1.RoleBinding{}, boxes.EnqueueAll, ours).Watches(&rbacv1.ClusterRoleBinding{}, boxes.EnqueueAll, ours).
		Watches(&corev1.Namespace{}, boxes.EnqueueAll).Complete(c)
}

func makesReaders(role rbacv1.RoleRef) bool {
	return role.Kind == "ClusterRole" && (role.Name == keys.UserRole || role.Name == keys.AdminRole)
}

// Reconcile implements reconcile.Reconciler.
func (c *Controller) Reconcile(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
	subjects, err := c.subjects(ctx)
	if err != nil {
		return reconcile.Result{}, err
	}
	var ofCluster rbacv1.ClusterRoleBinding
	if err := c.bind(ctx, "", &ofCluster, &ofCluster.Subjects, subjects); err != nil {
		return reconcile.Result{}, err
	}
	var ofSystem rbacv1.RoleBinding
	return reconcile.Result{}, c.bind(ctx, keys.SystemNamespace, &ofSystem, &ofSystem.Subjects, subjects)
}

// bind reads a binding, and stores it again if its subjects are not those wanted.
func (c *Controller) bind(ctx context.Context, namespace string, binding client.Object, subjects *[]rbacv1.Subject, wanted []rbacv1.Subject) error {
	if err := c.Client.Get(ctx, client.ObjectKey{Namespace: namespace, Name: keys.AvailabilityRole}, binding); err != nil {
		return fmt.Errorf("reading %T %s: %w", binding, keys.AvailabilityRole, err)
	}
	if slices.Equal(*subjects, wanted) {
		return nil
	}
	*subjects = wanted
	if err := c.Client.Update(ctx, binding); err != nil && !apierrors.IsConflict(err) {
		return fmt.Errorf("updating %T %s: %w", binding, keys.AvailabilityRole, err)
	}
	return nil // After a conflict, the other write's event brings us back.
}

// subjects returns the users and admins of every enabled namespace, in a fixed order.
func (c *Controller) subjects(ctx context.Context) ([]rbacv1.Subject, error) {
	var everywhere rbacv1.ClusterRoleBindingList
	var inNamespaces rbacv1.RoleBindingList
	for _, list := range []client.ObjectList{&everywhere, &inNamespaces} {
		if err := c.Client.List(ctx, list, client.UnsafeDisableDeepCopy); err != nil {
			return nil, fmt.Errorf("listing %T: %w", list, err)
		}
	}
	var subjects []rbacv1.Subject
	for _, binding := range everywhere.Items {
		if makesReaders(binding.RoleRef) {
			subjects = append(subjects, binding.Subjects...)
		}
	}
	for _, binding := range inNamespaces.Items {
		if !makesReaders(binding.RoleRef) {
			continue
		}
		enabled, err := boxes.Enabled(ctx, c.Client, binding.Namespace)
		if client.IgnoreNotFound(err) != nil {
			return nil, fmt.Errorf("reading namespace %s: %w", binding.Namespace, err)
		}
		if !enabled {
			continue
		}
		for _, subject := range binding.Subjects {
			if subject.Kind == rbacv1.ServiceAccountKind {
				subject.Namespace = cmp.Or(subject.Namespace, binding.Namespace)
			}
			subjects = append(subjects, subject)
		}
	}
	slices.SortFunc(subjects, func(a, b rbacv1.Subject) int {
		return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	return slices.Compact(subjects), nil
}
