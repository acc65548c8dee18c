package main

import (
	"context"
	"crypto/tls"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"sync/atomic"

	"github.com/open-policy-agent/cert-controller/pkg/rotator"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
)

var certSecret = types.NamespacedName{Namespace: keys.SystemNamespace, Name: "kubectl-gpu-webhook"}

// certificates serves what the rotator keeps in a Secret. It watches the Secret
// because a mounted one takes over a minute to fill.
type certificates struct {
	dnsName, dir string
	current      atomic.Pointer[tls.Certificate]
}

func (c *certificates) setup(manager ctrl.Manager) error {
	load := func(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
		var secret corev1.Secret
		if err := manager.GetCache().Get(ctx, certSecret, &secret); err != nil || request.NamespacedName != certSecret || len(secret.Data) == 0 {
			return reconcile.Result{}, client.IgnoreNotFound(err)
		}
		pair, err := tls.X509KeyPair(secret.Data[corev1.TLSCertKey], secret.Data[corev1.TLSPrivateKeyKey])
		if err != nil {
			return reconcile.Result{}, err
		}
		c.current.Store(&pair)
		// The rotator gives up unless it finds this file.
		return reconcile.Result{}, os.WriteFile(filepath.Join(c.dir, corev1.TLSCertKey), secret.Data[corev1.TLSCertKey], 0o600)
	}
	return errors.Join(
		rotator.AddRotator(manager, &rotator.CertRotator{
			SecretKey: certSecret, CertDir: c.dir, DNSName: c.dnsName, IsReady: make(chan struct{}),
			CAName: "kubectl-gpu-ca", CAOrganization: "kubectl-gpu",
			Webhooks: []rotator.WebhookInfo{
				{Name: keys.PodWebhook, Type: rotator.Mutating},
				{Name: keys.Webhooks, Type: rotator.Mutating},
				{Name: keys.Webhooks, Type: rotator.Validating},
			},
		}),
		ctrl.NewControllerManagedBy(manager).Named("certificate").For(&corev1.Secret{}).Complete(reconcile.Func(load)),
		manager.AddReadyzCheck("certificate", func(*http.Request) error {
			_, err := c.get(nil)
			return err
		}),
	)
}

func (c *certificates) get(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	if certificate := c.current.Load(); certificate != nil {
		return certificate, nil
	}
	return nil, errors.New("no certificate yet")
}
