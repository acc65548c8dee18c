package boxes

import (
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
)

// ToolPod returns a pod that runs once, with no GPU and no credential. Its
// container can run the sidecar's program, as keys.BoxBinary.
func ToolPod(sidecarImage string, container corev1.Container, longest time.Duration) *corev1.Pod {
	shared := corev1.VolumeMount{Name: "shared", MountPath: keys.SharedDir}
	noGPUs := []corev1.EnvVar{{Name: "NVIDIA_VISIBLE_DEVICES", Value: "void"}}
	container.Env, container.VolumeMounts = noGPUs, append(container.VolumeMounts, shared)
	return &corev1.Pod{Spec: corev1.PodSpec{
		RestartPolicy: corev1.RestartPolicyNever, AutomountServiceAccountToken: new(false), ActiveDeadlineSeconds: new(int64(longest.Seconds())),
		InitContainers: []corev1.Container{{
			Name: "copy", Image: sidecarImage, Command: []string{keys.SidecarBinary, "copy"}, Env: noGPUs, VolumeMounts: []corev1.VolumeMount{shared},
		}},
		Containers: []corev1.Container{container},
		Volumes:    []corev1.Volume{{Name: shared.Name, VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}}},
	}}
}
