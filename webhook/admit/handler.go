// Package admit decides on each pod that is created in an enabled namespace.
// Its refusals are written for the person who typed the command.
package admit

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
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
	User      authenticationv1.UserInfo
	Namespace corev1.Namespace
	Types     []v1alpha1.GPUType
	Policy    v1alpha1.GPUPolicySpec
	// DefaultPriority is the class that Kubernetes gives pods that name none.
	DefaultPriority string
	Now             time.Time
	SidecarImage    string
}

const byOwnerAndName = "ownerAndName"

func podMetadata() *metav1.PartialObjectMetadata {
	return &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"}}
}

// Setup registers the handler, and has its caches fill before the first request.
func (h *Handler) Setup(manager ctrl.Manager) error {
	ctx := context.Background()
	for _, object := range []client.Object{&corev1.Namespace{}, &v1alpha1.GPUType{}, &v1alpha1.GPUPolicy{}, &schedulingv1.PriorityClass{}} {
		if _, err := h.Cache.GetInformer(ctx, object); err != nil {
			return err
		}
	}
	manager.GetWebhookServer().Register("/pods", &admission.Webhook{Handler: h})
	manager.GetWebhookServer().Register("/secrets", &admission.Webhook{Handler: admission.HandlerFunc(admitSecret)})
	return h.Cache.IndexField(ctx, podMetadata(), byOwnerAndName, func(pod client.Object) []string {
		return []string{keys.Hash(pod.GetAnnotations()[keys.Owner], pod.GetLabels()[keys.Reservation])}
	})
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
	warnings, err := Admit(&pod, facts)
	if err == nil && reservation.IsBox(&pod) {
		err = h.checkNameIsFree(ctx, request.Namespace, &pod)
	}
	if err != nil {
		return admission.Denied(err.Error())
	}
	after, err := json.Marshal(&pod)
	if err != nil {
		return admission.Errored(http.StatusInternalServerError, err)
	}
	return admission.PatchResponseFromRaw(before, after).WithWarnings(warnings...)
}

// admitSecret stops one user from making a Secret that another's box would use.
func admitSecret(_ context.Context, request admission.Request) admission.Response {
	var secret metav1.PartialObjectMetadata
	if err := json.Unmarshal(request.Object.Raw, &secret); err != nil {
		return admission.Errored(http.StatusBadRequest, err)
	}
	if err := checkSecretName(cmp.Or(secret.Name, secret.GenerateName), request.UserInfo.Username); err != nil {
		return admission.Denied(err.Error())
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
	facts.Types, facts.Policy = types.Items, policies.Settings()
	for _, class := range priorities.Items {
		if class.GlobalDefault {
			facts.DefaultPriority = class.Name
		}
	}
	return facts, err
}

func (h *Handler) checkNameIsFree(ctx context.Context, namespace string, pod *corev1.Pod) error {
	name := pod.Labels[keys.Reservation]
	others := &metav1.PartialObjectMetadataList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "PodList"}}
	if err := h.Cache.List(ctx, others, client.InNamespace(namespace), client.MatchingFields{byOwnerAndName: keys.Hash(pod.Annotations[keys.Owner], name)}); err != nil {
		return err
	}
	for _, cached := range others.Items {
		var other corev1.Pod
		if err := h.API.Get(ctx, client.ObjectKeyFromObject(&cached), &other); err != nil {
			if client.IgnoreNotFound(err) != nil {
				return err
			}
			continue
		}
		if live, err := reservation.From([]*corev1.Pod{&other}); err == nil && !live.State.Final() && other.Name != pod.Name {
			return fmt.Errorf("you already have a reservation named %s; choose another name, or end it with `kubectl gpu cancel %[1]s`", name)
		}
	}
	return nil
}

// Admit completes a pod in place, or says why it is refused. Admitting its
// own result changes nothing.
func Admit(pod *corev1.Pod, facts *Facts) (warnings []string, err error) {
	if err := checkAnyPod(pod, facts); err != nil {
		return nil, err
	}
	if _, isBox := pod.Labels[keys.Reservation]; !isBox {
		if err := checkPlainPod(pod); err != nil {
			return nil, err
		}
		metav1.SetMetaDataAnnotation(&pod.ObjectMeta, keys.Owner, facts.User.Username)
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
