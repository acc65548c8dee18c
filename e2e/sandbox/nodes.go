package sandbox

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"maps"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Node is a machine as NVIDIA's software would describe it.
type Node struct {
	Name    string
	Labels  map[string]string
	Devices map[corev1.ResourceName]int
}

func gpuNode(name, zone, product, family string, memory int) Node {
	return Node{Name: name, Devices: map[corev1.ResourceName]int{"nvidia.com/gpu": 8}, Labels: map[string]string{
		corev1.LabelTopologyZone: zone,
		"nvidia.com/gpu.product": product, "nvidia.com/gpu.family": family, "nvidia.com/gpu.memory": strconv.Itoa(memory),
		"nvidia.com/gpu.count": "8", "nvidia.com/gpu.replicas": "1", "nvidia.com/gpu.sharing-strategy": "none",
		"nvidia.com/mig.capable": "true", "nvidia.com/mig.strategy": "mixed",
	}}
}

// H100 returns a node with eight H100s.
func H100(name, zone string) Node {
	return gpuNode(name, zone, "NVIDIA-H100-80GB-HBM3", "hopper", 81559)
}

// B200 returns a node with six whole B200s, and two cut into slices.
func B200(name, zone string) Node {
	node := gpuNode(name, zone, "NVIDIA-B200", "blackwell", 183359)
	node.Devices["nvidia.com/gpu"] = 6
	for profile, slices := range map[string]struct{ count, memory int }{"1g.23gb": {4, 20992}, "2g.45gb": {2, 45312}, "3g.90gb": {2, 91136}} {
		name := "nvidia.com/mig-" + profile
		node.Devices[corev1.ResourceName(name)] = slices.count
		maps.Copy(node.Labels, map[string]string{
			name + ".count": strconv.Itoa(slices.count), name + ".memory": strconv.Itoa(slices.memory),
			name + ".product": "NVIDIA-B200-MIG-" + profile, name + ".replicas": "1",
		})
	}
	return node
}

// Nodes returns the sandbox's three nodes.
func Nodes() []Node { return []Node{H100("h100-0", "a"), H100("h100-1", "a"), B200("b200-0", "b")} }

// Object returns the node as kwok should present it: ready, and the size of a real machine.
func (n Node) Object() *corev1.Node {
	resources := corev1.ResourceList{"cpu": resource.MustParse("192"), "memory": resource.MustParse("2000Gi"), "pods": resource.MustParse("250")}
	for name, count := range n.Devices {
		resources[name] = *resource.NewQuantity(int64(count), resource.DecimalSI)
	}
	labels := map[string]string{corev1.LabelHostname: n.Name, corev1.LabelArchStable: "amd64", corev1.LabelOSStable: "linux"}
	maps.Copy(labels, n.Labels)
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: n.Name, Labels: labels},
		Status: corev1.NodeStatus{
			Capacity: resources, Allocatable: resources.DeepCopy(),
			Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
		},
	}
}

//go:embed kwok.yaml
var kwokStages string

func (c *Cluster) startNodes(ctx context.Context) error {
	admin, err := c.admin()
	if err != nil {
		return err
	}
	if !c.Simulated {
		if err := c.startKubelets(); err != nil {
			return err
		}
		return until(ctx, func(ctx context.Context) error {
			for _, want := range Nodes() {
				node, err := admin.CoreV1().Nodes().Get(ctx, want.Name, metav1.GetOptions{})
				if err != nil {
					return err
				}
				for name, count := range want.Devices {
					if node.Status.Allocatable.Name(name, "").Value() != int64(count) {
						return fmt.Errorf("node %s does not offer %s yet", want.Name, name)
					}
				}
			}
			return nil
		})
	}
	err = errors.Join(c.write("kwok.yaml", kwokStages),
		c.run("kwok", c.Tool("kwok"), "--kubeconfig="+c.InnerKubeconfig("admin"), "--config="+c.Path("kwok.yaml"), "--manage-all-nodes", "--v=WARN"))
	for _, node := range Nodes() {
		if !c.Empty && err == nil {
			_, err = admin.CoreV1().Nodes().Create(ctx, node.Object(), metav1.CreateOptions{})
		}
	}
	return err
}
