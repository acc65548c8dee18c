package reslice

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/kubectl-gpu/kubectl-gpu/api/hardware"
	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/mig"
)

const (
	configKey = "config.yaml"
	// addedPrefix begins the annotation that says when a layout was added.
	addedPrefix = "added." + keys.Prefix
	// maxLayouts keeps the ConfigMap far below its 1 MiB.
	maxLayouts = 500
)

var errConfig = errors.New("mig-manager's ConfigMap cannot be used")

// config is mig-parted's file. Layouts that an admin wrote are kept as they are.
type config struct {
	Version string                     `json:"version"`
	Layouts map[string]json.RawMessage `json:"mig-configs"`
}

type devices struct {
	Indexes []int          `json:"devices"`
	Enabled bool           `json:"mig-enabled"`
	Slices  map[string]int `json:"mig-devices,omitempty"`
}

func encode(layout mig.Layout) json.RawMessage {
	var entries []devices
	for gpu, counts := range append(make([]map[string]int, layout.GPUs-len(layout.Cuts)), layout.Sliced()...) {
		if last := len(entries) - 1; last >= 0 && maps.Equal(entries[last].Slices, counts) {
			entries[last].Indexes = append(entries[last].Indexes, gpu)
		} else {
			entries = append(entries, devices{[]int{gpu}, counts != nil, counts})
		}
	}
	encoded, _ := json.Marshal(entries) // Numbers always encode.
	return encoded
}

// ensureConfig puts a layout in the ConfigMap, and returns when it got there.
func (s *step) ensureConfig(ctx context.Context, name string, layout mig.Layout) (time.Time, error) {
	var stored corev1.ConfigMap
	var file config
	err := s.API.Get(ctx, client.ObjectKey{Namespace: s.policy.Namespace, Name: keys.MIGConfig}, &stored)
	if err != nil && !apierrors.IsNotFound(err) {
		return time.Time{}, err
	}
	if err := cmp.Or(err, yaml.Unmarshal([]byte(stored.Data[configKey]), &file)); err != nil || file.Layouts == nil {
		return time.Time{}, fmt.Errorf("%w: %s/%s: %w", errConfig, s.policy.Namespace, keys.MIGConfig, cmp.Or(err, errors.New(configKey+" has no mig-configs")))
	}
	if added := keys.ParseTime(stored.Annotations[addedPrefix+name]); file.Layouts[name] != nil && !added.IsZero() {
		return added, nil
	}
	if err := s.prune(ctx, &stored, &file); err != nil {
		return time.Time{}, err
	}
	file.Layouts[name] = encode(layout)
	text, err := yaml.Marshal(file)
	if err != nil {
		return time.Time{}, err
	}
	stored.Data[configKey] = string(text)
	metav1.SetMetaDataAnnotation(&stored.ObjectMeta, addedPrefix+name, keys.FormatTime(s.now))
	return s.now, s.Client.Update(ctx, &stored)
}

// prune drops our layouts that no node has, once there are too many.
func (s *step) prune(ctx context.Context, stored *corev1.ConfigMap, file *config) error {
	if len(file.Layouts) < maxLayouts {
		return nil
	}
	var nodes corev1.NodeList
	if err := s.Client.List(ctx, &nodes, client.UnsafeDisableDeepCopy); err != nil {
		return err
	}
	for name := range file.Layouts {
		if stored.Annotations[addedPrefix+name] != "" && !slices.ContainsFunc(nodes.Items, func(n corev1.Node) bool { return n.Labels[hardware.MIGConfigLabel] == name }) {
			delete(file.Layouts, name)
			delete(stored.Annotations, addedPrefix+name)
		}
	}
	return nil
}
