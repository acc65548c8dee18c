package reservation

import (
	"encoding/json"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
)

// Patch is a JSON merge patch of a box's metadata. A nil value removes its key.
type Patch struct {
	Labels      map[string]*string `json:"labels,omitempty"`
	Annotations map[string]*string `json:"annotations,omitempty"`
	// UID makes the patch fail on another pod of the same name.
	UID string `json:"uid,omitempty"`
	// ResourceVersion, when set, makes it fail if the pod has changed.
	ResourceVersion string `json:"resourceVersion,omitempty"`
}

// Annotate returns a patch that sets one annotation.
func Annotate(key, value string) Patch {
	return Patch{Annotations: map[string]*string{key: &value}}
}

// For returns the request body that applies p to pod.
func (p Patch) For(pod *corev1.Pod) []byte {
	p.UID = string(pod.UID)
	data, _ := json.Marshal(map[string]Patch{"metadata": p}) // Strings always encode.
	return data
}

// SetGuests returns the patch that makes guests pod's guest list, labels the pod
// for them, and drops the keys of anyone else. It is empty if that is so already.
func SetGuests(pod *corev1.Pod, guests []string) Patch {
	patch := Patch{Labels: map[string]*string{}, Annotations: map[string]*string{}, ResourceVersion: pod.ResourceVersion}
	if !slices.Equal(keys.Lines(pod.Annotations[keys.Guests]), guests) {
		patch.Annotations[keys.Guests] = new(strings.Join(guests, "\n"))
	}
	wanted := UserLabels(pod.Annotations[keys.Owner], guests)
	for key, role := range wanted {
		if pod.Labels[key] != role {
			patch.Labels[key] = &role
		}
	}
	for key := range pod.Labels {
		if strings.HasPrefix(key, keys.UserPrefix) && wanted[key] == "" {
			patch.Labels[key] = nil
		}
	}
	for key, value := range pod.Annotations {
		if user, _, _ := strings.Cut(value, "\n"); strings.HasPrefix(key, keys.GuestKeyPrefix) && !slices.Contains(guests, user) {
			patch.Annotations[key] = nil
		}
	}
	return patch
}
