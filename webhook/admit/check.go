package admit

import (
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	"github.com/kubectl-gpu/kubectl-gpu/api/build"
	"github.com/kubectl-gpu/kubectl-gpu/api/human"
	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
)

const visibleDevices = "NVIDIA_VISIBLE_DEVICES"

// noGPUs hides a node's GPUs from a container that asks for none. CUDA images set the variable to "all".
var noGPUs = corev1.EnvVar{Name: visibleDevices, Value: "void"}

// deviceVariables have the container runtime add devices, whatever the device plugin chose.
var deviceVariables = []string{
	visibleDevices, "NVIDIA_IMEX_CHANNELS", "NVIDIA_MIG_CONFIG_DEVICES", "NVIDIA_MIG_MONITOR_DEVICES", "AMD_VISIBLE_DEVICES",
}

const maxImageLength = 1024

// checkContainer checks the values of the fields that a container may have. Its
// resources are checked as the box's share is divided.
func checkContainer(container corev1.Container, volumes []corev1.Volume, facts *Facts) error {
	if container.Name == keys.SidecarContainer {
		return errors.New("that name is kept for the SSH sidecar")
	}
	if policy := container.RestartPolicy; policy != nil && *policy != corev1.ContainerRestartPolicyAlways {
		return errors.New("a helper's restartPolicy must be Always, or left out")
	}
	if err := checkImage(container.Image, facts); err != nil {
		return err
	}
	if err := checkDeviceVariables(container.Env); err != nil {
		return err
	}
	for _, source := range container.EnvFrom {
		for _, name := range deviceVariables {
			if strings.HasPrefix(name, source.Prefix) {
				return fmt.Errorf("envFrom could set %s; name each variable under env, or give a prefix", name)
			}
		}
	}
	for _, mount := range container.VolumeMounts {
		if !slices.ContainsFunc(volumes, func(volume corev1.Volume) bool { return volume.Name == mount.Name }) {
			return fmt.Errorf("volumeMounts names %s, which is not one of the pod's own volumes", mount.Name)
		}
		if at := path.Join("/", mount.MountPath); at != keys.JobInputDir && slices.ContainsFunc(keptPaths, func(kept string) bool { return isWithin(at, kept) }) {
			return fmt.Errorf("nothing can be mounted at %s", at)
		}
	}
	return nil
}

// keptPaths hold the runner, what it reads, and where it writes how a box ended.
var keptPaths = []string{keys.OwnDir, "/proc", "/sys", "/dev"}

// isWithin reports whether a clean path is a folder, or lies below it.
func isWithin(at, folder string) bool {
	return at == folder || strings.HasPrefix(at, strings.TrimSuffix(folder, "/")+"/")
}

func checkDeviceVariables(variables []corev1.EnvVar) error {
	for _, env := range variables {
		if slices.Contains(deviceVariables, env.Name) && !isNoGPUs(env) {
			return fmt.Errorf("%s cannot be set, because it decides which GPUs a container gets; to use fewer of your own, set CUDA_VISIBLE_DEVICES", env.Name)
		}
	}
	return nil
}

// checkImage keeps what --dockerfile built to the user that it was built for.
func checkImage(image string, facts *Facts) error {
	if image == facts.Policy.DefaultImage {
		return nil
	}
	if len(image) > maxImageLength || human.Plain(image) != image {
		return errors.New("that is not the name of an image")
	}
	if strings.HasPrefix(image, "sha256:") {
		return errors.New("an image must be named by its repository, because an id could be anyone's image on the node")
	}
	if owner := build.OwnerOf(image); owner != "" && owner != keys.Hash(facts.Owner) {
		return errors.New("that image was built for someone else; build your own with --dockerfile")
	}
	if repository := facts.Policy.Images.Repository; repository != "" && regexp.MustCompile(build.UnownedPattern(repository)).MatchString(image) {
		return errors.New("nothing says whom that image was built for; build it again with --dockerfile")
	}
	return nil
}

// checkReferences checks the Secrets and volumes that a request names.
func checkReferences(pod *corev1.Pod, facts *Facts) error {
	for _, pull := range pod.Spec.ImagePullSecrets {
		if err := checkSecretName(pull.Name, facts.Owner); err != nil {
			return err
		}
	}
	read := &corev1.Pod{Spec: pod.Spec}
	read.Spec.ImagePullSecrets = nil
	for _, name := range secretsOf(read) {
		if err := checkSecretName(name, facts.Owner); err != nil {
			return err
		}
		if slices.Contains(facts.PullSecrets, corev1.LocalObjectReference{Name: name}) {
			return fmt.Errorf("the Secret %s is the namespace's login to a registry, which a box cannot read", name)
		}
	}
	for _, volume := range pod.Spec.Volumes {
		if strings.HasPrefix(volume.Name, volumePrefix) {
			return fmt.Errorf("the volume %s has a name that is kept for the box's own", volume.Name)
		}
		if err := checkClaim(volume, facts.Policy.Shared); err != nil {
			return err
		}
		if err := checkEmptyDir(volume); err != nil {
			return err
		}
	}
	return nil
}

func secretsOf(pod *corev1.Pod) (names []string) {
	podutil.VisitPodSecretNames(pod, func(name string) bool {
		names = append(names, name)
		return true
	})
	return names
}

func checkSecretName(name, user string) error {
	if strings.HasPrefix(name, keys.PrivatePrefix) && !strings.HasPrefix(name, keys.PrivateName(user, "")) {
		return fmt.Errorf("the Secret name %s belongs to someone else", name)
	}
	return nil
}

// checkClaim keeps a pod from reaching disks and shared storage by itself.
func checkClaim(volume corev1.Volume, shared v1alpha1.SharedStorage) error {
	if volume.PersistentVolumeClaim == nil {
		return nil
	}
	name := volume.PersistentVolumeClaim.ClaimName
	if strings.HasPrefix(name, keys.PrivatePrefix) || slices.Contains(shared.Claims(), name) {
		return fmt.Errorf("the claim %s cannot be mounted by hand; a box gets its owner's disk and the shared storage by itself", name)
	}
	return nil
}

// checkEmptyDir allows those that count against the box's own scratch space or memory.
func checkEmptyDir(volume corev1.Volume) error {
	switch dir := volume.EmptyDir; {
	case dir == nil:
	case dir.Medium != corev1.StorageMediumDefault && dir.Medium != corev1.StorageMediumMemory:
		return fmt.Errorf("the medium of volume %s must be Memory, or left out", volume.Name)
	case dir.SizeLimit != nil && exceeds(*dir.SizeLimit, v1alpha1.LargestDisk):
		return fmt.Errorf("the sizeLimit of volume %s is out of range", volume.Name)
	}
	return nil
}
