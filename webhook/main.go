// Command webhook turns annotated pods into boxes, and refuses those that
// cannot be.
package main

import (
	"crypto/tls"
	"errors"
	"flag"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/clock"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/serve"
	"github.com/kubectl-gpu/kubectl-gpu/webhook/admit"
)

func main() {
	sidecarImage := flag.String("sidecar-image", "", "image of the SSH sidecar (required)")
	host := flag.String("host", "", "address to listen on")
	port := flag.Int("port", 9443, "port to listen on")
	certs := &certificates{}
	flag.StringVar(&certs.dnsName, "dns-name", "kubectl-gpu-webhook."+keys.SystemNamespace+".svc", "name by which the API server reaches the webhook")
	flag.StringVar(&certs.dir, "cert-dir", "/certs", "writable folder for the serving certificate")

	serve.Main(func() ctrl.Options {
		leads, _ := labels.Parse(keys.Rank + "=0") // Constants that parse.
		companions, _ := labels.Parse(keys.Lead)
		system := map[string]cache.Config{keys.SystemNamespace: {}}
		return ctrl.Options{
			WebhookServer: webhook.NewServer(webhook.Options{Host: *host, Port: *port, TLSOpts: []func(*tls.Config){
				func(config *tls.Config) { config.GetCertificate = certs.get },
			}}),
			Cache: cache.Options{ByObject: map[client.Object]cache.ByObject{
				&corev1.Pod{}:            {Label: leads},
				&rbacv1.Role{}:           {Label: companions},
				&corev1.ServiceAccount{}: {Field: fields.OneTermEqualSelector("metadata.name", "default")},
				&corev1.Secret{}:         {Namespaces: system},
				&corev1.ConfigMap{}:      {Namespaces: system},
			}},
		}
	}, func(manager ctrl.Manager) error {
		if *sidecarImage == "" {
			return errors.New("--sidecar-image is required")
		}
		handler := &admit.Handler{
			Cache: manager.GetCache(), API: manager.GetAPIReader(), Writer: manager.GetClient(),
			Clock: clock.RealClock{}, SidecarImage: *sidecarImage,
		}
		return errors.Join(certs.setup(manager), handler.Setup(manager))
	})
}
