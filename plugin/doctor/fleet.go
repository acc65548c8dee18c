package doctor

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/kubectl-gpu/kubectl-gpu/api/hardware"
	"github.com/kubectl-gpu/kubectl-gpu/api/human"
	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/reservation"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
)

func (e *exam) types(context.Context) (string, error) {
	var names []string
	for _, t := range e.fleet.Types {
		if t.Status.MaxSize > 0 && t.Spec.Class != v1alpha1.ClassCPU {
			names = append(names, hardware.Family(t.Name))
		}
	}
	if names == nil {
		e.find(Fault, "the cluster offers no GPUs", "GPU nodes need a device plugin and labels, as the GPU Operator gives, and must match the GPUPolicy's nodeSelector.")
	}
	return strings.Join(slices.Compact(names), ", "), nil
}

func (e *exam) nodes(ctx context.Context) (string, error) {
	nodes, err := e.Core.CoreV1().Nodes().List(ctx, metav1.ListOptions{LabelSelector: labels.Set(e.fleet.Policy.NodeSelector).String()})
	if err != nil {
		return "", err
	}
	// Nodes with the same fault share a finding.
	affected, count := map[Finding][]string{}, 0
	for i := range nodes.Items {
		if node := &nodes.Items[i]; hardware.HasGPUs(node) {
			if f := faultOf(node, &e.fleet.Policy); f.Status != "" {
				affected[f] = append(affected[f], node.Name)
			}
			count++
		}
	}
	for _, window := range e.fleet.Policy.Maintenance {
		if window.Node != "" && window.End.After(e.Now()) && !slices.ContainsFunc(nodes.Items, func(n corev1.Node) bool { return n.Name == window.Node }) {
			e.find(Warning, fmt.Sprintf("maintenance is declared for %q, which is not a node", window.Node), "Use a name from: kubectl get nodes")
		}
	}
	for _, f := range slices.SortedFunc(maps.Keys(affected), func(a, b Finding) int { return cmp.Compare(a.Message, b.Message) }) {
		names := affected[f]
		if len(names) > 4 {
			names = append(names[:3], fmt.Sprintf("%d more", len(names)-3))
		}
		e.find(f.Status, strings.Join(names, ", ")+": "+f.Message, f.Fix)
	}
	return human.Count(count, "GPU node") + " with labels and a device plugin", nil
}

func faultOf(node *corev1.Node, policy *v1alpha1.GPUPolicySpec) Finding {
	_, slicingErr := hardware.SlicingOf(node, policy.MIG)
	class, _ := hardware.Classify(node, hardware.NVIDIAGPU)
	f := func(status Status, message, fix string) Finding {
		return Finding{Status: status, Message: message, Fix: fix}
	}
	switch last := hardware.ReslicingOf(node); {
	case last.UnderWay():
	case last.Failure != "":
		return f(Fault, "re-slicing failed: "+last.Failure, "Mend that, and then run kubectl uncordon on the node.")
	case slicingErr != nil:
		return f(Fault, slicingErr.Error(), "Change that, or the GPUPolicy's mig.")
	case strings.HasSuffix(node.Labels[hardware.ProductLabel], "-MIG-INVALID"):
		return f(Fault, "the MIG strategy single cannot describe its slices", "Set the GPU Operator's mig.strategy to mixed.")
	case len(hardware.Devices(node.Status.Allocatable)) == 0:
		return f(Fault, "no GPU is offered", "Check that NVIDIA's driver and device plugin run on it.")
	case !slices.ContainsFunc(hardware.ModelLabels, func(label string) bool { return node.Labels[label] != "" }):
		return f(Warning, "no label names its GPUs", "Run NVIDIA's GPU feature discovery, or set the label "+hardware.ProductLabel+".")
	case class == "":
		return f(Warning, "its GPUs are time-sliced, so they are not offered", "Turn sharing off in the device plugin, or use MIG.")
	case hardware.InCapacityBlock(node) && hardware.EndOf(node).IsZero():
		return f(Fault, "the end of its Capacity Block is not known", "Set aws in the GPUPolicy, and give the controller manifests/examples/iam-policy.json.")
	case node.Annotations[keys.NodeEnd] != "" && hardware.EndOf(node).IsZero():
		return f(Fault, "its "+keys.NodeEnd+" is not a time, so it is ignored", "Write it like 2030-01-31T18:00:00Z.")
	}
	return Finding{}
}

func (e *exam) promises(context.Context) (string, error) {
	if e.fleet.Policy.Protection == v1alpha1.ProtectionNone {
		e.find(Warning, "other schedulers' pods can take the nodes that a promise needs", "If other GPU work runs here, set protection: Taint in the GPUPolicy.")
	}
	return "other pods are kept off the nodes that a promise needs", nil
}

// recent is twice the time between the controller's calls.
const recent = 10 * time.Minute

// extras checks what the policy has turned on.
func (e *exam) extras(ctx context.Context) (string, error) {
	policy := e.fleet.Policy
	missing := func(err error, message, fix string) {
		if apierrors.IsNotFound(err) {
			e.find(Fault, message, fix)
		}
	}
	if policy.MIG.InUse() {
		_, err := e.Core.CoreV1().ConfigMaps(policy.MIG.Namespace).Get(ctx, keys.MIGConfig, metav1.GetOptions{})
		missing(err, "namespace "+policy.MIG.Namespace+" has no ConfigMap "+keys.MIGConfig, "Create it from manifests/examples/mig-config.yaml.")
	}
	if policy.Images.Repository != "" {
		_, err := e.Core.CoreV1().Pods(keys.BuildNamespace).Get(ctx, keys.BuilderPod, metav1.GetOptions{})
		missing(err, "there is no builder for --dockerfile", "Apply builder.yaml.")
	}
	if policy.AWS == nil && policy.Idle == nil {
		return "what the policy turns on is in place", nil
	}
	events, err := e.Core.CoreV1().Events(metav1.NamespaceDefault).List(ctx, metav1.ListOptions{FieldSelector: "involvedObject.kind=GPUPolicy"})
	if err != nil {
		return "", err
	}
	for _, event := range events.Items {
		fix := map[string]string{
			"EC2Failed":        "Check the GPUPolicy's aws, and that the controller's role has manifests/examples/iam-policy.json.",
			"PrometheusFailed": "Check the GPUPolicy's idle.prometheus. Until it answers, no box counts as idle.",
		}[event.Reason]
		if e.Now().Sub(reservation.EventTime(event)) < recent && !slices.ContainsFunc(e.findings, func(f Finding) bool { return f.Fix == fix }) {
			e.find(Warning, human.Relative(reservation.EventTime(event), e.Now())+": "+event.Message, fix)
		}
	}
	return "the controller reports no failed call", nil
}
