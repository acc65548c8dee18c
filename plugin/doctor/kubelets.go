package doctor

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/kubectl-gpu/kubectl-gpu/api/hardware"
	"github.com/kubectl-gpu/kubectl-gpu/plugin/client"
)

const kubeletPatience = 3 * time.Second

// processes checks that one box cannot use up its node's process ids. A pod has no
// field for that, so only the kubelet can. It asks one node of each type.
func (e *exam) processes(ctx context.Context) (string, error) {
	nodes, err := e.Core.CoreV1().Nodes().List(ctx, metav1.ListOptions{LabelSelector: labels.Set(e.fleet.Policy.NodeSelector).String()})
	if err != nil {
		return "", err
	}
	var asked []string
	for _, t := range e.fleet.Types {
		i := slices.IndexFunc(nodes.Items, func(node corev1.Node) bool { return hardware.Serves(&t.Spec, &node) && hardware.Unusable(&node) == "" })
		if i >= 0 && !slices.Contains(asked, nodes.Items[i].Name) {
			asked = append(asked, nodes.Items[i].Name)
		}
	}
	limits := make([]int64, len(asked))
	calls := make([]func() error, len(asked))
	for i, node := range asked {
		calls[i] = func() (err error) {
			limits[i], err = e.processLimit(ctx, node)
			return err
		}
	}
	err = client.Parallel(calls...)
	if apierrors.IsForbidden(err) {
		return "", err
	}
	var unlimited []string
	for i, limit := range limits {
		if limit < 0 {
			unlimited = append(unlimited, asked[i])
		}
	}
	if len(unlimited) > 0 {
		e.find(Warning, strings.Join(unlimited, ", ")+" and nodes like them set no limit on a pod's processes, so one box can stop the others",
			"Set podPidsLimit in their kubelets' configuration, to 32768 for example.")
	}
	if err != nil {
		e.find(Skipped, err.Error(), "")
	}
	return "kubelets limit each box's processes", nil
}

// processLimit returns a kubelet's podPidsLimit, which is negative if it has none.
func (e *exam) processLimit(ctx context.Context, node string) (int64, error) {
	ctx, cancel := context.WithTimeout(ctx, kubeletPatience)
	defer cancel()
	body, err := e.Core.CoreV1().RESTClient().Get().Resource("nodes").Name(node).SubResource("proxy", "configz").DoRaw(ctx)
	if err != nil {
		return 0, fmt.Errorf("the kubelet of %s did not give its settings: %w", node, err)
	}
	var settings struct {
		Kubelet struct {
			PodPidsLimit int64 `json:"podPidsLimit"`
		} `json:"kubeletconfig"`
	}
	if err := json.Unmarshal(body, &settings); err != nil {
		return 0, fmt.Errorf("reading the settings of the kubelet of %s: %w", node, err)
	}
	return cmp.Or(settings.Kubelet.PodPidsLimit, -1), nil
}
