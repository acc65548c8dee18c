package companions

import (
	"context"

	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/reservation"
)

var ingress = []networkingv1.PolicyType{networkingv1.PolicyTypeIngress}

// isolate lets nothing reach a box over the network but its own gang. One policy
// closes all the namespace's boxes, and each gang has another that opens it to
// itself. A port-forward is not subject to either.
func (c *Controller) isolate(ctx context.Context, live *reservation.Live) error {
	closed := &networkingv1.NetworkPolicy{ObjectMeta: metav1.ObjectMeta{Namespace: live.First().Namespace, Name: "kubectl-gpu-boxes"}}
	if c.Client.Get(ctx, client.ObjectKeyFromObject(closed), closed) != nil {
		closed.Spec.PolicyTypes = ingress
		closed.Spec.PodSelector.MatchExpressions = []metav1.LabelSelectorRequirement{{Key: keys.Reservation, Operator: metav1.LabelSelectorOpExists}}
		if err := client.IgnoreAlreadyExists(c.Client.Create(ctx, closed)); err != nil {
			return err
		}
	}
	if live.Terms.Members == 1 {
		return nil
	}
	gang := &networkingv1.NetworkPolicy{ObjectMeta: metav1.ObjectMeta{Name: reservation.AccessName(live.ID)}}
	return c.ensure(ctx, live, gang, func() {
		members := metav1.LabelSelector{MatchLabels: map[string]string{keys.ID: live.ID}}
		gang.Spec = networkingv1.NetworkPolicySpec{
			PodSelector: members, PolicyTypes: ingress, Ingress: []networkingv1.NetworkPolicyIngressRule{{From: []networkingv1.NetworkPolicyPeer{{PodSelector: &members}}}},
		}
	})
}
