package admit

import (
	"context"
	"errors"
	"slices"
	"strings"

	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/kubectl-gpu/kubectl-gpu/api/policy"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
)

// admitPolicy refuses a policy that cannot mean what it says. A fault that is stored
// already does not stop an admin from changing something else.
func (h *Handler) admitPolicy(ctx context.Context, request admission.Request) (changes, error) {
	written, before, err := decode[v1alpha1.GPUPolicy](request)
	if err != nil {
		return changes{}, err
	}
	// A type that was made a moment ago may not be in the cache.
	var types v1alpha1.GPUTypeList
	if err := h.API.List(ctx, &types); err != nil {
		return changes{}, failed("listing the types", err)
	}
	old := policy.Problems(before.Spec, types.Items)
	var added, kept []string
	for _, problem := range policy.Problems(written.Spec, types.Items) {
		if slices.Contains(old, problem) {
			kept = append(kept, problem)
		} else {
			added = append(added, problem)
		}
	}
	if len(added) > 0 {
		return changes{}, errors.New(strings.Join(added, "\n"))
	}
	return changes{warnings: kept}, nil
}
