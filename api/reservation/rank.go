package reservation

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
)

// Blueprint is a box as the webhook built it, before the cluster's own admission
// added anything. Every rank is made from it, so each gets those additions once.
type Blueprint struct {
	Labels map[string]string `json:"labels"`
	// Annotations are those that never change. The rest are copied from rank 0.
	Annotations map[string]string `json:"annotations"`
	Spec        corev1.PodSpec    `json:"spec"`
}

// Pod returns one rank, without a name.
func (b *Blueprint) Pod(terms keys.Terms, rank int) *corev1.Pod {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Labels: maps.Clone(b.Labels), Annotations: maps.Clone(b.Annotations)},
		Spec:       *b.Spec.DeepCopy(),
	}
	pod.Labels[keys.Rank] = strconv.Itoa(rank)
	pod.Spec.Hostname = b.Labels[keys.Reservation]
	if terms.Members > 1 {
		pod.Spec.Hostname = keys.Hostname(pod.Spec.Hostname, rank)
	}
	if rank == 0 {
		return pod
	}
	// Only rank 0 has the disk. The others' homes count as scratch space.
	delete(pod.Labels, keys.DiskID)
	for i, volume := range pod.Spec.Volumes {
		if claim := volume.PersistentVolumeClaim; claim != nil && claim.ClaimName == terms.DiskID {
			scratch := pod.Spec.Containers[0].Resources.Limits.StorageEphemeral()
			pod.Spec.Volumes[i].VolumeSource = corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{SizeLimit: scratch}}
		}
	}
	return pod
}

// Pack returns the value of the annotation keys.Blueprint.
func (b *Blueprint) Pack() (string, error) {
	var packed bytes.Buffer
	compressor := gzip.NewWriter(&packed)
	if err := json.NewEncoder(compressor).Encode(b); err != nil {
		return "", fmt.Errorf("encoding the blueprint: %w", err)
	}
	if err := compressor.Close(); err != nil {
		return "", fmt.Errorf("compressing the blueprint: %w", err)
	}
	return base64.StdEncoding.EncodeToString(packed.Bytes()), nil
}

// blueprintOf returns what a gang's ranks are made from.
func blueprintOf(lead *corev1.Pod) (*Blueprint, error) {
	packed, stored := lead.Annotations[keys.Blueprint]
	if !stored {
		// In format version 1, rank 0 itself is the blueprint.
		spec := *lead.Spec.DeepCopy()
		// Admission fills these in again, and refuses a pod that brings its own.
		spec.Priority, spec.PreemptionPolicy, spec.Overhead = nil, nil, nil
		return &Blueprint{Labels: lead.Labels, Annotations: KeepNodes(), Spec: spec}, nil
	}
	text, err := gzip.NewReader(base64.NewDecoder(base64.StdEncoding, strings.NewReader(packed)))
	if err != nil {
		return nil, fmt.Errorf("annotation %s: %w", keys.Blueprint, err)
	}
	var blueprint Blueprint
	if err := json.NewDecoder(text).Decode(&blueprint); err != nil {
		return nil, fmt.Errorf("annotation %s: %w", keys.Blueprint, err)
	}
	return &blueprint, nil
}

// KeepNodes returns the annotations that stop autoscalers from taking a box's node away.
func KeepNodes() map[string]string {
	return map[string]string{"cluster-autoscaler.kubernetes.io/safe-to-evict": "false", "karpenter.sh/do-not-disrupt": "true"}
}

// Member returns a rank above 0, ready to be created. It has no owner reference,
// because the rest of a gang must outlive the loss of rank 0.
func (l *Live) Member(rank int) (*corev1.Pod, error) {
	lead := l.First()
	blueprint, err := blueprintOf(lead)
	if err != nil {
		return nil, err
	}
	pod := blueprint.Pod(l.Terms, rank)
	// The name cannot be known before rank 0 exists, and makes creating it safe to repeat.
	pod.Namespace, pod.Name = lead.Namespace, keys.Hostname(l.Name, rank)+"-"+keys.Hash(string(l.UID))[:8]
	pod.Labels[keys.Lead] = string(l.UID)
	maps.Copy(pod.Labels, UserLabels(l.Owner, l.Guests))
	for key, value := range lead.Annotations {
		onlyOnLead := key == keys.Blueprint || key == keys.StartBy || key == keys.PromiseLapsed || key == keys.Extend
		if !onlyOnLead && (keys.IsOurs(key) || keys.IsNote(key)) {
			pod.Annotations[key] = value
		}
	}
	return pod, nil
}

var memberName = regexp.MustCompile(`-[1-9]\d*-[0-9a-f]{8}$`)

// IsKeptPodName reports whether a name is one that the controller could need for a pod of its own.
func IsKeptPodName(name string) bool {
	return strings.HasPrefix(name, keys.PrivatePrefix) || memberName.MatchString(name)
}
