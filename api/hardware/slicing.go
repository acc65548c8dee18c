package hardware

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/mig"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
)

// The labels by which NVIDIA's mig-manager is asked, and answers.
const (
	MIGConfigLabel   = "nvidia.com/mig.config"
	MIGStateLabel    = "nvidia.com/mig.config.state"
	MIGStrategyLabel = "nvidia.com/mig.strategy"
)

// Slicing is what policy asks of one node's GPUs.
type Slicing struct {
	// Layout is the fixed one, and on demand has every GPU whole.
	mig.Layout
	OnDemand bool
}

// SlicingOf returns nil for a node that policy leaves alone, and an error for
// one that cannot be sliced as it asks.
func SlicingOf(node *corev1.Node, policy v1alpha1.MIGPolicy) (*Slicing, error) {
	selects := func(selector map[string]string) bool {
		return len(selector) > 0 && labels.ValidatedSetSelector(selector).Matches(labels.Set(node.Labels))
	}
	var sliced []map[string]int
	fixed := slices.IndexFunc(policy.Fixed, func(f v1alpha1.FixedLayout) bool { return selects(f.NodeSelector) })
	if fixed >= 0 {
		sliced = policy.Fixed[fixed].Sliced
	} else if !selects(policy.OnDemand) {
		return nil, nil
	}
	model := mig.ModelOf(node.Labels[ProductLabel])
	switch {
	case model == nil:
		return nil, fmt.Errorf("the MIG geometry of %q is not known; only the A100, H100, H200 and B200 can be sliced", node.Labels[ProductLabel])
	case node.Labels[MIGStrategyLabel] != "mixed":
		return nil, errors.New("the GPU Operator's mig.strategy must be mixed")
	}
	layout, err := model.Parse(GPUCount(node, NVIDIAGPU), sliced)
	if err != nil {
		return nil, fmt.Errorf("its fixed layout is not possible: %w", err)
	}
	return &Slicing{layout, fixed < 0}, nil
}

// Devices returns the GPUs and slices in a list of resources.
func Devices(resources corev1.ResourceList) map[string]int {
	devices := map[string]int{}
	for name, quantity := range resources {
		if IsDevice(name) && quantity.Sign() > 0 {
			devices[string(name)] = int(quantity.Value())
		}
	}
	return devices
}

// HasLayout reports whether a node is sliced as a layout says, even if some of its devices are unhealthy.
func HasLayout(node *corev1.Node, layout mig.Layout) bool {
	return maps.Equal(Devices(node.Status.Allocatable), layout.Devices()) ||
		strings.HasPrefix(node.Labels[MIGConfigLabel], layout.Name()) && node.Labels[MIGStateLabel] == "success" && ReslicingOf(node).Failure == ""
}

// Reslicing is the controller's note of a node's last change of layout.
type Reslicing struct {
	// Sliced is the layout, and Asked the time of the scheduler's request for it.
	Sliced []map[string]int `json:"sliced,omitempty"`
	Asked  time.Time        `json:"asked,omitzero"`
	// Began is when the node was cordoned, and Config the name that mig-manager was then given.
	Began  time.Time `json:"began,omitzero"`
	Config string    `json:"config,omitempty"`
	// Devices is what the node must then offer.
	Devices map[string]int `json:"devices,omitempty"`
	Ended   time.Time      `json:"ended,omitzero"`
	// Failure says why the node was left cordoned.
	Failure string `json:"failure,omitempty"`
}

// ReslicingOf reads a node's note. A missing or malformed one is the zero value.
func ReslicingOf(node *corev1.Node) (r Reslicing) {
	if value := node.Annotations[keys.Reslicing]; value != "" {
		_ = json.Unmarshal([]byte(value), &r)
	}
	return r
}

// UnderWay reports whether the change has begun and not ended.
func (r Reslicing) UnderWay() bool { return !r.Began.IsZero() && r.Ended.IsZero() }
