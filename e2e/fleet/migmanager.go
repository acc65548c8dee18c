package fleet

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/kubectl-gpu/kubectl-gpu/api/reservation"
)

// MIGManager plays NVIDIA's mig-manager, and the device plugin that it restarts, on
// one node. It acts only when the label's value changes, and never tries again.
type MIGManager struct {
	Client client.Client
	Node   string
	// Broken makes every change fail.
	Broken atomic.Bool
	// Changes counts those that it was asked for, and Harmed those on a node in use.
	Changes, Harmed atomic.Int64
}

// Run works until ctx ends.
func (m *MIGManager) Run(ctx context.Context) {
	for last := ""; ctx.Err() == nil; time.Sleep(50 * time.Millisecond) {
		var node corev1.Node
		if m.Client.Get(ctx, client.ObjectKey{Name: m.Node}, &node) == nil && node.Labels["nvidia.com/mig.config"] != last {
			last = node.Labels["nvidia.com/mig.config"]
			m.Changes.Add(1)
			m.apply(ctx, &node, last)
		}
	}
}

func (m *MIGManager) apply(ctx context.Context, node *corev1.Node, name string) {
	patch := func(format string, args ...any) client.Patch {
		return client.RawPatch(types.MergePatchType, fmt.Appendf(nil, format, args...))
	}
	// An error here shows as a test that waits in vain.
	say := func(state string) {
		_ = m.Client.Patch(ctx, node, patch(`{"metadata": {"labels": {"nvidia.com/mig.config.state": %q}}}`, state))
	}
	offer := func(field string, devices map[string]int) {
		for resource := range node.Status.Capacity {
			if strings.HasPrefix(string(resource), "nvidia.com/") {
				devices[string(resource)] += 0
			}
		}
		encoded, _ := json.Marshal(devices)
		_ = m.Client.Status().Patch(ctx, node, patch(`{"status": {%q: %s}}`, field, encoded))
	}
	var pods corev1.PodList
	_ = m.Client.List(ctx, &pods, client.MatchingFields{"spec.nodeName": m.Node})
	if slices.ContainsFunc(pods.Items, func(pod corev1.Pod) bool { return !reservation.Stopped(&pod) }) {
		m.Harmed.Add(1)
	}
	devices := m.devicesOf(ctx, name)
	if say("pending"); devices == nil || m.Broken.Load() {
		say("failed")
		return
	}
	// The device plugin comes back only after success is reported.
	offer("allocatable", map[string]int{})
	say("success")
	time.Sleep(200 * time.Millisecond)
	offer("capacity", devices)
	offer("allocatable", devices)
}

// devicesOf returns nil unless the ConfigMap has the layout, and that names each of eight GPUs.
func (m *MIGManager) devicesOf(ctx context.Context, name string) map[string]int {
	var stored corev1.ConfigMap
	var file struct {
		Configs map[string]json.RawMessage `json:"mig-configs"`
	}
	var entries []struct {
		Devices []int          `json:"devices"`
		Enabled bool           `json:"mig-enabled"`
		Slices  map[string]int `json:"mig-devices"`
	}
	if m.Client.Get(ctx, client.ObjectKey{Namespace: "gpu-operator", Name: "kubectl-gpu-mig"}, &stored) != nil ||
		yaml.Unmarshal([]byte(stored.Data["config.yaml"]), &file) != nil || yaml.UnmarshalStrict(file.Configs[name], &entries) != nil {
		return nil
	}
	devices := map[string]int{}
	var named []int
	for _, entry := range entries {
		if named = append(named, entry.Devices...); !entry.Enabled {
			devices["nvidia.com/gpu"] += len(entry.Devices)
		}
		for profile, count := range entry.Slices {
			devices["nvidia.com/mig-"+profile] += count * len(entry.Devices)
		}
	}
	if slices.Sort(named); !slices.Equal(named, []int{0, 1, 2, 3, 4, 5, 6, 7}) {
		return nil
	}
	return devices
}
