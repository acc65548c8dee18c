package admit

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
)

const (
	sidecarMemory      = 32 << 20
	sidecarMemoryLimit = 256 << 20
	// sidecarMilliCPU keeps shells responsive when the workspace is busy.
	sidecarMilliCPU = 250
	nonRootUser     = 65532
)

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

// setResources gives the box its GPUs' share of the node, split between the
// workspace and the sidecar. Memory is limited and CPU is not.
func (b *box) setResources(sidecar *corev1.Container) error {
	units := int64(b.terms.Count / b.terms.Members)
	milliCPU, memory := b.gpuType.CPU.MilliValue()*units, b.gpuType.Memory.Value()*units-sidecarMemory
	if memory < sidecarMemory {
		return fmt.Errorf("type %s gives a box too little memory to run; an admin should check its nodes", b.terms.Type)
	}
	sidecarCPU := min(sidecarMilliCPU, milliCPU/10)
	sidecar.Resources = corev1.ResourceRequirements{
		Requests: corev1.ResourceList{corev1.ResourceCPU: milli(sidecarCPU), corev1.ResourceMemory: bytes(sidecarMemory)},
		Limits:   corev1.ResourceList{corev1.ResourceMemory: bytes(sidecarMemoryLimit)},
	}
	limits := corev1.ResourceList{corev1.ResourceMemory: bytes(memory)}
	if !b.terms.CPUOnly {
		limits[b.gpuType.Resource] = *resource.NewQuantity(units, resource.DecimalSI)
	}
	maps.Copy(limits, b.gpuType.WholeNodeExtras(int(units)))
	share := corev1.ResourceRequirements{Limits: limits, Requests: limits.DeepCopy()}
	share.Requests[corev1.ResourceCPU] = milli(milliCPU - sidecarCPU)

	workspace := b.workspace()
	if given := workspace.Resources; len(given.Requests)+len(given.Limits) > 0 && !equality.Semantic.DeepEqual(given, share) {
		b.warnings = append(b.warnings, "the container's resources were replaced: a box gets its GPUs' share of the node")
	}
	workspace.Resources = share

	// A memory-backed volume counts against the pod, so it is capped.
	b.mount(corev1.VolumeMount{Name: "shm", MountPath: "/dev/shm"},
		corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{Medium: corev1.StorageMediumMemory, SizeLimit: new(bytes(memory / 2))}}, workspace)

	cores := max((milliCPU+500)/1000, 1)
	for _, name := range []string{"MAX_JOBS", "CMAKE_BUILD_PARALLEL_LEVEL"} {
		defaultEnv(workspace, name, strconv.FormatInt(cores, 10))
	}
	// Training runs a process for each GPU, and each has its own thread pool.
	if !b.terms.CPUOnly {
		cores = max(cores/units, 1)
	}
	for _, name := range []string{"OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMEXPR_MAX_THREADS"} {
		defaultEnv(workspace, name, strconv.FormatInt(cores, 10))
	}
	return nil
}

func milli(n int64) resource.Quantity { return *resource.NewMilliQuantity(n, resource.DecimalSI) }
func bytes(n int64) resource.Quantity { return *resource.NewQuantity(n, resource.BinarySI) }

func (b *box) setWorkspace() {
	workspace := b.workspace()
	if workspace.Image = cmp.Or(workspace.Image, b.Policy.ImageFor(b.gpuType.CPUArchitecture)); b.terms.Reader {
		workspace.Image = b.SidecarImage
	}
	// The pod's own command, if it has one, becomes the runner's argument.
	if runner := []string{keys.BoxBinary, "run"}; !slices.Equal(workspace.Command, runner) {
		workspace.Command, workspace.Args = runner, slices.Concat(workspace.Command, workspace.Args)
	}
	workspace.TerminationMessagePath, workspace.TerminationMessagePolicy = corev1.TerminationMessagePathDefault, corev1.TerminationMessageReadFile
	setEnv(workspace, corev1.EnvVar{Name: "HOME", Value: keys.Home})
	b.pod.Spec.Hostname = b.name()

	// The runner is root whatever the image's user, so that it can set up the home.
	security := cmp.Or(workspace.SecurityContext, &corev1.SecurityContext{})
	security.RunAsUser, security.RunAsGroup, security.RunAsNonRoot = new(int64(0)), new(int64(0)), new(false)
	if b.terms.Profiling {
		security.Capabilities = cmp.Or(security.Capabilities, &corev1.Capabilities{})
		// Nsight Compute needs SYS_ADMIN on drivers before R565.
		for _, capability := range []corev1.Capability{"SYS_PTRACE", "PERFMON", "SYS_ADMIN"} {
			security.Capabilities.Add = upsert(security.Capabilities.Add, capability, func(c corev1.Capability) string { return string(c) })
		}
	}
	workspace.SecurityContext = security
}
