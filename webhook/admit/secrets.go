package admit

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/reservation"
)

// admitSecret lets a user make only the Secrets that one of their own pods names for
// its variables or its job's files, and has each go with that pod. It is called
// for all that a user makes, and for any that has one of our names.
func (h *Handler) admitSecret(ctx context.Context, request admission.Request) (changes, error) {
	secret, _, err := decode[corev1.Secret](request)
	if err != nil {
		return changes{}, err
	}
	facts, err := h.gather(ctx, request)
	if err != nil {
		return changes{}, err
	}
	if err := checkSecretName(cmp.Or(secret.Name, secret.GenerateName), facts.Owner); err != nil {
		return changes{}, err
	}
	notTheirs := errors.New("users create only reservations here, and then the Secrets that those name; pass values with --env")
	podName := podOfSecret(secret.Name, facts.Owner)
	if podName == "" {
		return changes{}, notTheirs
	}
	if secret.Type != corev1.SecretTypeOpaque || len(secret.Labels)+len(secret.Annotations)+len(secret.Finalizers) > 0 {
		return changes{}, errors.New("a reservation's Secret is of type Opaque, and has no labels, annotations or finalizers")
	}
	// The cache could still hold an earlier pod of this name.
	var pod corev1.Pod
	err = h.API.Get(ctx, client.ObjectKey{Namespace: request.Namespace, Name: podName}, &pod)
	if client.IgnoreNotFound(err) != nil {
		return changes{}, failed("reading pod "+podName, err)
	}
	if pod.Annotations[keys.Owner] != facts.Owner || !slices.Contains(secretsOf(&pod), secret.Name) {
		return changes{}, notTheirs
	}
	var made changes
	made.set("/metadata/ownerReferences", []metav1.OwnerReference{{APIVersion: "v1", Kind: "Pod", Name: pod.Name, UID: pod.UID}})
	made.set("/immutable", true)
	return made, nil
}

// podOfSecret returns the pod that a Secret with one of an owner's names is for, or "".
func podOfSecret(name, owner string) string {
	if pod, isEnv := strings.CutPrefix(name, reservation.EnvSecret(owner, "")); isEnv {
		return pod
	}
	for part := range reservation.MaxInputParts {
		before, after, _ := strings.Cut(reservation.InputSecret(owner, "*", part), "*")
		rest, begins := strings.CutPrefix(name, before)
		if pod, ends := strings.CutSuffix(rest, after); begins && ends {
			return pod
		}
	}
	return ""
}
