// Package network closes each enabled namespace's boxes to incoming traffic, and
// keeps them from the cloud's metadata service. A port-forward is not subject to either.
package network

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/controller/boxes"
)

// policyName is that of the one NetworkPolicy for all of a namespace's boxes.
const policyName = "kubectl-gpu-boxes"

// Where the clouds' metadata services hand out a node's own credentials.
var (
	metadataIPv4 = []string{
		"169.254.169.254/32", // AWS, Google Cloud, Azure and most others
		"169.254.169.252/32", // GKE's metadata server
		"168.63.129.16/32",   // Azure's WireServer
		"100.100.100.200/32", // Alibaba Cloud
	}
	metadataIPv6 = []string{
		"fd00:ec2::254/128", // AWS
		"fd20:ce::254/128",  // Google Cloud
	}
)

// Controller reconciles one namespace's policy.
type Controller struct {
	Client client.Client
}

// Setup registers the controller.
func (c *Controller) Setup(manager ctrl.Manager) error {
	toNamespace := handler.EnqueueRequestsFromMapFunc(func(_ context.Context, policy client.Object) []reconcile.Request {
		if policy.GetLabels()[keys.Lead] != "" {
			return nil // A gang's own says nothing of outgoing traffic.
		}
		return []reconcile.Request{{NamespacedName: types.NamespacedName{Name: policy.GetNamespace()}}}
	})
	return ctrl.NewControllerManagedBy(manager).Named("network").
		For(&corev1.Namespace{}).Watches(&networkingv1.NetworkPolicy{}, toNamespace).Complete(c)
}

// Reconcile implements reconcile.Reconciler.
func (c *Controller) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	if enabled, err := boxes.Enabled(ctx, c.Client, request.Name); !enabled {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	var others networkingv1.NetworkPolicyList
	if err := c.Client.List(ctx, &others, client.InNamespace(request.Name), client.UnsafeDisableDeepCopy); err != nil {
		return reconcile.Result{}, fmt.Errorf("listing NetworkPolicies: %w", err)
	}
	policy := &networkingv1.NetworkPolicy{ObjectMeta: metav1.ObjectMeta{Namespace: request.Name, Name: policyName}}
	_, err := controllerutil.CreateOrUpdate(ctx, c.Client, policy, func() error {
		policy.Spec = networkingv1.NetworkPolicySpec{
			PodSelector: metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{{Key: keys.Reservation, Operator: metav1.LabelSelectorOpExists}}},
			PolicyTypes: []networkingv1.PolicyType{networkingv1.PolicyTypeIngress, networkingv1.PolicyTypeEgress},
		}
		// Policies add up, so our allowance would undo an admin's tighter rule.
		if !slices.ContainsFunc(others.Items, rulesEgress) {
			policy.Spec.Egress = Egress()
		}
		return nil
	})
	if err != nil && !apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
		return reconcile.Result{}, fmt.Errorf("keeping NetworkPolicy %s: %w", policyName, err)
	}
	return reconcile.Result{}, nil
}

// rulesEgress reports whether a policy is an admin's own for where every box may connect.
func rulesEgress(policy networkingv1.NetworkPolicy) bool {
	if policy.Name == policyName || !slices.Contains(policy.Spec.PolicyTypes, networkingv1.PolicyTypeEgress) {
		return false
	}
	selector, err := metav1.LabelSelectorAsSelector(&policy.Spec.PodSelector)
	// No box has these values, so only a selector that is not about one box matches them.
	return err == nil && selector.Matches(labels.Set{keys.Reservation: "-", keys.ID: "-", keys.Rank: "-"})
}

// Egress allows everything but the metadata services.
func Egress() []networkingv1.NetworkPolicyEgressRule {
	dns := intstr.FromInt32(53)
	return []networkingv1.NetworkPolicyEgressRule{
		{To: []networkingv1.NetworkPolicyPeer{
			{IPBlock: &networkingv1.IPBlock{CIDR: "0.0.0.0/0", Except: metadataIPv4}},
			{IPBlock: &networkingv1.IPBlock{CIDR: "::/0", Except: metadataIPv6}},
			// Some network plugins never match a pod by its address.
			{NamespaceSelector: &metav1.LabelSelector{}},
		}},
		// On Google Cloud and Azure, one of those addresses can also be the resolver.
		{Ports: []networkingv1.NetworkPolicyPort{{Protocol: new(corev1.ProtocolUDP), Port: &dns}, {Protocol: new(corev1.ProtocolTCP), Port: &dns}}},
	}
}
