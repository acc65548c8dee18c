package discovery

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/kubectl-gpu/kubectl-gpu/api/hardware"
	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/mig"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
)

// Shares leave this much of a node to small pods that land on it, such as DNS.
// CPU is not limited, so boxes lose none of it.
const (
	cpuHeadroomPercent    = 10
	memoryHeadroomPercent = 5
)

// machine is a node, and what it has left after its DaemonSets.
type machine struct {
	*corev1.Node
	milliCPU, memory int64
	slicing          *hardware.Slicing
	// described is set for one that only stands for an instance type.
	described bool
}

func newMachine(node *corev1.Node) *machine {
	return &machine{Node: node, milliCPU: node.Status.Allocatable.Cpu().MilliValue(), memory: node.Status.Allocatable.Memory().Value()}
}

func (m *machine) subtract(requests corev1.ResourceList) {
	m.milliCPU -= requests.Cpu().MilliValue()
	m.memory -= requests.Memory().Value()
}

// offer is a type as one node alone would define it.
type offer struct {
	node *corev1.Node
	spec v1alpha1.GPUTypeSpec
	// model is empty when no label names the GPU.
	model, profile string
}

func (m *machine) offers() []offer {
	milliCPU, memory := m.milliCPU*(100-cpuHeadroomPercent)/100, m.memory/100*(100-memoryHeadroomPercent)
	if milliCPU <= 0 || memory <= 0 {
		return nil
	}
	if !hardware.HasGPUs(m.Node) {
		return m.cpuOffer(milliCPU/1000, memory)
	}
	var offers []offer
	devices := m.devices()
	for _, device := range slices.Sorted(maps.Keys(devices)) {
		name, count := corev1.ResourceName(device), devices[device]
		class, profile := hardware.Classify(m.Node, name)
		if class == "" {
			continue
		}
		o := offer{node: m.Node, profile: profile, spec: v1alpha1.GPUTypeSpec{
			Class: class, Resource: name, PerNode: count, GPUMemory: gpuMemory(m.Labels, name, profile),
			Architecture: m.Labels["nvidia.com/gpu.family"], CPUArchitecture: m.Labels[corev1.LabelArchStable],
		}}
		o.model, o.spec.NodeSelector = identify(m.Labels, name == hardware.NVIDIAGPU && class == v1alpha1.ClassSlice)
		if m.described {
			// Which software will label the real ones is not known.
			delete(o.spec.NodeSelector, hardware.ProductLabel)
		}
		// One unit is this fraction of the node.
		numerator, denominator := int64(1), int64(count)
		gpus := hardware.GPUCount(m.Node, name)
		switch compute, _ := hardware.ParseProfile(profile); {
		case class == v1alpha1.ClassGPU:
			o.spec.PerNode, denominator = gpus, int64(gpus)
			o.spec.Network, o.spec.EFA = network(m.Status.Allocatable), o.model != "" && !slices.Contains(withoutRDMA, o.model)
		case name != hardware.NVIDIAGPU:
			numerator, denominator = int64(compute), 7*int64(gpus)
		}
		o.setShare(milliCPU*numerator/denominator, memory*numerator/denominator)
		offers = append(offers, o)
	}
	return offers
}

// devices returns the most of each device that the node has, or can be re-sliced to have.
func (m *machine) devices() map[string]int {
	devices := hardware.Devices(m.Status.Capacity)
	if s := m.slicing; s != nil && len(devices) > 0 {
		devices[mig.WholeResource] = s.GPUs
		for shape, profile := range s.Model {
			if s.OnDemand {
				devices[mig.ResourcePrefix+profile] = s.GPUs * mig.Most(shape)
			}
		}
	}
	return devices
}

func (m *machine) cpuOffer(cpus, memory int64) []offer {
	arch := m.Labels[corev1.LabelArchStable]
	model := map[string]string{"amd64": "cpu-x86", "arm64": "cpu-arm"}[arch]
	// A taint marks a node that is kept for something else, such as the control plane.
	reserved := slices.ContainsFunc(m.Spec.Taints, func(t corev1.Taint) bool {
		return t.Effect != corev1.TaintEffectPreferNoSchedule && t.Key != keys.HeldTaint
	})
	if model == "" || cpus == 0 || reserved {
		return nil
	}
	o := offer{node: m.Node, model: model, spec: v1alpha1.GPUTypeSpec{
		Class: v1alpha1.ClassCPU, PerNode: int(cpus), CPUArchitecture: arch, NodeSelector: map[string]string{corev1.LabelArchStable: arch},
	}}
	o.setShare(1000, memory/cpus)
	return []offer{o}
}

func (o *offer) setShare(milliCPU, memory int64) {
	o.spec.CPU, o.spec.Memory = *resource.NewMilliQuantity(milliCPU, resource.DecimalSI), mebibytes(memory>>20)
	if disk := o.node.Status.Allocatable.StorageEphemeral().Value(); disk > 0 {
		o.spec.NodeDisk = mebibytes(disk >> 20)
	}
}

func mebibytes(n int64) resource.Quantity { return *resource.NewQuantity(n<<20, resource.BinarySI) }

// withoutRDMA lists the GPUs whose EC2 machines have EFA but no RDMA.
var withoutRDMA = []string{"t4", "t4g", "a10g", "v100"}

func network(allocatable corev1.ResourceList) corev1.ResourceList {
	var offered corev1.ResourceList
	for _, name := range []corev1.ResourceName{hardware.EFA, "hugepages-2Mi"} {
		if quantity := allocatable[name]; quantity.Sign() > 0 {
			if offered == nil {
				offered = corev1.ResourceList{}
			}
			offered[name] = quantity
		}
	}
	return offered
}

var (
	wordPattern      = regexp.MustCompile(`[a-z0-9]+`)
	gigabytesPattern = regexp.MustCompile(`(\d+)gb`)
	noiseWords       = []string{"nvidia", "tesla", "geforce", "quadro", "server", "amd", "instinct"}
)

// identify returns the GPU's short name, and a selector for machines like this
// one. Where nvidia.com/gpu counts slices, the selector also pins their profile.
func identify(labels map[string]string, slicesAsGPUs bool) (model string, selector map[string]string) {
	selector = map[string]string{}
	pinned := []string{corev1.LabelInstanceTypeStable}
	if slicesAsGPUs {
		pinned = append(pinned, hardware.ProductLabel, hardware.GKEPartitionLabel)
	}
	if i := slices.IndexFunc(hardware.ModelLabels, func(label string) bool { return labels[label] != "" }); i >= 0 {
		pinned = append(pinned, hardware.ModelLabels[i])
		// The name runs to its first word with a digit: NVIDIA-RTX-PRO-6000-Blackwell is rtxpro6000.
		for _, word := range wordPattern.FindAllString(strings.ToLower(labels[hardware.ModelLabels[i]]), -1) {
			if !slices.Contains(noiseWords, word) {
				model += word
			}
			if strings.ContainsAny(word, "0123456789") {
				break
			}
		}
	}
	for _, label := range pinned {
		if labels[label] != "" {
			selector[label] = labels[label]
		}
	}
	return model, selector
}

func gpuMemory(labels map[string]string, name corev1.ResourceName, profile string) resource.Quantity {
	mebibyteLabels, hint := []string{string(name) + ".memory"}, profile
	if profile == "" {
		mebibyteLabels = append(mebibyteLabels, hardware.KarpenterPrefix+"memory", hardware.EKSAutoPrefix+"memory")
		hint = strings.ToLower(cmp.Or(labels[hardware.GKELabel], labels[hardware.ProductLabel]))
	}
	for _, label := range mebibyteLabels {
		if n, _ := strconv.ParseInt(labels[label], 10, 32); n > 0 {
			return mebibytes(n)
		}
	}
	if m := gigabytesPattern.FindStringSubmatch(hint); m != nil {
		gigabytes, _ := strconv.ParseInt(m[1], 10, 16)
		return mebibytes(gigabytes * 1e9 >> 20)
	}
	return resource.Quantity{}
}
