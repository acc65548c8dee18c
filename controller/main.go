// Command controller discovers GPU types, makes each reservation's companions,
// ends what overstays, and keeps the records, disks and git cache.
package main

import (
	"errors"
	"flag"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/kubernetes"
	"k8s.io/utils/clock"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/healthz"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/serve"
	"github.com/kubectl-gpu/kubectl-gpu/controller/boxes"
	"github.com/kubectl-gpu/kubectl-gpu/controller/companions"
	"github.com/kubectl-gpu/kubectl-gpu/controller/discovery"
	"github.com/kubectl-gpu/kubectl-gpu/controller/disks"
	"github.com/kubectl-gpu/kubectl-gpu/controller/gitcache"
	"github.com/kubectl-gpu/kubectl-gpu/controller/holds"
	"github.com/kubectl-gpu/kubectl-gpu/controller/lifecycle"
	"github.com/kubectl-gpu/kubectl-gpu/controller/metrics"
)

func main() {
	elect := flag.Bool("leader-elect", true, "run only while holding the lease")
	sidecarImage := flag.String("sidecar-image", "", "image of the sidecar, whose program refreshes the git cache")
	serve.Main(func() ctrl.Options {
		ours, _ := labels.Parse(keys.Lead) // A constant that parses.
		return ctrl.Options{
			LeaderElection: *elect, LeaderElectionID: keys.ControllerName,
			LeaderElectionNamespace: keys.SystemNamespace, LeaderElectionReleaseOnCancel: true,
			Cache: cache.Options{ByObject: map[client.Object]cache.ByObject{
				&rbacv1.Role{}: {Label: ours}, &rbacv1.RoleBinding{}: {Label: ours}, &corev1.Service{}: {Label: ours},
			}},
		}
	}, func(manager ctrl.Manager) error {
		c, now := manager.GetClient(), clock.RealClock{}
		core, err := kubernetes.NewForConfigAndClient(manager.GetConfig(), manager.GetHTTPClient())
		return errors.Join(err,
			manager.AddReadyzCheck("ping", healthz.Ping),
			boxes.Index(manager),
			metrics.Setup(manager),
			(&discovery.Controller{Client: c, API: manager.GetAPIReader(), Clock: now}).Setup(manager),
			(&companions.Controller{Client: c}).Setup(manager),
			(&lifecycle.Controller{Core: core, Events: manager.GetEventRecorder(keys.ControllerName), Client: c, API: manager.GetAPIReader(), Clock: now}).Setup(manager),
			(&disks.Controller{Client: c, API: manager.GetAPIReader(), Clock: now}).Setup(manager),
			(&gitcache.Controller{Client: c, Clock: now, SidecarImage: *sidecarImage}).Setup(manager),
			(&holds.Controller{Client: c}).Setup(manager),
		)
	})
}
