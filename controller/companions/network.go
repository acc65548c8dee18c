package companions

import (
	"context"

	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/reservation"
)

// joinGang lets a gang's members reach each other. Package network has closed them to all else.
func (c *Controller) joinGang(ctx context.Context, live *reservation.Live) error {
	gang := &networkingv1.NetworkPolicy{ObjectMeta: metav1.ObjectMeta{Name: reservation.AccessName(live.ID)}}
	_, err := c.ensure(ctx, live, gang, func() {
		members := metav1.LabelSelector{MatchLabels: map[string]string{keys.ID: live.ID}}
		gang.Spec = networkingv1.NetworkPolicySpec{
			PodSelector: members, PolicyTypes: []networkingv1.PolicyType{networkingv1.PolicyTypeIngress},
			Ingress: []networkingv1.NetworkPolicyIngressRule{{From: []networkingv1.NetworkPolicyPeer{{PodSelector: &members}}}},
		}
	})
	return err
}
