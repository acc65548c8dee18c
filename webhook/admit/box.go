package admit

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/rand"

	"github.com/kubectl-gpu/kubectl-gpu/api/hardware"
	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/reservation"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
)

// box builds the whole pod from a checked request. Every step sets a value
// rather than adding to one, so building twice gives the same pod.
type box struct {
	*Facts
	pod      *corev1.Pod
	gpuType  *v1alpha1.GPUTypeSpec
	terms    keys.Terms
	warnings []string
}

func (b *box) build() error {
	b.setMetadata()
	if err := b.setPlacement(); err != nil {
		return err
	}
	b.setLifetime()
	b.pod.Spec.AutomountServiceAccountToken, b.pod.Spec.EnableServiceLinks = new(false), new(false)
	if len(b.pod.Spec.Containers) == 0 {
		b.pod.Spec.Containers = []corev1.Container{{Name: keys.WorkspaceContainer}}
	}
	sidecar := b.sidecar()
	if err := b.setResources(&sidecar); err != nil {
		return err
	}
	b.setWorkspace()
	b.setStorage()
	b.setGang(&sidecar)
	b.pod.Spec.InitContainers = upsert(b.pod.Spec.InitContainers, sidecar, func(c corev1.Container) string { return c.Name })
	b.setVisibleDevices()
	return nil
}

func (b *box) workspace() *corev1.Container { return &b.pod.Spec.Containers[0] }
func (b *box) name() string                 { return b.pod.Labels[keys.Reservation] }

func (b *box) setMetadata() {
	pod, owner := b.pod, b.Owner
	if pod.Name == "" {
		// The id is made from the name, so the API server's own choice would come too late.
		pod.Name = cmp.Or(pod.GenerateName, b.name()+"-") + rand.String(5)
	}
	maps.DeleteFunc(pod.Labels, func(key, _ string) bool { return strings.HasPrefix(key, keys.UserPrefix) })
	maps.Copy(pod.Labels, reservation.UserLabels(owner, keys.Lines(pod.Annotations[keys.Guests])))
	pod.Labels[keys.ID] = b.name() + "-" + keys.Hash(owner, pod.Name)[:12]
	pod.Labels[keys.Rank] = "0"
	b.stampOwner(pod)
	maps.Copy(pod.Annotations, map[string]string{
		keys.TermsKey: b.terms.String(),
		"cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
		"karpenter.sh/do-not-disrupt":                    "true",
	})
}

func (b *box) setPlacement() error {
	spec := &b.pod.Spec
	spec.SchedulerName = keys.SchedulerName
	selectors := []map[string]string{b.gpuType.NodeSelector, b.Policy.NodeSelector}
	if b.terms.Profiling {
		selectors = append(selectors, b.Policy.ProfilingNodeSelector)
	}
	for _, selector := range selectors {
		for key, value := range selector {
			if given, set := spec.NodeSelector[key]; set && given != value {
				return fmt.Errorf("no node can have both %s=%s and %[1]s=%[3]s, which this request needs", key, given, value)
			}
			if spec.NodeSelector == nil {
				spec.NodeSelector = map[string]string{}
			}
			spec.NodeSelector[key] = value
		}
	}
	tolerations := hardware.Tolerations(b.gpuType)
	if b.terms.Spot {
		tolerations = append(tolerations, hardware.SpotTolerations()...)
	} else if b.Policy.Grow[b.terms.Type] > 0 {
		refuseSpot(spec)
	}
	for _, toleration := range tolerations {
		if !slices.ContainsFunc(spec.Tolerations, func(t corev1.Toleration) bool { return t.MatchToleration(&toleration) }) {
			spec.Tolerations = append(spec.Tolerations, toleration)
		}
	}
	return nil
}

// refuseSpot keeps an autoscaler from buying a spot node that the scheduler would not use.
func refuseSpot(spec *corev1.PodSpec) {
	spec.Affinity = cmp.Or(spec.Affinity, &corev1.Affinity{})
	spec.Affinity.NodeAffinity = cmp.Or(spec.Affinity.NodeAffinity, &corev1.NodeAffinity{})
	required := &spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	*required = cmp.Or(hardware.WithoutNotSpot(*required), &corev1.NodeSelector{NodeSelectorTerms: make([]corev1.NodeSelectorTerm, 1)})
	for i := range (*required).NodeSelectorTerms {
		term := &(*required).NodeSelectorTerms[i]
		term.MatchExpressions = append(term.MatchExpressions, hardware.NotSpot()...)
	}
}

func (b *box) setLifetime() {
	spec, terms := &b.pod.Spec, b.terms
	// The runner exits 0 at the end, and is restarted only if it was killed.
	spec.RestartPolicy = corev1.RestartPolicyOnFailure
	// The extra seconds let the runner finish its own grace and say why it stopped.
	spec.TerminationGracePeriodSeconds = new(int64(terms.Grace) + 2)
	// A deadline can never be raised, so it is only a backstop at the hard limit.
	spec.ActiveDeadlineSeconds = new(int64(terms.Startup + terms.HardLimit + terms.Grace + terms.Teardown))
}

const volumePrefix = "kubectl-gpu-"

// stripVolumes removes the volumes that build adds, so that no mount of the
// user's can reach into one, and the token that Kubernetes adds to every pod.
func stripVolumes(spec *corev1.PodSpec) {
	stripped := func(name string) bool {
		return strings.HasPrefix(name, volumePrefix) || strings.HasPrefix(name, "kube-api-access-")
	}
	spec.Volumes = slices.DeleteFunc(spec.Volumes, func(v corev1.Volume) bool { return stripped(v.Name) })
	for _, containers := range [][]corev1.Container{spec.InitContainers, spec.Containers} {
		for i := range containers {
			containers[i].VolumeMounts = slices.DeleteFunc(containers[i].VolumeMounts, func(m corev1.VolumeMount) bool { return stripped(m.Name) })
		}
	}
}

// setVisibleDevices hides the node's GPUs from containers that ask for none.
// CUDA images set the variable to "all". Where GPUs are requested it must be
// left to the device plugin.
func (b *box) setVisibleDevices() {
	hidden := corev1.EnvVar{Name: visibleDevices, Value: "void"}
	for i := range b.pod.Spec.InitContainers {
		setEnv(&b.pod.Spec.InitContainers[i], hidden)
	}
	if workspace := b.workspace(); b.terms.CPUOnly {
		setEnv(workspace, hidden)
	} else {
		workspace.Env = slices.DeleteFunc(workspace.Env, func(env corev1.EnvVar) bool { return env.Name == visibleDevices })
	}
}

// mount adds a volume to the pod, and mounts it in containers.
func (b *box) mount(mount corev1.VolumeMount, source corev1.VolumeSource, containers ...*corev1.Container) {
	mount.Name = volumePrefix + mount.Name
	b.pod.Spec.Volumes = upsert(b.pod.Spec.Volumes, corev1.Volume{Name: mount.Name, VolumeSource: source}, func(v corev1.Volume) string { return v.Name })
	for _, c := range containers {
		c.VolumeMounts = append(c.VolumeMounts, mount)
	}
}

func setEnv(c *corev1.Container, env corev1.EnvVar) {
	c.Env = upsert(c.Env, env, func(e corev1.EnvVar) string { return e.Name })
}

// defaultEnv sets a variable unless the user has.
func defaultEnv(c *corev1.Container, name, value string) {
	if !slices.ContainsFunc(c.Env, func(env corev1.EnvVar) bool { return env.Name == name }) {
		c.Env = append(c.Env, corev1.EnvVar{Name: name, Value: value})
	}
}

func upsert[T any](list []T, item T, key func(T) string) []T {
	if i := slices.IndexFunc(list, func(other T) bool { return key(other) == key(item) }); i >= 0 {
		list[i] = item
		return list
	}
	return append(list, item)
}
