package admit

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	"github.com/kubectl-gpu/kubectl-gpu/api/hardware"
	"github.com/kubectl-gpu/kubectl-gpu/api/human"
	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
)

// requestKeys are the annotations that make up a request.
var requestKeys = []string{
	keys.Type, keys.GPUs, keys.CPUs, keys.Duration, keys.At, keys.Until, keys.Disk, keys.IfDiskBusy, keys.Repo, keys.Ref,
	keys.Jupyter, keys.Profiling, keys.Spot, keys.SSHKeys, keys.Guests,
}

// visibleDevices would override the device plugin's choice of GPUs.
const visibleDevices = "NVIDIA_VISIBLE_DEVICES"

func isOurKey(key string) bool {
	domain, _, _ := strings.Cut(key, "/")
	return domain == keys.Group || strings.HasSuffix(domain, "."+keys.Group)
}

func allContainers(pod *corev1.Pod) []corev1.Container {
	return slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers)
}

// checkAnyPod holds the rules for every pod in an enabled namespace, so that a
// plain pod is no way round those for boxes.
func checkAnyPod(pod *corev1.Pod, facts *Facts) error {
	user := facts.Owner
	if owner, given := pod.Annotations[keys.Owner]; given && owner != user {
		return fmt.Errorf("%s is set by the cluster, which takes you for %q", keys.Owner, user)
	}
	var err error
	podutil.VisitPodSecretNames(pod, func(name string) bool {
		err = checkSecretName(name, user)
		return err == nil
	})
	if err := cmp.Or(err, checkVolumes(pod, facts.Policy.Shared)); err != nil {
		return err
	}
	for _, c := range allContainers(pod) {
		if slices.ContainsFunc(c.EnvFrom, func(from corev1.EnvFromSource) bool { return strings.HasPrefix(visibleDevices, from.Prefix) }) {
			return fmt.Errorf("container %s: envFrom could set %s; name each variable under env, or give a prefix", c.Name, visibleDevices)
		}
		if slices.ContainsFunc(c.Env, func(env corev1.EnvVar) bool {
			return env.Name == visibleDevices && (env.Value != "void" || env.ValueFrom != nil)
		}) {
			return fmt.Errorf("%s cannot be set, because it decides which GPUs a container gets; to use fewer of your own, set CUDA_VISIBLE_DEVICES", visibleDevices)
		}
	}
	// Kubernetes' own controllers create pods for those who may make Deployments and Jobs.
	if slices.Contains(facts.User.Groups, "system:serviceaccounts:kube-system") && pod.Labels[keys.Reservation] == "" {
		return nil
	}
	switch spec := pod.Spec; {
	case spec.NodeName != "":
		return errors.New("a pod here cannot name its node; narrow the choice with --node-selector")
	case spec.ServiceAccountName != "" && spec.ServiceAccountName != "default":
		return errors.New("a pod here cannot choose a service account")
	case spec.PriorityClassName != "" && spec.PriorityClassName != facts.DefaultPriority:
		return errors.New("a pod here cannot choose a priority")
	}
	return nil
}

func checkSecretName(name, user string) error {
	if strings.HasPrefix(name, keys.PrivatePrefix) && !strings.HasPrefix(name, keys.PrivateName(user, "")) {
		return fmt.Errorf("the Secret name %s belongs to someone else", name)
	}
	return nil
}

func checkPlainPod(pod *corev1.Pod) error {
	hint := "the label " + keys.Reservation + " makes a pod a reservation"
	for key := range joinKeys(pod) {
		if isOurKey(key) && !isOwnerKey(key) {
			return fmt.Errorf("%s is only for reservations; %s", key, hint)
		}
	}
	if pod.Spec.SchedulerName == keys.SchedulerName {
		return fmt.Errorf("the scheduler %s places only reservations; %s", keys.SchedulerName, hint)
	}
	if len(pod.Spec.ResourceClaims) > 0 || slices.ContainsFunc(allContainers(pod), func(c corev1.Container) bool { return len(devicesOf(c)) > 0 }) {
		return fmt.Errorf("in this namespace only reservations get GPUs; use `kubectl gpu reserve`")
	}
	return nil
}

func joinKeys(pod *corev1.Pod) map[string]string {
	all := map[string]string{}
	maps.Copy(all, pod.Labels)
	maps.Copy(all, pod.Annotations)
	return all
}

func devicesOf(c corev1.Container) corev1.ResourceList {
	devices := corev1.ResourceList{}
	for _, list := range []corev1.ResourceList{c.Resources.Requests, c.Resources.Limits} {
		for name, quantity := range list {
			if hardware.IsDevice(name) {
				devices[name] = quantity
			}
		}
	}
	return devices
}

// checkBox refuses what the planner does not model or a box must not have.
func checkBox(pod *corev1.Pod, gpuType *v1alpha1.GPUType, terms keys.Terms) error {
	if err := checkKeys(pod); err != nil {
		return err
	}
	spec := &pod.Spec
	affinity := spec.Affinity
	for _, rule := range []struct {
		broken bool
		what   string
	}{
		{len(spec.Containers) > 1, "more than one container; add helpers as init containers with restartPolicy: Always"},
		{affinity != nil && (affinity.PodAffinity != nil || affinity.PodAntiAffinity != nil), "pod affinity, which the plan cannot foresee"},
		{len(spec.TopologySpreadConstraints) > 0, "topology spread constraints, which the plan cannot foresee"},
		{len(spec.SchedulingGates) > 0, "scheduling gates; book a later start with --at"},
		{len(spec.ResourceClaims) > 0, "resource claims; its GPUs come from its type"},
		{spec.Resources != nil, "pod-level resources; they come from its type"},
		{spec.HostNetwork || spec.HostPID || spec.ShareProcessNamespace != nil && *spec.ShareProcessNamespace, "host or shared namespaces"},
		{!slices.Contains([]string{"", corev1.DefaultSchedulerName, keys.SchedulerName}, spec.SchedulerName), "another scheduler"},
		{spec.SecurityContext != nil && spec.SecurityContext.RunAsUser != nil, "a runAsUser; policy sets the user that shells run as"},
		{spec.SecurityContext != nil && spec.SecurityContext.FSGroup != nil, "an fsGroup, which would have the kubelet change every file on its disk"},
		{slices.ContainsFunc(spec.Volumes, projectsToken), "a service account token"},
	} {
		if rule.broken {
			return errors.New("a box cannot have " + rule.what)
		}
	}
	for i, c := range allContainers(pod) {
		if slices.ContainsFunc(c.Ports, func(port corev1.ContainerPort) bool { return port.HostPort != 0 }) {
			return errors.New("a box cannot have host ports, which the plan cannot foresee; forward ports over SSH")
		}
		isWorkspace := i == len(spec.InitContainers)
		if isWorkspace && c.SecurityContext != nil && c.SecurityContext.RunAsUser != nil && *c.SecurityContext.RunAsUser != 0 {
			return errors.New("a box cannot have a runAsUser; policy sets the user that shells run as")
		}
		for name, quantity := range devicesOf(c) {
			if !isWorkspace || name != gpuType.Spec.Resource || quantity.Value() != int64(terms.Count/terms.Members) {
				return fmt.Errorf("container %s asks for %s; a box's GPUs come from the annotations %s and %s", c.Name, name, keys.Type, keys.GPUs)
			}
		}
	}
	return nil
}

// checkKeys refuses our labels and annotations that are not the user's to set.
// Those that build sets are let through, and overwritten.
func checkKeys(pod *corev1.Pod) error {
	for key, value := range pod.Labels {
		if isOurKey(key) && key != keys.Reservation && key != keys.ID && key != keys.DiskID && !strings.HasPrefix(key, keys.UserPrefix) && (key != keys.Rank || value != "0") {
			return fmt.Errorf("the label %s is set by the cluster", key)
		}
	}
	for key := range pod.Annotations {
		if !isOurKey(key) || isOwnerKey(key) || key == keys.TermsKey || slices.Contains(requestKeys, key) {
			continue
		}
		if near := human.Near(strings.TrimPrefix(key, keys.Prefix), trimmed(requestKeys)); len(near) > 0 {
			return fmt.Errorf("the annotation %s is not part of a request; did you mean %s%s?", key, keys.Prefix, near[0])
		}
		return fmt.Errorf("the annotation %s is not part of a request", key)
	}
	return nil
}

func trimmed(annotations []string) []string {
	names := make([]string, len(annotations))
	for i, key := range annotations {
		names[i] = strings.TrimPrefix(key, keys.Prefix)
	}
	return names
}

func projectsToken(v corev1.Volume) bool {
	return v.Projected != nil && slices.ContainsFunc(v.Projected.Sources, func(s corev1.VolumeProjection) bool {
		return s.ServiceAccountToken != nil || s.PodCertificate != nil
	})
}
