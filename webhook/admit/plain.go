package admit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-gpu/kubectl-gpu/api/hardware"
	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
)

// admitPlainPod keeps a pod that is no reservation from GPUs and from users' things.
// Who may create one at all is for the guard kubectl-gpu-only-reservations to say.
func (h *Handler) admitPlainPod(ctx context.Context, pod *corev1.Pod) (changes, error) {
	settings, err := h.policy(ctx)
	if err != nil {
		return changes{}, err
	}
	if err := checkPlainPod(pod, settings.Shared); err != nil {
		return changes{}, err
	}
	var made changes
	for list, containers := range map[string][]corev1.Container{"initContainers": pod.Spec.InitContainers, "containers": pod.Spec.Containers} {
		for i, container := range containers {
			// Of two variables with one name the last wins, and it beats envFrom and the image.
			at := fmt.Sprintf("/spec/%s/%d/env", list, i)
			if len(container.Env) == 0 {
				made.set(at, []corev1.EnvVar{noGPUs})
			} else if !slices.ContainsFunc(container.Env, isNoGPUs) {
				made.set(at+"/-", noGPUs)
			}
		}
	}
	return made, nil
}

func isNoGPUs(env corev1.EnvVar) bool { return env == noGPUs }

func checkPlainPod(pod *corev1.Pod, shared v1alpha1.SharedStorage) error {
	const hint = "the label " + keys.Reservation + " makes a pod a reservation"
	for _, key := range slices.Concat(slices.Sorted(maps.Keys(pod.Labels)), slices.Sorted(maps.Keys(pod.Annotations))) {
		if keys.IsOurs(key) {
			return fmt.Errorf("%s is only for reservations; %s", key, hint)
		}
	}
	if pod.Spec.SchedulerName == keys.SchedulerName {
		return fmt.Errorf("the scheduler %s places only reservations; %s", keys.SchedulerName, hint)
	}
	containers := slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers)
	if len(pod.Spec.ResourceClaims) > 0 || slices.ContainsFunc(containers, asksForGPUs) {
		return errors.New("in this namespace only reservations get GPUs; use `kubectl gpu reserve`")
	}
	for _, container := range containers {
		if err := checkDeviceVariables(container.Env); err != nil {
			return err
		}
	}
	for _, name := range secretsOf(pod) {
		if strings.HasPrefix(name, keys.PrivatePrefix) {
			return fmt.Errorf("the Secret %s is only for its owner's reservations", name)
		}
	}
	for _, volume := range pod.Spec.Volumes {
		if err := checkClaim(volume, shared); err != nil {
			return err
		}
		if err := checkEphemeral(pod, volume); err != nil {
			return err
		}
	}
	return nil
}

func asksForGPUs(container corev1.Container) bool {
	return slices.ContainsFunc(resourceNames(container), hardware.MayBeGPU)
}

// checkEphemeral keeps the claim that Kubernetes makes for a volume from copying a disk, or taking one's name.
func checkEphemeral(pod *corev1.Pod, volume corev1.Volume) error {
	if volume.Ephemeral == nil || volume.Ephemeral.VolumeClaimTemplate == nil {
		return nil
	}
	if name := cmp.Or(pod.Name, pod.GenerateName) + "-" + volume.Name; strings.HasPrefix(name, keys.PrivatePrefix) {
		return fmt.Errorf("the volume %s would have a claim whose name begins with %s, as only a disk's can", volume.Name, keys.PrivatePrefix)
	}
	template := volume.Ephemeral.VolumeClaimTemplate
	spec := template.Spec
	if spec.DataSource != nil || spec.DataSourceRef != nil || spec.VolumeName != "" || spec.Selector != nil || len(template.Labels) > 0 {
		return errors.New("an ephemeral volume here must be new, empty and unlabelled; to copy a disk, use `kubectl gpu disk clone`")
	}
	return nil
}
