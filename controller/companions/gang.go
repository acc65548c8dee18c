package companions

import (
	"context"
	"crypto/ed25519"
	"encoding/pem"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"golang.org/x/crypto/ssh"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/reservation"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
	"github.com/kubectl-gpu/kubectl-gpu/controller/boxes"
)

// completeGang makes the gang's Service and key, then its missing ranks. The
// scheduler starts no gang without all its ranks, so the key is always there
// for the kubelet to mount.
func (c *Controller) completeGang(ctx context.Context, live *reservation.Live) error {
	service := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Name: live.ID}}
	err := c.ensure(ctx, live, service, func() {
		service.Spec.ClusterIP, service.Spec.PublishNotReadyAddresses = corev1.ClusterIPNone, true
		service.Spec.Selector = map[string]string{keys.ID: live.ID}
	})
	if err != nil || service.UID == "" || live.StartedAt != nil || !slices.Contains(live.Pods, nil) {
		return err
	}
	if err := c.makeKey(ctx, live, service); err != nil {
		return err
	}
	for rank, pod := range live.Pods {
		if pod != nil {
			continue
		}
		// The name cannot be known before rank 0 exists, and makes this safe to repeat.
		err := client.IgnoreAlreadyExists(c.Client.Create(ctx, member(live, rank)))
		if apierrors.IsForbidden(err) || apierrors.IsInvalid(err) {
			reason := reservation.EndReason(v1alpha1.Failed, fmt.Sprintf("rank %d was refused: %v", rank, err))
			patch := reservation.Annotate(keys.EndReason, reason)
			patch.ResourceVersion = live.First().ResourceVersion
			return boxes.Patch(ctx, c.Client, live.First(), patch)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *Controller) makeKey(ctx context.Context, live *reservation.Live, service *corev1.Service) error {
	_, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return err
	}
	block, err := ssh.MarshalPrivateKey(private, "")
	if err != nil {
		return err
	}
	return client.IgnoreAlreadyExists(c.Client.Create(ctx, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: live.First().Namespace, Name: reservation.GangSecret(live.Owner, live.ID),
			// The Service lasts as long as any member, and the key goes with it.
			OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Service", Name: service.Name, UID: service.UID}},
		},
		Immutable: new(true),
		Data:      map[string][]byte{keys.GangKeyFile: pem.EncodeToMemory(block)},
	}))
}

// member returns rank 0 as another rank. It has no owner reference, because the
// rest of a gang must outlive the loss of rank 0.
func member(live *reservation.Live, rank int) *corev1.Pod {
	lead := live.First()
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: lead.Namespace, Name: keys.Hostname(live.Name, rank) + "-" + keys.Hash(string(live.UID))[:8],
			Labels: maps.Clone(lead.Labels), Annotations: maps.Clone(lead.Annotations),
		},
		Spec: *lead.Spec.DeepCopy(),
	}
	pod.Labels[keys.Rank], pod.Labels[keys.Lead] = strconv.Itoa(rank), string(live.UID)
	for _, key := range []string{keys.StartBy, keys.Extend, corev1.LastAppliedConfigAnnotation} {
		delete(pod.Annotations, key)
	}
	pod.Spec.Hostname = keys.Hostname(live.Name, rank)
	// Only rank 0 has the disk.
	delete(pod.Labels, keys.DiskID)
	for i, volume := range pod.Spec.Volumes {
		if claim := volume.PersistentVolumeClaim; claim != nil && claim.ClaimName == live.DiskID {
			pod.Spec.Volumes[i].VolumeSource = corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}
		}
	}
	// Admission fills these in again, and refuses a pod that brings its own.
	pod.Spec.Priority, pod.Spec.PreemptionPolicy, pod.Spec.Overhead = nil, nil, nil
	return pod
}
