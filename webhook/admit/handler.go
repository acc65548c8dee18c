// Package admit builds each box from its request, and decides on what else users
// and admins write. Its refusals are written for the person who typed the command.
package admit

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"

	jsonpatch "gomodules.xyz/jsonpatch/v2"
	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/clock"
	"k8s.io/utils/ptr"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
)

// Handler holds every webhook.
type Handler struct {
	Cache cache.Cache
	// API reads past the cache, before a refusal that a stale cache could cause.
	API client.Reader
	// Writer keeps the two things that the webhook stores: which login has a short
	// name, and whose turn it is to change a disk.
	Writer       client.Writer
	Clock        clock.PassiveClock
	SidecarImage string
}

// Indexes of the cache.
const (
	byOwner = "owner"
	// byPod finds the Roles that open a pod.
	byPod = "pod"
)

// Setup registers the webhooks, and has the caches fill before the first request.
func (h *Handler) Setup(manager ctrl.Manager) error {
	ctx := context.Background()
	for _, object := range []client.Object{
		&corev1.Namespace{}, &corev1.LimitRange{}, &corev1.ServiceAccount{}, &corev1.ConfigMap{}, claimMetadata(),
		&v1alpha1.GPUType{}, &v1alpha1.GPUPolicy{}, &schedulingv1.PriorityClass{}, &storagev1.StorageClass{},
	} {
		if _, err := h.Cache.GetInformer(ctx, object); err != nil {
			return fmt.Errorf("watching %T: %w", object, err)
		}
	}
	for path, decide := range map[string]decision{
		"/pods": h.admitPod, "/baseline": admitBaseline, "/logins": h.admitLogin,
		"/secrets": h.admitSecret, "/disks": h.admitDisk, "/policies": h.admitPolicy,
	} {
		manager.GetWebhookServer().Register(path, &admission.Webhook{Handler: decide})
	}
	return errors.Join(
		index(h.Cache, &corev1.Pod{}, byOwner, func(pod *corev1.Pod) []string {
			return []string{keys.Hash(pod.Annotations[keys.Owner])}
		}),
		index(h.Cache, &v1alpha1.Disk{}, byOwner, func(disk *v1alpha1.Disk) []string {
			maker, _, _ := strings.Cut(strings.TrimPrefix(disk.Name, keys.PrivatePrefix), "-")
			return []string{keys.Hash(disk.Spec.Owner), maker}
		}),
		index(h.Cache, &rbacv1.Role{}, byPod, podsOpenedBy),
	)
}

func index[T client.Object](c cache.Cache, kind T, name string, values func(T) []string) error {
	return c.IndexField(context.Background(), kind, name, func(object client.Object) []string {
		typed, _ := object.(T) // The cache holds only T.
		return values(typed)
	})
}

// decision is one webhook. It returns the changes to make, or why it refuses.
type decision func(context.Context, admission.Request) (changes, error)

// changes are what a webhook does to an object that it lets in.
type changes struct {
	patches  []jsonpatch.Operation
	warnings []string
}

func (c *changes) set(path string, value any) {
	c.patches = append(c.patches, jsonpatch.NewOperation("add", path, value))
}

// failure is an error that is no fault of the request.
type failure struct{ error }

func failed(action string, err error) error {
	if err == nil {
		return nil
	}
	return failure{fmt.Errorf("%s: %w", action, err)}
}

// refusal is an error that the plugin must be able to tell from others.
type refusal struct {
	error
	reason metav1.StatusReason
}

// Handle implements admission.Handler.
func (decide decision) Handle(ctx context.Context, request admission.Request) admission.Response {
	made, err := decide(ctx, request)
	if err == nil {
		return admission.Patched("", made.patches...).WithWarnings(made.warnings...)
	}
	if errors.As(err, &failure{}) {
		return admission.Errored(http.StatusInternalServerError, err)
	}
	response := admission.Denied(err.Error())
	var known refusal
	if errors.As(err, &known) {
		response.Result.Reason = known.reason
	}
	return response
}

// decode returns a request's object and, for an update, what it was. Otherwise that is empty.
func decode[T any](request admission.Request) (object, before *T, err error) {
	object, before = new(T), new(T)
	if err := json.Unmarshal(request.Object.Raw, object); err != nil {
		return nil, nil, fmt.Errorf("reading the %s: %w", request.Kind.Kind, err)
	}
	if request.Operation != admissionv1.Update {
		return object, before, nil
	}
	err = json.Unmarshal(request.OldObject.Raw, before)
	return object, before, failed("reading the stored "+request.Kind.Kind, err)
}

func isDryRun(request admission.Request) bool { return ptr.Deref(request.DryRun, false) }
