package companions

import (
	"context"
	"errors"
	"fmt"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/reservation"
	"github.com/kubectl-gpu/kubectl-gpu/controller/boxes"
)

// grantAccess lets the owner and guests reach the reservation's pods, and no others.
func (c *Controller) grantAccess(ctx context.Context, live *reservation.Live) error {
	name := metav1.ObjectMeta{Name: reservation.AccessName(live.ID)}
	role, binding := &rbacv1.Role{ObjectMeta: name}, &rbacv1.RoleBinding{ObjectMeta: name}
	done, err := c.ensure(ctx, live, role, func() {
		var pods []string
		for _, pod := range live.Members() {
			pods = append(pods, pod.Name)
		}
		role.Rules = []rbacv1.PolicyRule{
			{APIGroups: []string{""}, Resources: []string{"pods/portforward", "pods/exec"}, Verbs: []string{"get", "create"}, ResourceNames: pods},
			{APIGroups: []string{""}, Resources: []string{"pods/log"}, Verbs: []string{"get"}, ResourceNames: pods},
		}
	})
	if !done {
		return err
	}
	_, err = c.ensure(ctx, live, binding, func() {
		binding.RoleRef = rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "Role", Name: role.Name}
		binding.Subjects = nil
		for _, user := range append([]string{live.Owner}, live.Guests...) {
			binding.Subjects = append(binding.Subjects, live.Subjects(user)...)
		}
	})
	return err
}

// byLead finds the Role and RoleBinding of a reservation.
const byLead = "lead"

func leadOf(object client.Object) []string {
	if lead := object.GetLabels()[keys.Lead]; lead != "" {
		return []string{lead}
	}
	return nil
}

// revokeAccess removes the Role and RoleBinding of a reservation whose pods are gone.
// They name pods by name alone, and a delete can tell Kubernetes to leave them behind.
func (c *Controller) revokeAccess(ctx context.Context, request reconcile.Request) error {
	for _, list := range []client.ObjectList{&rbacv1.RoleList{}, &rbacv1.RoleBindingList{}} {
		if err := c.Client.List(ctx, list, client.InNamespace(request.Namespace), client.MatchingFields{byLead: request.Name}); err != nil {
			return fmt.Errorf("listing %T: %w", list, err)
		}
		err := meta.EachListItem(list, func(item runtime.Object) error {
			object, _ := item.(client.Object) // Every item of these lists is one.
			return client.IgnoreNotFound(c.Client.Delete(ctx, object))
		})
		if err != nil {
			return fmt.Errorf("revoking access to reservation %s: %w", request.Name, err)
		}
	}
	return nil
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
