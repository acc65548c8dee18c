package discovery

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
)

var now = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

// node reads "label=value resource:quantity ...", where a bare name is under nvidia.com.
func node(description string) *corev1.Node {
	n := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{corev1.LabelArchStable: "amd64"}}}
	n.Status.Capacity = corev1.ResourceList{"cpu": resource.MustParse("80"), "memory": resource.MustParse("800Gi")}
	n.Status.Allocatable = n.Status.Capacity
	for word := range strings.FieldsSeq(strings.ReplaceAll(description, "instance=", corev1.LabelInstanceTypeStable+"=")) {
		if !strings.Contains(word, "/") && !strings.HasPrefix(word, "hugepages") {
			word = "nvidia.com/" + word
		}
		if key, value, isLabel := strings.Cut(word, "="); isLabel {
			n.Labels[key] = value
		} else {
			name, quantity, _ := strings.Cut(word, ":")
			n.Status.Capacity[corev1.ResourceName(name)] = resource.MustParse(quantity)
		}
	}
	return n
}

func discovered(existing []v1alpha1.GPUType, nodes ...string) []v1alpha1.GPUType {
	machines := map[string]*machine{}
	for i, description := range nodes {
		machines[fmt.Sprint(i)] = newMachine(node(description))
	}
	types, _ := discover(machines, existing, now)
	return types
}

const h100 = "gpu.product=NVIDIA-H100-80GB-HBM3 gpu.count=8 "

func TestNamesAndShapes(t *testing.T) {
	for name, test := range map[string]struct{ nodes, want []string }{
		"feature discovery": {
			[]string{h100 + "gpu:8", "gpu.product=Tesla-T4 gpu:4", "gpu.product=NVIDIA-L40S gpu:1", "gpu.product=NVIDIA-RTX-PRO-6000-Blackwell-Server-Edition gpu:2"},
			[]string{"h100 GPU 8 9", "t4 GPU 4 18", "rtxpro6000 GPU 2 36", "l40s GPU 1 72"},
		},
		"Karpenter":            {[]string{"karpenter.k8s.aws/instance-gpu-name=rtx-pro-server-6000 gpu:8"}, []string{"rtxpro6000 GPU 8 9"}},
		"EKS Auto Mode":        {[]string{"eks.amazonaws.com/instance-gpu-name=a10g gpu:4"}, []string{"a10g GPU 4 18"}},
		"EKS with no labels":   {[]string{"instance=p5.48xlarge gpu:8"}, []string{"p5-48xlarge GPU 8 9"}},
		"GKE":                  {[]string{"cloud.google.com/gke-accelerator=nvidia-h100-mega-80gb gpu:8"}, []string{"h100 GPU 8 9"}},
		"GKE slices":           {[]string{"cloud.google.com/gke-accelerator=nvidia-tesla-a100 cloud.google.com/gke-gpu-partition-size=1g.5gb gpu:7"}, []string{"a100-mig-1g.5gb Slice 7 10285m"}},
		"no GPUs":              {[]string{"", "kubernetes.io/arch=arm64"}, []string{"cpu-x86 CPU 72 1", "cpu-arm CPU 72 1"}},
		"device plugin down":   {[]string{h100}, nil},
		"partly sliced":        {[]string{h100 + "gpu:8", h100 + "gpu:6 mig-1g.10gb:7 mig-7g.80gb:1"}, []string{"h100 GPU 8 9", "h100-mig-1g.10gb Slice 7 1285m", "h100-mig-7g.80gb Slice 1 9"}},
		"strategy single":      {[]string{"gpu.product=NVIDIA-H100-80GB-HBM3-MIG-1g.10gb gpu.count=56 gpu:56"}, []string{"h100-mig-1g.10gb Slice 56 1285m"}},
		"broken single layout": {[]string{"gpu.product=NVIDIA-H100-80GB-HBM3-MIG-INVALID gpu:8"}, nil},
		"time-sliced":          {[]string{"gpu.product=Tesla-T4-SHARED gpu.replicas=4 gpu:16", "gpu.product=Tesla-T4 gpu.replicas=4 gpu.shared:16"}, nil},
		"unlike machines": {
			[]string{"gpu.product=NVIDIA-H100-80GB-HBM3 gpu:1", h100 + "gpu:8", "gpu.product=NVIDIA-A100-SXM4-40GB gpu.memory=40960 gpu:8", "gpu.product=NVIDIA-A100-SXM4-80GB gpu.memory=81920 gpu:8"},
			[]string{"h100 GPU 8 9", "a100 GPU 8 9", "a100-80gb GPU 8 9", "h100-x1 GPU 1 72"},
		},
	} {
		var got []string
		for _, t := range discovered(nil, test.nodes...) {
			got = append(got, fmt.Sprint(t.Name, " ", t.Spec.Class, " ", t.Spec.PerNode, " ", t.Spec.CPU.String()))
		}
		if diff := cmp.Diff(test.want, got); diff != "" {
			t.Errorf("%s:\n%s", name, diff)
		}
	}
}

func TestANameNeverChanges(t *testing.T) {
	small := "gpu.product=NVIDIA-H100-80GB-HBM3 gpu:1"
	types := discovered(discovered(nil, small), h100+"gpu:8", small+" karpenter.k8s.aws/instance-gpu-name=h100")
	if len(types) != 2 || types[0].Name != "h100" || types[0].Spec.PerNode != 1 || types[1].Name != "h100-x8" {
		t.Errorf("got %+v", types)
	}
}

func TestANewNodeGetsTimeForItsLabels(t *testing.T) {
	fresh := node("instance=p5.48xlarge gpu:8")
	fresh.CreationTimestamp = metav1.NewTime(now.Add(-time.Minute))
	if types, waiting := discover(map[string]*machine{"n": newMachine(fresh)}, nil, now); len(types) > 0 || !waiting {
		t.Errorf("got %+v, waiting %v", types, waiting)
	}
}

func TestShareComesFromTheSmallestNode(t *testing.T) {
	busy := newMachine(node(h100 + "gpu:8"))
	busy.subtract(corev1.ResourceList{"cpu": resource.MustParse("40"), "memory": resource.MustParse("400Gi")})
	types, _ := discover(map[string]*machine{"a": newMachine(node(h100 + "gpu:8")), "b": busy}, nil, now)
	if spec := types[0].Spec; spec.CPU.String() != "4500m" || spec.Memory.Value()>>30 != 47 {
		t.Errorf("a GPU gets %s CPUs and %s", &spec.CPU, &spec.Memory)
	}
}

func TestEFAIsOffWithoutRDMA(t *testing.T) {
	const network = " vpc.amazonaws.com/efa:4 hugepages-2Mi:10Gi"
	types := discovered(nil, h100+"gpu:8"+network, "gpu.product=Tesla-T4 gpu:4"+network)
	if whole, part, t4 := types[0].Spec.WholeNodeExtras(8), types[0].Spec.WholeNodeExtras(4), types[1].Spec.WholeNodeExtras(4); len(whole) != 2 || part != nil || t4 != nil {
		t.Errorf("a whole H100 node gets %v, half of one %v, and a whole T4 node %v", whole, part, t4)
	}
}
