// Package prepull has nodes pull images before a box needs them, with pods that
// exit as soon as they start.
package prepull

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/clock"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/kubectl-gpu/kubectl-gpu/api/hardware"
	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/reservation"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
	"github.com/kubectl-gpu/kubectl-gpu/controller/boxes"
)

const (
	// pullLabel marks our pods. No user can set it.
	pullLabel = keys.Prefix + "pull"
	// maxPulls spares the registry.
	maxPulls = 20
	// again is when a pull is repeated, since a kubelet deletes images that go unused.
	again = 6 * time.Hour
	// longestPull ends one that hangs.
	longestPull = time.Hour
)

// Controller reconciles every node's pulls at once.
type Controller struct {
	Client       client.Client
	Clock        clock.PassiveClock
	SidecarImage string

	// began holds when each pull's pod was made, by its name. Losing it costs a pod that finds its image there.
	began map[string]time.Time
}

// Setup registers the controller.
func (c *Controller) Setup(manager ctrl.Manager) error {
	c.began = map[string]time.Time{}
	return ctrl.NewControllerManagedBy(manager).Named("prepull").
		Watches(&v1alpha1.GPUPolicy{}, boxes.EnqueueAll).Watches(&v1alpha1.GPUPlan{}, boxes.EnqueueAll).Watches(&corev1.Namespace{}, boxes.EnqueueAll).
		Watches(&corev1.Node{}, boxes.EnqueueAll, boxes.OnChange(func(a, b *corev1.Node) bool {
			return hardware.Unusable(a) == hardware.Unusable(b) && hardware.HasGPUs(a) == hardware.HasGPUs(b)
		})).
		Watches(&corev1.Pod{}, boxes.EnqueueAll, builder.WithPredicates(predicate.NewPredicateFuncs(func(pod client.Object) bool { return pod.GetLabels()[pullLabel] != "" }))).
		Complete(c)
}

// Reconcile implements reconcile.Reconciler.
func (c *Controller) Reconcile(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
	var policies v1alpha1.GPUPolicyList
	if err := c.Client.List(ctx, &policies); err != nil || !policies.Settings().Images.PrePull && len(c.began) == 0 {
		return reconcile.Result{}, err
	}
	var pods corev1.PodList
	// Without the pulls under way, the limit on them could not be kept.
	err := c.Client.List(ctx, &pods, client.HasLabels{pullLabel}, client.UnsafeDisableDeepCopy)
	if err != nil {
		return reconcile.Result{}, fmt.Errorf("listing the pods that pull images: %w", err)
	}
	pulling := 0
	for i := range pods.Items {
		// A pull that fails is not tried again: the box's own says why.
		if pod := &pods.Items[i]; reservation.Stopped(pod) || reservation.Stuck(pod) != nil {
			err = errors.Join(err, client.IgnoreNotFound(c.Client.Delete(ctx, pod, client.Preconditions{UID: &pod.UID})))
		} else {
			pulling++
		}
	}
	maps.DeleteFunc(c.began, func(_ string, at time.Time) bool { return c.Clock.Since(at) > again })
	wanted, listErr := c.wanted(ctx, policies.Settings())
	for _, pull := range wanted {
		if _, done := c.began[pull.name()]; !done && pulling < maxPulls {
			// A namespace that refuses the pod must not be asked again at once.
			c.began[pull.name()] = c.Clock.Now()
			pulling++
			err = errors.Join(err, client.IgnoreAlreadyExists(c.Client.Create(ctx, c.pod(pull))))
		}
	}
	if err := errors.Join(err, listErr); err != nil {
		return reconcile.Result{}, err
	}
	return reconcile.Result{RequeueAfter: again / 6}, nil
}

// pull is an image for a node, and the credentials to pull it with.
type pull struct {
	node             *corev1.Node
	image, namespace string
	secrets          []corev1.LocalObjectReference
}

func (p pull) name() string {
	return keys.PrivatePrefix + "pull-" + keys.Hash(string(p.node.UID), p.image)[:12]
}

// wanted returns the pulls of queued requests, and then those of the default image.
func (c *Controller) wanted(ctx context.Context, policy v1alpha1.GPUPolicySpec) (pulls []pull, err error) {
	if !policy.Images.PrePull {
		return nil, nil
	}
	var nodes corev1.NodeList
	var plans v1alpha1.GPUPlanList
	var namespaces corev1.NamespaceList
	err = errors.Join(c.Client.List(ctx, &nodes, client.UnsafeDisableDeepCopy), c.Client.List(ctx, &plans, client.UnsafeDisableDeepCopy),
		c.Client.List(ctx, &namespaces, client.MatchingLabels{keys.Enabled: "true"}))
	enabled := slices.DeleteFunc(namespaces.Items, func(ns corev1.Namespace) bool { return ns.DeletionTimestamp != nil })
	if err != nil || len(enabled) == 0 {
		return nil, err
	}
	home := slices.MinFunc(enabled, func(a, b corev1.Namespace) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) }).Name
	usable := map[string]*corev1.Node{}
	var defaults []pull
	for i := range nodes.Items {
		if node := &nodes.Items[i]; hardware.Unusable(node) == "" && labels.ValidatedSetSelector(policy.NodeSelector).Matches(labels.Set(node.Labels)) {
			if usable[node.Name] = node; hardware.HasGPUs(node) {
				defaults = append(defaults, pull{node: node, image: policy.ImageFor(node.Labels[corev1.LabelArchStable]), namespace: home})
			}
		}
	}
	for _, plan := range plans.Items {
		for _, booking := range plan.Bookings {
			pods, _ := boxes.Pods(ctx, c.Client, reconcile.Request{NamespacedName: client.ObjectKey{Name: string(booking.UID)}}) // A cache cannot fail.
			for _, name := range booking.Nodes {
				if usable[name] != nil && len(pods) > 0 && pods[0].Spec.NodeName == "" {
					pulls = append(pulls, pull{usable[name], pods[0].Spec.Containers[0].Image, pods[0].Namespace, pods[0].Spec.ImagePullSecrets})
				}
			}
		}
	}
	return append(pulls, defaults...), nil
}

func (c *Controller) pod(p pull) *corev1.Pod {
	pod := boxes.ToolPod(c.SidecarImage, corev1.Container{
		Name: "pull", Image: p.image, Command: []string{keys.BoxBinary, "wait"},
		SecurityContext: &corev1.SecurityContext{RunAsUser: new(int64(65532)), AllowPrivilegeEscalation: new(false), ReadOnlyRootFilesystem: new(true)},
	}, longestPull)
	pod.Namespace, pod.Name, pod.Labels = p.namespace, p.name(), map[string]string{pullLabel: "true"}
	pod.Spec.NodeName, pod.Spec.ImagePullSecrets = p.node.Name, p.secrets
	return pod
}
