package companions

import (
	"context"
	"crypto/ed25519"
	"encoding/pem"
	"fmt"
	"slices"

	"golang.org/x/crypto/ssh"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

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
	done, err := c.ensure(ctx, live, service, func() {
		service.Spec.ClusterIP, service.Spec.PublishNotReadyAddresses = corev1.ClusterIPNone, true
		service.Spec.Selector = map[string]string{keys.ID: live.ID}
	})
	if !done || live.StartedAt != nil || !slices.Contains(live.Pods, nil) {
		return err
	}
	if err := c.makeKey(ctx, live, service); err != nil {
		return err
	}
	for rank, pod := range live.Pods {
		if pod != nil {
			continue
		}
		member, err := live.Member(rank)
		if err != nil {
			return reconcile.TerminalError(err)
		}
		err = client.IgnoreAlreadyExists(c.Client.Create(ctx, member))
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
	secret := &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: live.First().Namespace, Name: reservation.GangSecret(live.Owner, live.ID),
			// The Service lasts as long as any member, and the key goes with it.
			OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Service", Name: service.Name, UID: service.UID}},
		},
		Immutable: new(true),
		Data:      map[string][]byte{keys.GangKeyFile: pem.EncodeToMemory(block)},
	}
	if err := c.Client.Create(ctx, secret); !apierrors.IsAlreadyExists(err) {
		return err
	}
	// The controller cannot read Secrets, so it has the API server check that this one is from an earlier pass.
	test := fmt.Appendf(nil, `[{"op": "test", "path": "/metadata/ownerReferences/0/uid", "value": %q}]`, service.UID)
	if err := c.Client.Patch(ctx, secret, client.RawPatch(types.JSONPatchType, test)); err != nil {
		return fmt.Errorf("checking that Secret %s was made for this gang: %w", secret.Name, err)
	}
	return nil
}
