// Package serve runs the webhook and the controller in the same way.
package serve

import (
	"errors"
	"flag"
	"os"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clientscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/metrics/filters"

	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
)

// Scheme returns a scheme with Kubernetes' types and ours.
func Scheme() *runtime.Scheme {
	scheme := runtime.NewScheme()
	if err := errors.Join(clientscheme.AddToScheme(scheme), snapshotv1.AddToScheme(scheme)); err != nil {
		panic(err) // Only a clash between built-in types could cause this.
	}
	v1alpha1.AddToScheme(scheme)
	return scheme
}

// Main parses the flags, builds a manager from options, has setup add to it, and
// runs it until a signal.
func Main(options func() ctrl.Options, setup func(ctrl.Manager) error) {
	health := flag.String("health-address", ":8081", "address for /healthz and /readyz")
	metrics := flag.String("metrics-address", ":8080", "address for /metrics, or 0 for none")
	klog.InitFlags(nil)
	flag.Parse()
	ctrl.SetLogger(klog.Background())

	o := options()
	o.Scheme, o.HealthProbeBindAddress, o.Metrics.BindAddress = Scheme(), *health, *metrics
	// The figures name owners and reservations, so reading them takes a login with that right.
	o.Metrics.SecureServing, o.Metrics.FilterProvider = true, filters.WithAuthenticationAndAuthorization
	o.Cache.DefaultTransform = cache.TransformStripManagedFields()
	if err := run(o, setup); err != nil {
		klog.ErrorS(err, "Stopping")
		os.Exit(1)
	}
}

func run(options ctrl.Options, setup func(ctrl.Manager) error) error {
	config, err := ctrl.GetConfig()
	if err != nil {
		return err
	}
	manager, err := ctrl.NewManager(config, options)
	if err != nil {
		return err
	}
	if err := manager.AddHealthzCheck("ping", healthz.Ping); err != nil {
		return err
	}
	if err := setup(manager); err != nil {
		return err
	}
	return manager.Start(ctrl.SetupSignalHandler())
}
