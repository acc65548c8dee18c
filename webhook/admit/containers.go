package admit

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
)

const nonRootUser = 65532

// profilingCapabilities are what --profiling grants. Nsight Compute needs SYS_ADMIN on drivers before R565.
var profilingCapabilities = []corev1.Capability{"SYS_PTRACE", "PERFMON", "SYS_ADMIN"}

var emptyDir = corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}

func (b *box) sidecar() corev1.Container {
	sidecar := corev1.Container{
		Name:            keys.SidecarContainer,
		Image:           b.SidecarImage,
		ImagePullPolicy: corev1.PullIfNotPresent,
		Command:         []string{keys.SidecarBinary, "serve"},
		RestartPolicy:   new(corev1.ContainerRestartPolicyAlways),
		// The kubelet starts the workspace when this returns. A startup probe
		// would do the same a second later.
		Lifecycle: &corev1.Lifecycle{PostStart: &corev1.LifecycleHandler{Exec: &corev1.ExecAction{Command: []string{keys.SidecarBinary, "wait"}}}},
		SecurityContext: &corev1.SecurityContext{
			RunAsUser: new(int64(nonRootUser)), RunAsNonRoot: new(true), ReadOnlyRootFilesystem: new(true),
			AllowPrivilegeEscalation: new(false), Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
		},
	}
	field := func(name string) corev1.DownwardAPIVolumeFile {
		return corev1.DownwardAPIVolumeFile{Path: name, FieldRef: &corev1.ObjectFieldSelector{APIVersion: "v1", FieldPath: "metadata." + name}}
	}
	b.mount(corev1.VolumeMount{Name: "shared", MountPath: keys.SharedDir}, emptyDir, &sidecar, b.workspace())
	b.mount(corev1.VolumeMount{Name: "private", MountPath: keys.PrivateDir}, emptyDir, &sidecar)
	b.mount(corev1.VolumeMount{Name: "pod", MountPath: keys.PodInfoDir, ReadOnly: true},
		corev1.VolumeSource{DownwardAPI: &corev1.DownwardAPIVolumeSource{Items: []corev1.DownwardAPIVolumeFile{field("annotations"), field("labels")}}},
		&sidecar, b.workspace())
	return sidecar
}

func (b *box) setWorkspace() {
	workspace := b.workspace()
	workspace.Image = cmp.Or(workspace.Image, b.Policy.ImageFor(b.gpuType.CPUArchitecture))
	if b.terms.Reader {
		workspace.Image = b.SidecarImage
	}
	// The pod's own command, if it has one, becomes the runner's argument.
	workspace.Command, workspace.Args = []string{keys.BoxBinary, "run"}, slices.Concat(workspace.Command, workspace.Args)
	setEnv(workspace, corev1.EnvVar{Name: "HOME", Value: keys.Home})

	// The runner is root whatever the image's user, so that it can set up the home.
	workspace.SecurityContext = &corev1.SecurityContext{RunAsUser: new(int64(0)), RunAsGroup: new(int64(0)), RunAsNonRoot: new(false)}
	if b.terms.Profiling {
		workspace.SecurityContext.Capabilities = &corev1.Capabilities{Add: profilingCapabilities}
	}
}
