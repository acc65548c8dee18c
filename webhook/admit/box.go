package admit

import (
	"cmp"
	cryptorand "crypto/rand"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-gpu/kubectl-gpu/api/hardware"
	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/reservation"
)

// box builds a pod from a checked request.
type box struct {
	*Facts
	*request
	id       string
	spec     corev1.PodSpec
	warnings []string
}

// maxBlueprintBytes leaves room in a pod's annotations for what the components write.
const maxBlueprintBytes = 64 << 10

// build returns rank 0. For a gang, that carries the blueprint from which the controller makes the rest.
func (b *box) build() (*corev1.Pod, error) {
	// No earlier reservation had this id, and nobody can make objects ahead under the names that come from it.
	b.id = b.name + "-" + keys.Hash(cryptorand.Text())[:12]
	if err := b.buildSpec(); err != nil {
		return nil, err
	}
	blueprint := &reservation.Blueprint{
		Labels: map[string]string{keys.Reservation: b.name, keys.ID: b.id}, Annotations: reservation.KeepNodes(), Spec: b.spec,
	}
	if b.terms.DiskID != "" {
		blueprint.Labels[keys.DiskID] = b.terms.DiskID
	}
	pod := blueprint.Pod(b.terms, 0)
	pod.Name = b.podName
	maps.Copy(pod.Labels, reservation.UserLabels(b.Owner, keys.Lines(b.annotations[keys.Guests])))
	maps.Copy(pod.Annotations, b.annotations)
	pod.Annotations[keys.Owner], pod.Annotations[keys.TermsKey] = b.Owner, b.terms.String()
	if names := b.Policy.UserNames; names.Prefix != "" {
		// The guards know the owner by these.
		pod.Annotations[keys.NamePrefix], pod.Annotations[keys.NameSuffix] = names.Prefix, names.Suffix
		pod.Annotations[reservation.LoginKey(b.User.Username)] = b.User.Username
	}
	if b.terms.Members == 1 {
		return pod, nil
	}
	packed, err := blueprint.Pack()
	if err != nil {
		return nil, failed("storing the gang's request", err)
	}
	if len(packed) > maxBlueprintBytes {
		return nil, errors.New("the request is too large for a gang; put a long command in a file")
	}
	pod.Annotations[keys.Blueprint] = packed
	return pod, nil
}

func (b *box) buildSpec() error {
	b.spec = corev1.PodSpec{
		SchedulerName: keys.SchedulerName, NodeSelector: b.nodeSelector, Affinity: b.affinity,
		Containers: []corev1.Container{b.request.workspace}, Volumes: b.volumes, ImagePullSecrets: b.pullSecrets,
		AutomountServiceAccountToken: new(false), EnableServiceLinks: new(false),
	}
	if err := b.setPlacement(); err != nil {
		return err
	}
	ownMounts := b.request.workspace.VolumeMounts
	sidecar := b.sidecar()
	if err := b.setResources(&sidecar); err != nil {
		return err
	}
	b.setWorkspace()
	b.setStorage()
	if err := b.setJob(); err != nil {
		return err
	}
	b.setGang(&sidecar)
	b.spec.InitContainers = append(b.helpers, sidecar)
	b.setLifetime()
	b.setVisibleDevices()
	return checkNothingCovered(ownMounts, b.workspace().VolumeMounts[len(ownMounts):])
}

func (b *box) workspace() *corev1.Container { return &b.spec.Containers[0] }

// checkNothingCovered refuses a mount of the user's at or above one that the box needs.
func checkNothingCovered(own, needed []corev1.VolumeMount) error {
	for _, mount := range own {
		at := path.Join("/", mount.MountPath)
		for _, other := range needed {
			if isWithin(other.MountPath, at) {
				return fmt.Errorf("nothing can be mounted at %s, because a box has its own %s", at, other.MountPath)
			}
		}
	}
	return nil
}

func (b *box) setPlacement() error {
	spec := &b.spec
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
	spec.Tolerations = hardware.Tolerations(b.gpuType)
	if b.terms.Spot {
		spec.Tolerations = append(spec.Tolerations, hardware.SpotTolerations()...)
	} else if b.Policy.Grow[b.terms.Type] > 0 {
		refuseSpot(spec)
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
	// The runner exits 0 at the end, and is restarted only if it was killed.
	b.spec.RestartPolicy = corev1.RestartPolicyOnFailure
	podGrace := b.terms.Grace + b.terms.Collect + keys.GraceMargin
	b.spec.TerminationGracePeriodSeconds = new(int64(podGrace))
	if slices.ContainsFunc(b.helpers, runsBeside) {
		// The kubelet stops helpers after the workspace, with a grace of their own that nothing can cut short.
		b.terms.Teardown += podGrace
	}
	// It ends helpers that fail a probe one at a time, and a pod's own end waits for that.
	for _, helper := range b.helpers {
		for _, probe := range []*corev1.Probe{helper.LivenessProbe, helper.StartupProbe} {
			if probe != nil {
				probe.TerminationGracePeriodSeconds = new(int64(1))
			}
		}
	}
	// A deadline can never be raised, so it is only a backstop at the hard limit.
	b.spec.ActiveDeadlineSeconds = new(int64(b.terms.Startup + b.terms.HardLimit + b.terms.Grace + b.terms.Teardown))
}

// volumePrefix begins the name of each volume that a box is given.
const volumePrefix = "kubectl-gpu-"

// setVisibleDevices hides the node's GPUs from containers that ask for none. Where
// GPUs are requested, the variable must be left to the device plugin.
func (b *box) setVisibleDevices() {
	for i := range b.spec.InitContainers {
		setEnv(&b.spec.InitContainers[i], noGPUs)
	}
	if workspace := b.workspace(); b.terms.CPUOnly {
		setEnv(workspace, noGPUs)
	} else {
		workspace.Env = slices.DeleteFunc(workspace.Env, isNoGPUs)
	}
}

// mount adds a volume to the pod, and mounts it in containers.
func (b *box) mount(mount corev1.VolumeMount, source corev1.VolumeSource, containers ...*corev1.Container) {
	mount.Name = volumePrefix + mount.Name
	b.spec.Volumes = upsert(b.spec.Volumes, corev1.Volume{Name: mount.Name, VolumeSource: source}, func(v corev1.Volume) string { return v.Name })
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
