package admit

import (
	"context"
	"fmt"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	podsecurity "k8s.io/pod-security-admission/api"
	podsecuritypolicy "k8s.io/pod-security-admission/policy"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
)

var podSecurity = sync.OnceValues(func() (podsecuritypolicy.Evaluator, error) {
	return podsecuritypolicy.NewEvaluator(podsecuritypolicy.DefaultChecks(), nil)
})

// admitBaseline holds every pod to Pod Security's baseline and to what policy grants,
// in an enabled namespace whose own level would let more in. It sees the finished pod.
func admitBaseline(_ context.Context, request admission.Request) (changes, error) {
	pod, _, err := decode[corev1.Pod](request)
	if err != nil {
		return changes{}, err
	}
	// Only the webhook and the controller can give a pod its terms.
	if terms, err := keys.ParseTerms(pod.Annotations[keys.TermsKey]); err == nil && terms.Profiling {
		if security := pod.Spec.Containers[0].SecurityContext; security != nil && security.Capabilities != nil {
			security.Capabilities.Add = slices.DeleteFunc(security.Capabilities.Add, func(added corev1.Capability) bool {
				return slices.Contains(profilingCapabilities, added)
			})
		}
	}
	evaluator, err := podSecurity()
	if err != nil {
		return changes{}, failed("loading Pod Security's checks", err)
	}
	baseline := podsecurity.LevelVersion{Level: podsecurity.LevelBaseline, Version: podsecurity.LatestVersion()}
	result := podsecuritypolicy.AggregateCheckResults(evaluator.EvaluatePod(baseline, &pod.ObjectMeta, &pod.Spec))
	if !result.Allowed {
		return changes{}, fmt.Errorf("every pod in a namespace that takes reservations must meet Pod Security's baseline: %s", result.ForbiddenDetail())
	}
	return changes{}, nil
}
