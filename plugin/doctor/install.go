package doctor

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubeversion "k8s.io/apimachinery/pkg/util/version"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/policy"
	"github.com/kubectl-gpu/kubectl-gpu/api/reservation"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
	"github.com/kubectl-gpu/kubectl-gpu/api/version"
	"github.com/kubectl-gpu/kubectl-gpu/plugin/client"
)

// The minor versions of Kubernetes 1 that one build works on.
const oldestMinor, newestMinor = 34, 37

func (e *exam) versions(ctx context.Context) (string, error) {
	installed, err := e.InstalledVersion(ctx)
	server, serverErr := e.Core.Discovery().ServerVersion()
	if err := cmp.Or(err, serverErr); err != nil {
		return "", err
	}
	if mismatch := version.Mismatch(version.String(), installed); mismatch != "" {
		e.find(Warning, mismatch, "Install the plugin of the cluster's release, or upgrade the cluster.")
	}
	if v, err := kubeversion.ParseMajorMinor(server.GitVersion); err != nil || v.Minor() < oldestMinor || v.Minor() > newestMinor {
		e.find(Fault, fmt.Sprintf("Kubernetes is %s, and this release is for 1.%d to 1.%d", server.GitVersion, oldestMinor, newestMinor), "Upgrade whichever is older.")
	}
	return fmt.Sprintf("plugin %s, cluster %s, Kubernetes %s", version.String(), installed, server.GitVersion), nil
}

func (e *exam) components(ctx context.Context) (string, error) {
	down := func(name, effect string) {
		e.find(Fault, "the "+name+" is not running, so "+effect, "See why with: kubectl -n "+keys.SystemNamespace+" describe pods -l app.kubernetes.io/component="+name)
	}
	if e.fleet.Stale {
		down("scheduler", "nothing can start")
	}
	running, err := e.IsRunning(ctx, keys.ControllerName)
	if err == nil && !running {
		down("controller", "nobody can get into a new box")
	}
	if _, refusal := e.try(ctx, client.Request{}); client.IsWebhookDown(refusal) {
		down("webhook", "nothing can be reserved")
	}
	return "the scheduler, webhook and controller are running", err
}

// try asks the cluster what it would make of a request.
func (e *exam) try(ctx context.Context, request client.Request) (*corev1.Pod, error) {
	pod, err := e.Pod(request)
	if err != nil {
		return nil, err
	}
	return e.Admit(ctx, pod)
}

func (e *exam) guards(ctx context.Context) (string, error) {
	admission := e.Core.AdmissionregistrationV1()
	var get metav1.GetOptions
	var calls []func() error
	for _, name := range []string{keys.PodWebhook, keys.Webhooks} {
		calls = append(calls, func() error { return errorOf(admission.MutatingWebhookConfigurations().Get(ctx, name, get)) })
	}
	calls = append(calls, func() error { return errorOf(admission.ValidatingWebhookConfigurations().Get(ctx, keys.Webhooks, get)) })
	for _, name := range []string{"kubectl-gpu-pods", "kubectl-gpu-only-reservations"} {
		calls = append(calls,
			func() error { return errorOf(admission.ValidatingAdmissionPolicies().Get(ctx, name, get)) },
			func() error { return errorOf(admission.ValidatingAdmissionPolicyBindings().Get(ctx, name, get)) })
	}
	err := client.Parallel(append(calls, func() error { return e.webhookOrder(ctx) })...)
	if apierrors.IsNotFound(err) {
		e.find(Fault, err.Error()+", so users are not kept from each other's boxes", "Apply install.yaml again, or upgrade the Helm release.")
		err = nil
	}
	return "admission keeps users from each other's boxes", err
}

func errorOf[T any](_ T, err error) error { return err }

// webhookOrder names the webhooks that could add to a pod before ours has read it.
func (e *exam) webhookOrder(ctx context.Context) error {
	all, err := e.Core.AdmissionregistrationV1().MutatingWebhookConfigurations().List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	for _, other := range all.Items {
		if other.Name < keys.PodWebhook {
			e.find(Warning, "the webhook "+other.Name+" is called before ours, so a request that it adds to is refused", "Give it a name that sorts after "+keys.PodWebhook+".")
		}
	}
	return nil
}

func (e *exam) policy(ctx context.Context) (string, error) {
	stored, err := e.Custom.Policies.List(ctx, metav1.ListOptions{})
	if err != nil {
		return "", err
	}
	for _, item := range stored.Items {
		for _, problem := range policy.Problems(item.Spec, e.fleet.Types) {
			e.find(Fault, problem, "An admin can change it with: kubectl edit gpupolicy default")
		}
	}
	return "the policy means what it says", nil
}

func (e *exam) storage(ctx context.Context) (string, error) {
	classes, err := e.Core.StorageV1().StorageClasses().List(ctx, metav1.ListOptions{})
	if i := slices.IndexFunc(e.fleet.Types, func(t v1alpha1.GPUType) bool { return t.Status.MaxSize > 0 }); apierrors.IsForbidden(err) && i >= 0 {
		// The webhook can look where a user cannot.
		if _, refusal := e.try(ctx, client.Request{Type: e.fleet.Types[i].Name, WaitForDisk: true}); refusal == nil {
			return "you can have a disk", nil
		} else if strings.Contains(refusal.Error(), "StorageClass") {
			e.find(Fault, client.Explain(refusal).Error(), "Pass that on to an admin.")
			return "", nil
		}
	}
	if err != nil {
		return "", err
	}
	class, problem := reservation.StorageClass(e.fleet.Policy.Disks, classes.Items)
	if problem != nil {
		e.find(Fault, problem.Error(), "manifests/examples/ebs.yaml is one for EBS.")
		return "", nil
	}
	if mode := class.VolumeBindingMode; mode == nil || *mode != storagev1.VolumeBindingWaitForFirstConsumer {
		e.find(Warning, "the StorageClass "+class.Name+" makes a volume before its box has a node, so perhaps in a zone with no GPUs", "Use a class with volumeBindingMode: WaitForFirstConsumer.")
	}
	return "disks are made in the StorageClass " + class.Name, nil
}

func (e *exam) snapshots(ctx context.Context) (string, error) {
	const api, effect = "/apis/snapshot.storage.k8s.io/v1", ", so disks have no snapshots and cannot change zone"
	get := func(path string) ([]byte, error) {
		return e.Core.Discovery().RESTClient().Get().AbsPath(path).DoRaw(ctx)
	}
	if _, err := get(api); apierrors.IsNotFound(err) {
		e.find(Warning, "the cluster has no snapshot API"+effect, "Install the CSI snapshot controller and its definitions.")
		return "", nil
	}
	body, err := get(api + "/volumesnapshotclasses")
	var classes metav1.PartialObjectMetadataList
	if err := cmp.Or(err, json.Unmarshal(body, &classes)); err != nil {
		return "", err
	}
	wanted := e.fleet.Policy.Disks.SnapshotClass
	for _, class := range classes.Items {
		if class.Name == wanted || wanted == "" && class.Annotations["snapshot.storage.kubernetes.io/is-default-class"] == "true" {
			return "snapshots are made in the class " + class.Name, nil
		}
	}
	e.find(Warning, "there is no VolumeSnapshotClass to use"+effect, "Make one the default, or name it in the GPUPolicy's disks.snapshotClass.")
	return "", nil
}
