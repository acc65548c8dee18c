package admit

import (
	"context"
	"maps"
	"slices"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
)

// Facts are everything outside an object that a decision rests on.
type Facts struct {
	User authenticationv1.UserInfo
	// Owner is the name by which the user owns things.
	Owner string
	// Disks are the owner's, and those that were theirs until handed over.
	Disks          []v1alpha1.Disk
	StorageClasses []storagev1.StorageClass
	HasClaim       func(name string) bool
	Namespace      corev1.Namespace
	// Defaults are what the namespace's LimitRanges give a container that names no resources.
	Defaults corev1.ResourceRequirements
	// PullSecrets are those of the namespace's default service account.
	PullSecrets []corev1.LocalObjectReference
	Types       []v1alpha1.GPUType
	Policy      v1alpha1.GPUPolicySpec
	// DefaultPriority is the class that Kubernetes gives pods that name none.
	DefaultPriority string
	Now             time.Time
	SidecarImage    string
}

// defaultAccount is the service account of every box.
const defaultAccount = "default"

func claimMetadata() *metav1.PartialObjectMetadata {
	return &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "PersistentVolumeClaim"}}
}

// get reads an object from the cache, or past it if the cache has yet to see it.
func (h *Handler) get(ctx context.Context, key client.ObjectKey, object client.Object) error {
	if h.Cache.Get(ctx, key, object) == nil {
		return nil
	}
	return h.API.Get(ctx, key, object)
}

func (h *Handler) policy(ctx context.Context) (v1alpha1.GPUPolicySpec, error) {
	var policies v1alpha1.GPUPolicyList
	err := h.Cache.List(ctx, &policies)
	return policies.Settings(), failed("reading the policy", err)
}

// gather collects the facts. It refuses a user whose short name is someone else's.
func (h *Handler) gather(ctx context.Context, request admission.Request) (*Facts, error) {
	settings, err := h.policy(ctx)
	if err != nil {
		return nil, err
	}
	if err := h.claimName(ctx, request, settings.UserNames); err != nil {
		return nil, err
	}
	facts := &Facts{
		User: request.UserInfo, Owner: settings.UserNames.Short(request.UserInfo.Username),
		Policy: settings, Now: h.Clock.Now(), SidecarImage: h.SidecarImage,
	}
	if err := h.gatherCluster(ctx, facts); err != nil {
		return nil, failed("reading the cluster's types and classes", err)
	}
	if err := h.gatherNamespace(ctx, facts, request.Namespace); err != nil {
		return nil, failed("reading namespace "+request.Namespace, err)
	}
	return facts, nil
}

func (h *Handler) gatherCluster(ctx context.Context, facts *Facts) error {
	var types v1alpha1.GPUTypeList
	var classes storagev1.StorageClassList
	var priorities schedulingv1.PriorityClassList
	for _, list := range []client.ObjectList{&types, &classes, &priorities} {
		if err := h.Cache.List(ctx, list, client.UnsafeDisableDeepCopy); err != nil {
			return err
		}
	}
	facts.Types, facts.StorageClasses = types.Items, classes.Items
	for _, class := range priorities.Items {
		if class.GlobalDefault {
			facts.DefaultPriority = class.Name
		}
	}
	return nil
}

func (h *Handler) gatherNamespace(ctx context.Context, facts *Facts, namespace string) error {
	if err := h.get(ctx, client.ObjectKey{Name: namespace}, &facts.Namespace); err != nil {
		return err
	}
	var disks v1alpha1.DiskList
	if err := h.Cache.List(ctx, &disks, client.InNamespace(namespace), client.MatchingFields{byOwner: keys.Hash(facts.Owner)}); err != nil {
		return err
	}
	var account corev1.ServiceAccount
	if err := h.get(ctx, client.ObjectKey{Namespace: namespace, Name: defaultAccount}, &account); client.IgnoreNotFound(err) != nil {
		return err
	}
	var ranges corev1.LimitRangeList
	if err := h.Cache.List(ctx, &ranges, client.InNamespace(namespace)); err != nil {
		return err
	}
	facts.Disks, facts.PullSecrets, facts.Defaults = disks.Items, account.ImagePullSecrets, containerDefaults(ranges.Items)
	facts.HasClaim = func(name string) bool {
		return h.Cache.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, claimMetadata()) == nil
	}
	return nil
}

func containerDefaults(ranges []corev1.LimitRange) corev1.ResourceRequirements {
	defaults := corev1.ResourceRequirements{Limits: corev1.ResourceList{}, Requests: corev1.ResourceList{}}
	for _, limitRange := range ranges {
		for _, item := range limitRange.Spec.Limits {
			if item.Type == corev1.LimitTypeContainer {
				maps.Copy(defaults.Limits, item.Default)
				maps.Copy(defaults.Requests, item.DefaultRequest)
			}
		}
	}
	return defaults
}

// refreshDisks reads the owner's disks past the cache.
func (h *Handler) refreshDisks(ctx context.Context, facts *Facts) error {
	var disks v1alpha1.DiskList
	if err := h.API.List(ctx, &disks, client.InNamespace(facts.Namespace.Name), client.HasLabels{keys.UserLabel(facts.Owner)}); err != nil {
		return failed("listing your disks", err)
	}
	handedOver := slices.DeleteFunc(facts.Disks, func(disk v1alpha1.Disk) bool { return disk.Spec.Owner == facts.Owner })
	facts.Disks = append(disks.Items, handedOver...)
	return nil
}

func (f *Facts) ownDisks() []v1alpha1.Disk {
	return slices.DeleteFunc(slices.Clone(f.Disks), func(disk v1alpha1.Disk) bool { return disk.Spec.Owner != f.Owner })
}
