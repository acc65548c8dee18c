package admit

import (
	"encoding/json"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-gpu/kubectl-gpu/api/hardware"
	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
)

// limitRangerNote is the annotation in which LimitRanger says what it filled in.
const limitRangerNote = "kubernetes.io/limit-ranger"

// withoutDefaults returns a pod less what the API server and its built-in plugins
// added, and less the settings that every box has anyway. Those plugins run again
// after a webhook, so the box still gets what they give.
func withoutDefaults(pod *corev1.Pod, gpuType *v1alpha1.GPUTypeSpec, facts *Facts) *corev1.Pod {
	pod = pod.DeepCopy()
	pod.TypeMeta, pod.ManagedFields, pod.Generation = metav1.TypeMeta{}, nil, 0
	delete(pod.Annotations, limitRangerNote)

	spec := &pod.Spec
	unset(&spec.DNSPolicy, corev1.DNSClusterFirst)
	unset(&spec.SchedulerName, corev1.DefaultSchedulerName, keys.SchedulerName)
	unset(&spec.DeprecatedServiceAccount, spec.ServiceAccountName)
	unset(&spec.ServiceAccountName, defaultAccount)
	unset(&spec.PriorityClassName, facts.DefaultPriority)
	// Under any of these, a box ends when its command does.
	unset(&spec.RestartPolicy, corev1.RestartPolicyAlways, corev1.RestartPolicyOnFailure, corev1.RestartPolicyNever)
	unsetPointer(&spec.TerminationGracePeriodSeconds, corev1.DefaultTerminationGracePeriodSeconds)
	unsetPointer(&spec.AutomountServiceAccountToken, false)
	unsetPointer(&spec.SecurityContext, corev1.PodSecurityContext{})
	// The Priority plugin has checked that the first two are the class's own.
	spec.Priority, spec.PreemptionPolicy, spec.EnableServiceLinks = nil, nil, nil

	given := givenTolerations(gpuType, facts)
	spec.Tolerations = slices.DeleteFunc(spec.Tolerations, func(t corev1.Toleration) bool { return given[t.Key] })

	token := ""
	if i := slices.IndexFunc(spec.Volumes, isAccountToken); i >= 0 {
		token = spec.Volumes[i].Name
		spec.Volumes = slices.Delete(spec.Volumes, i, i+1)
	}
	for _, containers := range [][]corev1.Container{spec.InitContainers, spec.Containers} {
		for i := range containers {
			c := &containers[i]
			c.VolumeMounts = slices.DeleteFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool { return token != "" && m.Name == token })
			unset(&c.TerminationMessagePath, corev1.TerminationMessagePathDefault)
			unset(&c.TerminationMessagePolicy, corev1.TerminationMessageReadFile)
			unsetPointer(&c.SecurityContext, corev1.SecurityContext{})
		}
	}
	// A helper keeps what a LimitRange gave it. The workspace gets its share instead.
	if len(spec.Containers) > 0 {
		resources := &spec.Containers[0].Resources
		for name := range facts.Defaults.Limits {
			delete(resources.Limits, name)
		}
		for name := range facts.Defaults.Requests {
			delete(resources.Requests, name)
		}
	}
	return pod
}

// unset clears a field that has one of some values.
func unset[T comparable](field *T, values ...T) {
	if slices.Contains(values, *field) {
		*field = *new(T)
	}
}

func unsetPointer[T any](field **T, value T) {
	if *field != nil && equality.Semantic.DeepEqual(**field, value) {
		*field = nil
	}
}

func isAccountToken(volume corev1.Volume) bool {
	return strings.HasPrefix(volume.Name, "kube-api-access-") && volume.Projected != nil
}

// givenTolerations returns the taints, by key, that the box or a built-in plugin tolerates unasked.
func givenTolerations(gpuType *v1alpha1.GPUTypeSpec, facts *Facts) map[string]bool {
	given := map[string]bool{corev1.TaintNodeNotReady: true, corev1.TaintNodeUnreachable: true, corev1.TaintNodeMemoryPressure: true}
	// PodTolerationRestriction refuses every pod while this does not parse.
	var ofNamespace []corev1.Toleration
	_ = json.Unmarshal([]byte(facts.Namespace.Annotations["scheduler.alpha.kubernetes.io/defaultTolerations"]), &ofNamespace)
	for _, toleration := range append(ofNamespace, hardware.Tolerations(gpuType)...) {
		given[toleration.Key] = true
	}
	if gpuType.Resource != "" {
		given[string(gpuType.Resource)] = true // From ExtendedResourceToleration.
	}
	return given
}
