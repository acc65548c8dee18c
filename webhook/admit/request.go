package admit

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/rand"

	"github.com/kubectl-gpu/kubectl-gpu/api/human"
	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/reservation"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
)

// request is what a user has asked for, once it has been checked. A box is built
// from this and the Facts, and from nothing else.
type request struct {
	// name is the reservation's, and podName that of its rank 0.
	name, podName string
	// annotations are the request's own, and the user's notes.
	annotations map[string]string
	gpuType     *v1alpha1.GPUTypeSpec
	terms       keys.Terms

	workspace    corev1.Container
	helpers      []corev1.Container
	volumes      []corev1.Volume
	pullSecrets  []corev1.LocalObjectReference
	nodeSelector map[string]string
	affinity     *corev1.Affinity
}

// Limits on a pod written by hand.
const (
	maxHelpers = 8
	maxVolumes = 32
	// maxPlacementBytes is for a node selector and affinity, which the scheduler matches against every node.
	maxPlacementBytes = 32 << 10
)

// requestKeys are the annotations that make up a request.
var requestKeys = []string{
	keys.Type, keys.GPUs, keys.CPUs, keys.Duration, keys.At, keys.Until, keys.Disk, keys.IfDiskBusy, keys.Repo, keys.Ref,
	keys.Jupyter, keys.Profiling, keys.Spot, keys.SSHKeys, keys.Guests,
}

// readRequest reads a request from the fields that are allowed, and refuses any other by name.
func readRequest(submitted *corev1.Pod, facts *Facts) (*request, error) {
	gpuType, terms, err := readTerms(submitted, facts)
	if err != nil {
		return nil, err
	}
	pod := withoutDefaults(submitted, &gpuType.Spec, facts)
	if err := checkFields(pod); err != nil {
		return nil, err
	}
	if err := checkMetadata(pod, facts.Owner); err != nil {
		return nil, err
	}
	if err := checkSizes(&pod.Spec); err != nil {
		return nil, err
	}
	r := &request{
		name: pod.Labels[keys.Reservation], podName: pod.Name, annotations: pod.Annotations, gpuType: &gpuType.Spec, terms: terms,
		workspace: corev1.Container{Name: keys.WorkspaceContainer}, helpers: pod.Spec.InitContainers, volumes: pod.Spec.Volumes,
		pullSecrets: pod.Spec.ImagePullSecrets, nodeSelector: pod.Spec.NodeSelector, affinity: pod.Spec.Affinity,
	}
	if len(pod.Spec.Containers) > 0 {
		r.workspace = pod.Spec.Containers[0]
	}
	if r.podName == "" {
		// The API server's own choice would come too late to be checked.
		r.podName = cmp.Or(pod.GenerateName, r.name+"-") + rand.String(5)
	}
	if reservation.IsKeptPodName(r.podName) {
		return nil, fmt.Errorf("the name %s is of a form that is kept for the cluster's own pods; choose another", r.podName)
	}
	if err := checkReferences(pod, facts); err != nil {
		return nil, err
	}
	for _, container := range append([]corev1.Container{r.workspace}, r.helpers...) {
		if err := checkContainer(container, r.volumes, facts); err != nil {
			return nil, fmt.Errorf("container %s: %w", container.Name, err)
		}
	}
	return r, nil
}

// checkMetadata allows our own keys and the user's notes. Other tools act on labels
// and on prefixed annotations: they route traffic, attach devices and hand out cloud roles.
func checkMetadata(pod *corev1.Pod, owner string) error {
	for _, key := range slices.Sorted(maps.Keys(pod.Labels)) {
		switch {
		case key == keys.Reservation:
		case keys.IsOurs(key):
			return fmt.Errorf("the label %s is set by the cluster", key)
		default:
			return fmt.Errorf("a reservation cannot have the label %s in metadata.labels; keep a note in an annotation that has no prefix", key)
		}
	}
	size := 0
	for _, key := range slices.Sorted(maps.Keys(pod.Annotations)) {
		size += len(key) + len(pod.Annotations[key])
		switch {
		case slices.Contains(requestKeys, key), keys.IsNote(key), key == corev1.LastAppliedConfigAnnotation:
		case key == keys.Owner && pod.Annotations[key] == owner:
		case key == keys.Owner:
			return fmt.Errorf("%s is set by the cluster, which takes you for %q", keys.Owner, owner)
		case keys.IsOurs(key):
			return unknownAnnotation(key)
		default:
			return fmt.Errorf("a reservation cannot have the annotation %s in metadata.annotations; a note of your own needs a key with no prefix", key)
		}
	}
	if size > reservation.MaxAnnotationBytes {
		return fmt.Errorf("a box's annotations, with its keys and guests, can be at most %s", human.Size(reservation.MaxAnnotationBytes))
	}
	return nil
}

func unknownAnnotation(key string) error {
	var known []string
	for _, requestKey := range requestKeys {
		known = append(known, strings.TrimPrefix(requestKey, keys.Prefix))
	}
	if near := human.Near(strings.TrimPrefix(key, keys.Prefix), known); len(near) > 0 {
		return fmt.Errorf("the annotation %s is not part of a request; did you mean %s%s?", key, keys.Prefix, near[0])
	}
	return fmt.Errorf("the annotation %s is not part of a request", key)
}

func checkSizes(spec *corev1.PodSpec) error {
	placement := corev1.PodSpec{NodeSelector: spec.NodeSelector, Affinity: spec.Affinity}
	switch {
	case len(spec.Containers) > 1:
		return errors.New("a box cannot have more than one container in spec.containers; add helpers as init containers with restartPolicy: Always")
	case len(spec.InitContainers) > maxHelpers:
		return fmt.Errorf("a box can have at most %d helpers in spec.initContainers", maxHelpers)
	case len(spec.Volumes) > maxVolumes:
		return fmt.Errorf("a box can have at most %d of its own in spec.volumes", maxVolumes)
	case placement.Size() > maxPlacementBytes:
		return fmt.Errorf("a box's node selector and affinity can be at most %s", human.Size(maxPlacementBytes))
	}
	return nil
}
