// Package gitcache refreshes the git mirrors on a schedule, with a pod in each
// enabled namespace that has the cache's claim.
package gitcache

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/utils/clock"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/reservation"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
	"github.com/kubectl-gpu/kubectl-gpu/controller/boxes"
)

const (
	// podName is kept after it finishes, for its log and its time.
	podName = "kubectl-gpu-git-cache"
	// settingsKey tells which policy a pod was made for. No user can set it.
	settingsKey = keys.Prefix + "settings"
	// longestRefresh ends a refresh that hangs.
	longestRefresh = 6 * time.Hour
)

// Controller reconciles every namespace's cache at once.
type Controller struct {
	Client       client.Client
	Clock        clock.PassiveClock
	SidecarImage string
}

// Setup registers the controller.
func (c *Controller) Setup(manager ctrl.Manager) error {
	only := func(keep func(client.Object) bool) builder.Predicates {
		return builder.WithPredicates(predicate.NewPredicateFuncs(keep))
	}
	return ctrl.NewControllerManagedBy(manager).Named("gitcache").
		Watches(&v1alpha1.GPUPolicy{}, boxes.EnqueueAll).Watches(&corev1.Namespace{}, boxes.EnqueueAll).
		Watches(&corev1.PersistentVolumeClaim{}, boxes.EnqueueAll, only(func(claim client.Object) bool { return claim.GetLabels()[keys.DiskID] == "" })).
		Watches(&corev1.Pod{}, boxes.EnqueueAll, only(func(pod client.Object) bool { return pod.GetName() == podName })).
		Complete(c)
}

// Reconcile implements reconcile.Reconciler.
func (c *Controller) Reconcile(ctx context.Context, _ reconcile.Request) (result reconcile.Result, err error) {
	var policies v1alpha1.GPUPolicyList
	var namespaces corev1.NamespaceList
	if err := errors.Join(c.Client.List(ctx, &policies), c.Client.List(ctx, &namespaces, client.MatchingLabels{keys.Enabled: "true"})); err != nil {
		return result, err
	}
	cache := policies.Settings().Shared.Git
	for _, ns := range namespaces.Items {
		if len(cache.Repositories) == 0 || ns.DeletionTimestamp != nil ||
			c.Client.Get(ctx, client.ObjectKey{Namespace: ns.Name, Name: cache.Claim}, &corev1.PersistentVolumeClaim{}) != nil {
			continue
		}
		wanted, pod := c.pod(ns.Name, cache), &corev1.Pod{}
		if c.Client.Get(ctx, client.ObjectKeyFromObject(wanted), pod) != nil {
			err = errors.Join(err, client.IgnoreAlreadyExists(c.Client.Create(ctx, wanted)))
			continue
		}
		wait := cache.Refresh.D() - c.Clock.Since(pod.CreationTimestamp.Time)
		switch {
		case pod.Annotations[settingsKey] != wanted.Annotations[settingsKey], reservation.Stopped(pod) && wait <= 0:
			err = errors.Join(err, client.IgnoreNotFound(c.Client.Delete(ctx, pod, client.Preconditions{UID: &pod.UID})))
		case wait > 0 && (result.RequeueAfter == 0 || wait < result.RequeueAfter):
			result.RequeueAfter = wait
		}
	}
	return result, err
}

func (c *Controller) pod(namespace string, cache v1alpha1.GitCache) *corev1.Pod {
	command := []string{keys.BoxBinary, "mirror"}
	for _, name := range slices.Sorted(maps.Keys(cache.Repositories)) {
		command = append(command, name, cache.Repositories[name])
	}
	pod := boxes.ToolPod(c.SidecarImage, corev1.Container{
		Name: "mirror", Image: cache.Image, Command: command, SecurityContext: &corev1.SecurityContext{RunAsUser: new(int64(0))},
		Resources:    corev1.ResourceRequirements{Requests: corev1.ResourceList{"cpu": resource.MustParse("10m"), "memory": resource.MustParse("128Mi")}},
		VolumeMounts: []corev1.VolumeMount{{Name: "cache", MountPath: keys.GitCacheDir, SubPath: keys.GitCacheSubPath}},
	}, longestRefresh)
	pod.Namespace, pod.Name, pod.Annotations = namespace, podName, map[string]string{settingsKey: keys.Hash(fmt.Sprint(cache.Claim, cache.Image, command))}
	pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: "cache", VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: cache.Claim}}})
	return pod
}
