// Package admit decides on each pod that is created in an enabled namespace.
// Its refusals are written for the person who typed the command.
package admit

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/clock"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/reservation"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
)

// Handler is the mutating webhook. It has no side effects.
type Handler struct {
	Cache cache.Cache
	// API reads past the cache, before a refusal that a stale cache could cause.
	API          client.Reader
	Clock        clock.PassiveClock
	SidecarImage string
}

// Facts are everything outside the pod that a decision rests on.
type Facts struct {
	User authenticationv1.UserInfo
	// Owner is the name by which the user owns things.
	Owner string
	// Disks are the owner's, and those that were theirs until handed over.
	Disks          []v1alpha1.Disk
	StorageClasses []storagev1.StorageClass
	HasClaim       func(name string) bool
	Namespace      corev1.Namespace
	Types          []v1alpha1.GPUType
	Policy         v1alpha1.GPUPolicySpec
	// DefaultPriority is the class that Kubernetes gives pods that name none.
	DefaultPriority string
	Now             time.Time
	SidecarImage    string
}

const byOwner = "owner"

func metadataOf(kind string) *metav1.PartialObjectMetadata {
	return &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: kind}}
}

// Setup registers the handler, and has its caches fill before the first request.
func (h *Handler) Setup(manager ctrl.Manager) error {
	ctx := context.Background()
	for _, object := range []client.Object{&corev1.Namespace{}, &v1alpha1.GPUType{}, &v1alpha1.GPUPolicy{}, &schedulingv1.PriorityClass{}, &storagev1.StorageClass{}, metadataOf("PersistentVolumeClaim")} {
		if _, err := h.Cache.GetInformer(ctx, object); err != nil {
			return err
		}
	}
	manager.GetWebhookServer().Register("/pods", &admission.Webhook{Handler: h})
	manager.GetWebhookServer().Register("/secrets", &admission.Webhook{Handler: admission.HandlerFunc(h.handleSecret)})
	manager.GetWebhookServer().Register("/disks", &admission.Webhook{Handler: admission.HandlerFunc(h.handleDisk)})
	return errors.Join(
		h.Cache.IndexField(ctx, &corev1.Pod{}, byOwner, func(pod client.Object) []string { return []string{keys.Hash(pod.GetAnnotations()[keys.Owner])} }),
		h.Cache.IndexField(ctx, &v1alpha1.Disk{}, byOwner, func(object client.Object) []string {
			disk, _ := object.(*v1alpha1.Disk)
			maker, _, _ := strings.Cut(strings.TrimPrefix(disk.Name, keys.PrivatePrefix), "-")
			return []string{keys.Hash(disk.Spec.Owner), maker}
		}),
	)
}

// refreshDisks reads the owner's disks past the cache.
func (h *Handler) refreshDisks(ctx context.Context, facts *Facts) error {
	var disks v1alpha1.DiskList
	err := h.API.List(ctx, &disks, client.InNamespace(facts.Namespace.Name), client.HasLabels{keys.UserLabel(facts.Owner)})
	facts.Disks = append(disks.Items, slices.DeleteFunc(facts.Disks, func(disk v1alpha1.Disk) bool { return disk.Spec.Owner == facts.Owner })...)
	return err
}

// Handle implements admission.Handler.
func (h *Handler) Handle(ctx context.Context, request admission.Request) admission.Response {
	var pod corev1.Pod
	if err := json.Unmarshal(request.Object.Raw, &pod); err != nil {
		return admission.Errored(http.StatusBadRequest, err)
	}
	// The patch is taken against our own encoding, so that fields of a newer
	// Kubernetes, which that drops, are left alone.
	before, err := json.Marshal(&pod)
	if err != nil {
		return admission.Errored(http.StatusInternalServerError, err)
	}
	facts, err := h.gather(ctx, request)
	if err != nil {
		return admission.Errored(http.StatusInternalServerError, err)
	}
	// A disk that was made or renamed a moment ago may not be in the cache.
	if name := cmp.Or(pod.Annotations[keys.Disk], reservation.DefaultDisk); pod.Labels[keys.Reservation] != "" && name != reservation.NoDisk {
		if _, missing := reservation.FindDisk(facts.ownDisks(), name); missing != nil {
			if err := h.refreshDisks(ctx, facts); err != nil {
				return admission.Errored(http.StatusInternalServerError, err)
			}
		}
	}
	warnings, err := Admit(&pod, facts)
	if err == nil && reservation.IsBox(&pod) {
		err = h.checkConflicts(ctx, facts, &pod)
	}
	if err != nil {
		response := admission.Denied(err.Error())
		if errors.As(err, &diskBusy{}) {
			response.Result.Reason = reservation.DiskBusy
		}
		return response
	}
	after, err := json.Marshal(&pod)
	if err != nil {
		return admission.Errored(http.StatusInternalServerError, err)
	}
	return admission.PatchResponseFromRaw(before, after).WithWarnings(warnings...)
}

// handleSecret stops a user from making a Secret that another's box would use, or
// that Kubernetes would fill with a token.
func (h *Handler) handleSecret(ctx context.Context, request admission.Request) admission.Response {
	var secret corev1.Secret
	if err := json.Unmarshal(request.Object.Raw, &secret); err != nil {
		return admission.Errored(http.StatusBadRequest, err)
	}
	facts, err := h.gather(ctx, request)
	if err != nil {
		return admission.Errored(http.StatusInternalServerError, err)
	}
	name := cmp.Or(secret.Name, secret.GenerateName)
	switch err := checkSecretName(name, facts.Owner); {
	case err != nil:
		return admission.Denied(err.Error())
	case name == reservation.LogsName(facts.Owner):
		return admission.Denied("that name is kept for your boxes' last log lines")
	case secret.Type == corev1.SecretTypeServiceAccountToken:
		return admission.Denied("a Secret here cannot hold a service account's token")
	}
	return admission.Allowed("")
}

func (h *Handler) gather(ctx context.Context, request admission.Request) (*Facts, error) {
	facts := &Facts{User: request.UserInfo, Now: h.Clock.Now(), SidecarImage: h.SidecarImage}
	var types v1alpha1.GPUTypeList
	var policies v1alpha1.GPUPolicyList
	var priorities schedulingv1.PriorityClassList
	key := client.ObjectKey{Name: request.Namespace}
	err := h.Cache.Get(ctx, key, &facts.Namespace)
	if err != nil {
		err = h.API.Get(ctx, key, &facts.Namespace)
	}
	err = errors.Join(err, h.Cache.List(ctx, &types, client.UnsafeDisableDeepCopy), h.Cache.List(ctx, &policies), h.Cache.List(ctx, &priorities))
	facts.Policy = policies.Settings()
	facts.Owner = facts.Policy.UserNames.Short(request.UserInfo.Username)
	var classes storagev1.StorageClassList
	var disks v1alpha1.DiskList
	err = errors.Join(err, h.Cache.List(ctx, &classes), h.Cache.List(ctx, &disks, client.InNamespace(request.Namespace), client.MatchingFields{byOwner: keys.Hash(facts.Owner)}))
	facts.Types, facts.StorageClasses, facts.Disks = types.Items, classes.Items, disks.Items
	facts.HasClaim = func(name string) bool {
		return h.Cache.Get(ctx, client.ObjectKey{Namespace: request.Namespace, Name: name}, metadataOf("PersistentVolumeClaim")) == nil
	}
	for _, class := range priorities.Items {
		if class.GlobalDefault {
			facts.DefaultPriority = class.Name
		}
	}
	return facts, err
}

// stampOwner gives a pod what the guards need to know its owner by.
func (f *Facts) stampOwner(pod *corev1.Pod) {
	maps.DeleteFunc(pod.Annotations, func(key, _ string) bool { return isOwnerKey(key) })
	set := func(key, value string) { metav1.SetMetaDataAnnotation(&pod.ObjectMeta, key, value) }
	if set(keys.Owner, f.Owner); f.Policy.UserNames.Prefix != "" {
		set(keys.NamePrefix, f.Policy.UserNames.Prefix)
		set(keys.NameSuffix, f.Policy.UserNames.Suffix)
		set(keys.LoginPrefix+keys.Hash(f.User.Username), f.User.Username)
	}
}

func isOwnerKey(key string) bool {
	return key == keys.Owner || key == keys.NamePrefix || key == keys.NameSuffix || strings.HasPrefix(key, keys.LoginPrefix)
}

// Admit completes a pod in place, or says why it is refused. Admitting its
// own result changes nothing.
func Admit(pod *corev1.Pod, facts *Facts) (warnings []string, err error) {
	_, isBox := pod.Labels[keys.Reservation]
	if isBox {
		stripVolumes(&pod.Spec)
	}
	if err := checkAnyPod(pod, facts); err != nil {
		return nil, err
	}
	if !isBox {
		if err := checkPlainPod(pod); err != nil {
			return nil, err
		}
		facts.stampOwner(pod)
		return nil, nil
	}
	gpuType, terms, err := readRequest(pod, facts)
	if err != nil {
		return nil, err
	}
	if err := checkBox(pod, gpuType, terms); err != nil {
		return nil, err
	}
	b := &box{pod: pod, Facts: facts, gpuType: &gpuType.Spec, terms: terms}
	err = b.build()
	return b.warnings, err
}
