package admit

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/kubectl-gpu/kubectl-gpu/api/human"
	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/reservation"
)

// maxPodBytes is far above a request with 500 variables and a long command. A
// gang stores one copy for each rank.
const maxPodBytes = 384 << 10

// admitPod is called once for each new pod in an enabled namespace, before any other webhook.
func (h *Handler) admitPod(ctx context.Context, request admission.Request) (changes, error) {
	pod, _, err := decode[corev1.Pod](request)
	if err != nil {
		return changes{}, err
	}
	if _, isReservation := pod.Labels[keys.Reservation]; !isReservation {
		return h.admitPlainPod(ctx, pod)
	}
	if len(request.Object.Raw) > maxPodBytes {
		return changes{}, fmt.Errorf("the request is over %s; put a long command in a file", human.Size(maxPodBytes))
	}
	facts, err := h.gather(ctx, request)
	if err != nil {
		return changes{}, err
	}
	// A disk that was made or renamed a moment ago may not be in the cache.
	if name := diskName(pod.Annotations); name != reservation.NoDisk {
		if _, missing := reservation.FindDisk(facts.ownDisks(), name); missing != nil {
			if err := h.refreshDisks(ctx, facts); err != nil {
				return changes{}, err
			}
		}
	}
	built, warnings, err := Admit(pod, facts)
	if err != nil {
		return changes{}, err
	}
	if err := h.checkConflicts(ctx, facts, built); err != nil {
		return changes{}, err
	}
	if err := h.awaitOldAccess(ctx, facts, built.Name); err != nil {
		return changes{}, err
	}
	if err := h.admitFirstDisk(ctx, request, facts, built.Labels[keys.DiskID]); err != nil {
		return changes{}, err
	}
	// The spec is replaced whole, which also drops any field of a newer Kubernetes that this build cannot see.
	made := changes{warnings: warnings}
	made.set("/metadata/name", built.Name)
	made.set("/metadata/labels", built.Labels)
	made.set("/metadata/annotations", built.Annotations)
	made.set("/spec", built.Spec)
	// Kubernetes 1.34 keeps the QoS class that a new pod claims for itself.
	made.set("/status", corev1.PodStatus{})
	return made, nil
}

// Admit returns rank 0 of the box that a pod asks for, or says why it is refused.
func Admit(pod *corev1.Pod, facts *Facts) (built *corev1.Pod, warnings []string, err error) {
	asked, err := readRequest(pod, facts)
	if err != nil {
		return nil, nil, err
	}
	b := &box{Facts: facts, request: asked}
	if built, err = b.build(); err != nil {
		return nil, nil, err
	}
	return built, b.warnings, nil
}
