package admit

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/kubectl-gpu/kubectl-gpu/api/hardware"
	"github.com/kubectl-gpu/kubectl-gpu/api/human"
	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
)

const (
	sidecarMemory      = 32 << 20
	sidecarMemoryLimit = 256 << 20
	// sidecarMilliCPU keeps shells responsive when the workspace is busy.
	sidecarMilliCPU = 250
	// sidecarScratch holds its log, and its copy of itself.
	sidecarScratch = 128 << 20
)

// amounts are what a box, or one of its containers, has of a node beside devices.
type amounts struct{ milliCPU, memory, scratch int64 }

func (a amounts) less(b amounts) amounts {
	return amounts{a.milliCPU - b.milliCPU, a.memory - b.memory, a.scratch - b.scratch}
}

func (a amounts) over(parts int64) amounts {
	return amounts{a.milliCPU / parts, a.memory / parts, a.scratch / parts}
}

func (a amounts) atMost(b amounts) amounts {
	return amounts{min(a.milliCPU, b.milliCPU), min(a.memory, b.memory), min(a.scratch, b.scratch)}
}

// requirements limits memory and scratch space, and not CPU. No scratch space is
// requested, because boxes on a small disk are each allowed more than their share.
func (a amounts) requirements() corev1.ResourceRequirements {
	return corev1.ResourceRequirements{
		Requests: corev1.ResourceList{corev1.ResourceCPU: milli(a.milliCPU), corev1.ResourceMemory: bytes(a.memory), corev1.ResourceEphemeralStorage: bytes(0)},
		Limits:   corev1.ResourceList{corev1.ResourceMemory: bytes(a.memory), corev1.ResourceEphemeralStorage: bytes(a.scratch)},
	}
}

func milli(n int64) resource.Quantity { return *resource.NewMilliQuantity(n, resource.DecimalSI) }
func bytes(n int64) resource.Quantity { return *resource.NewQuantity(n, resource.BinarySI) }

// exceeds reports whether a user's quantity is negative or above a bound. Exact
// arithmetic on one such as 1e9999999 would take seconds.
func exceeds(quantity, bound resource.Quantity) bool {
	amount := quantity.AsApproximateFloat64()
	return math.IsNaN(amount) || amount < 0 || amount > bound.AsApproximateFloat64()
}

func (b *box) units() int64 { return int64(b.terms.Count / b.terms.Members) }

// setResources divides the box's share of its node among its containers.
func (b *box) setResources(sidecar *corev1.Container) error {
	share := amounts{b.gpuType.CPU.MilliValue() * b.units(), b.gpuType.Memory.Value() * b.units(), b.scratch()}
	if share.memory < 2*sidecarMemory {
		return fmt.Errorf("type %s gives a box too little memory to run; an admin should check its nodes", b.terms.Type)
	}
	forSidecar := amounts{milliCPU: min(sidecarMilliCPU, share.milliCPU/10), memory: sidecarMemory}
	sidecar.Resources = forSidecar.requirements()
	sidecar.Resources.Limits[corev1.ResourceMemory] = bytes(sidecarMemoryLimit)
	sidecar.Resources.Limits[corev1.ResourceEphemeralStorage] = bytes(sidecarScratch)

	left, err := b.setHelperResources(share.less(forSidecar))
	if err != nil {
		return err
	}
	if err := b.checkWorkspaceResources(); err != nil {
		return err
	}
	workspace := b.workspace()
	workspace.Resources, b.terms.Scratch = left.requirements(), left.scratch
	devices := corev1.ResourceList{}
	maps.Copy(devices, b.gpuType.WholeNodeExtras(int(b.units())))
	if !b.terms.CPUOnly {
		devices[b.gpuType.Resource] = *resource.NewQuantity(b.units(), resource.DecimalSI)
	}
	maps.Copy(workspace.Resources.Limits, devices)
	maps.Copy(workspace.Resources.Requests, devices)

	b.leaveNothingToFill(workspace, share)
	b.leaveNothingToFill(sidecar, share)
	for i := range b.helpers {
		b.leaveNothingToFill(&b.helpers[i], share)
	}
	// A memory-backed volume counts against the pod, so it is capped.
	shm := &corev1.EmptyDirVolumeSource{Medium: corev1.StorageMediumMemory, SizeLimit: new(bytes(left.memory / 2))}
	b.mount(corev1.VolumeMount{Name: "shm", MountPath: "/dev/shm"}, corev1.VolumeSource{EmptyDir: shm}, workspace)
	b.setThreads(share.milliCPU)
	return nil
}

// How much of a node's disk a box may fill.
const (
	// scratchPercent leaves the rest to images and logs.
	scratchPercent = 80
	// usefulScratch is what a small box is raised to, as far as a quarter of the disk allows.
	usefulScratch = 20 << 30
	// guessedScratch is for each GPU, where nodes do not report their disks.
	guessedScratch = 100 << 30
)

func (b *box) scratch() int64 {
	disk := b.gpuType.NodeDisk.Value()
	switch {
	case b.Policy.Scratch != nil:
		return b.Policy.Scratch.Value()
	case b.terms.Reader:
		return sidecarScratch
	case disk == 0 && b.gpuType.Class == v1alpha1.ClassGPU:
		return guessedScratch * b.units()
	case disk == 0:
		return guessedScratch
	}
	share := disk / 100 * scratchPercent / int64(b.gpuType.PerNode) * b.units()
	if b.gpuType.Class == v1alpha1.ClassSlice {
		// A slice's type does not say how many GPUs its node has, so it is taken to have eight.
		share = disk / 100 * scratchPercent / (8 * 7) * min(int64(hardware.Sevenths(b.terms.Type))*b.units(), 8*7)
	}
	return max(share, min(usefulScratch, disk/4)) >> 20 << 20
}

// runsBeside reports whether a helper runs for as long as the workspace, and not once before it.
func runsBeside(helper corev1.Container) bool { return helper.RestartPolicy != nil }

// usualHelper is what a helper that runs beside the workspace gets, unless it asks.
var usualHelper = amounts{milliCPU: 100, memory: 256 << 20, scratch: 1 << 30}

// setHelperResources takes the helpers' resources out of a share, and returns what is left.
func (b *box) setHelperResources(share amounts) (left amounts, err error) {
	left = share
	room := share.over(2)
	for i := range b.helpers {
		if !runsBeside(b.helpers[i]) {
			continue
		}
		taken, err := giveHelper(&b.helpers[i], usualHelper.atMost(share.over(2*maxHelpers)), room)
		if err != nil {
			return left, fmt.Errorf("%w; together, helpers can have half of the box's share", err)
		}
		left, room = left.less(taken), room.less(taken)
	}
	// These have ended before the workspace starts, so each can have all that it will.
	for i := range b.helpers {
		if runsBeside(b.helpers[i]) {
			continue
		}
		if _, err := giveHelper(&b.helpers[i], left, left); err != nil {
			return left, err
		}
	}
	return left, nil
}

// giveHelper sets a helper's resources to what it asks for, or else to the usual amounts.
func giveHelper(helper *corev1.Container, usual, room amounts) (amounts, error) {
	asked, most := helper.Resources, room.requirements()
	most.Limits[corev1.ResourceCPU] = milli(room.milliCPU)
	for _, name := range resourceNames(*helper) {
		bound, allowed := most.Limits[name]
		if !allowed {
			return amounts{}, notThisWay(helper.Name, name)
		}
		// A limit on CPU holds nothing back from others.
		tooMuch := exceeds(asked.Requests[name], bound) || name != corev1.ResourceCPU && exceeds(asked.Limits[name], bound)
		if tooMuch || exceeds(asked.Limits[name], v1alpha1.LargestDisk) {
			return amounts{}, fmt.Errorf("container %s asks for more %s than the %s that the box has for it", helper.Name, name, describe(name, bound))
		}
	}
	given := amounts{
		milliCPU: cmp.Or(asked.Requests.Cpu().MilliValue(), usual.milliCPU),
		memory:   cmp.Or(asked.Limits.Memory().Value(), asked.Requests.Memory().Value(), usual.memory),
		scratch:  cmp.Or(asked.Limits.StorageEphemeral().Value(), asked.Requests.StorageEphemeral().Value(), usual.scratch),
	}
	if given.atMost(room) != given {
		return amounts{}, fmt.Errorf("the box has no room left for container %s", helper.Name)
	}
	helper.Resources = given.requirements()
	if limit, limited := asked.Limits[corev1.ResourceCPU]; limited {
		helper.Resources.Limits[corev1.ResourceCPU] = limit
	}
	return given, nil
}

func describe(name corev1.ResourceName, quantity resource.Quantity) string {
	if name == corev1.ResourceCPU {
		return quantity.String()
	}
	return human.Size(quantity.Value())
}

// checkWorkspaceResources allows a pod to name what it gets in any case.
func (b *box) checkWorkspaceResources() error {
	asked, replaced := b.workspace().Resources, false
	for _, name := range resourceNames(*b.workspace()) {
		limit := asked.Limits[name]
		switch {
		case name == corev1.ResourceCPU, name == corev1.ResourceMemory, name == corev1.ResourceEphemeralStorage:
			replaced = true
		case name != b.gpuType.Resource || limit.AsApproximateFloat64() != float64(b.units()):
			return notThisWay(b.workspace().Name, name)
		}
	}
	if replaced {
		b.warnings = append(b.warnings, "the container's resources were replaced: a box gets its GPUs' share of the node")
	}
	return nil
}

func notThisWay(container string, name corev1.ResourceName) error {
	return fmt.Errorf("container %s asks for %s in its resources; a box's devices come from the annotations %s and %s", container, name, keys.Type, keys.GPUs)
}

func resourceNames(container corev1.Container) []corev1.ResourceName {
	names := slices.Collect(maps.Keys(container.Resources.Limits))
	names = slices.AppendSeq(names, maps.Keys(container.Resources.Requests))
	slices.Sort(names)
	return slices.Compact(names)
}

// leaveNothingToFill sets each resource for which the namespace has a default.
// LimitRanger runs again after us, and its CPU limit could be below our request.
func (b *box) leaveNothingToFill(container *corev1.Container, share amounts) {
	fill := func(list, defaults corev1.ResourceList) {
		for name := range defaults {
			if _, set := list[name]; set {
				continue
			}
			list[name] = resource.Quantity{}
			if name == corev1.ResourceCPU {
				list[name] = milli(max(share.milliCPU, 1000))
			}
		}
	}
	fill(container.Resources.Limits, b.Defaults.Limits)
	fill(container.Resources.Requests, b.Defaults.Requests)
}

// setThreads keeps builds and numerical libraries to the box's share of the CPUs.
func (b *box) setThreads(milliCPU int64) {
	cores := max((milliCPU+500)/1000, 1)
	for _, name := range []string{"MAX_JOBS", "CMAKE_BUILD_PARALLEL_LEVEL"} {
		defaultEnv(b.workspace(), name, strconv.FormatInt(cores, 10))
	}
	// Training runs a process for each GPU, and each has its own thread pool.
	if !b.terms.CPUOnly {
		cores = max(cores/b.units(), 1)
	}
	for _, name := range []string{"OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMEXPR_MAX_THREADS"} {
		defaultEnv(b.workspace(), name, strconv.FormatInt(cores, 10))
	}
}
