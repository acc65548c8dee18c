// Command controller discovers GPU types, makes each reservation's companions,
// ends what overstays, keeps the records and disks, and looks after the nodes.
// With the arguments "builder BUILDCTL" it serves --dockerfile builds instead.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/kubernetes"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/healthz"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/serve"
	"github.com/kubectl-gpu/kubectl-gpu/controller/aws"
	"github.com/kubectl-gpu/kubectl-gpu/controller/boxes"
	"github.com/kubectl-gpu/kubectl-gpu/controller/builder"
	"github.com/kubectl-gpu/kubectl-gpu/controller/companions"
	"github.com/kubectl-gpu/kubectl-gpu/controller/discovery"
	"github.com/kubectl-gpu/kubectl-gpu/controller/disks"
	"github.com/kubectl-gpu/kubectl-gpu/controller/gitcache"
	"github.com/kubectl-gpu/kubectl-gpu/controller/holds"
	"github.com/kubectl-gpu/kubectl-gpu/controller/idle"
	"github.com/kubectl-gpu/kubectl-gpu/controller/lifecycle"
	"github.com/kubectl-gpu/kubectl-gpu/controller/metrics"
	"github.com/kubectl-gpu/kubectl-gpu/controller/network"
	"github.com/kubectl-gpu/kubectl-gpu/controller/notices"
	"github.com/kubectl-gpu/kubectl-gpu/controller/prepull"
	"github.com/kubectl-gpu/kubectl-gpu/controller/readers"
	"github.com/kubectl-gpu/kubectl-gpu/controller/reslice"
	"github.com/kubectl-gpu/kubectl-gpu/controller/resync"
)

func main() {
	if len(os.Args) == 3 && os.Args[1] == "builder" {
		klog.Fatal(builder.Main(os.Args[2]))
	}
	sidecarImage := flag.String("sidecar-image", "", "image of the sidecar, whose program refreshes the git cache and pulls images")
	serve.Main(func() ctrl.Options {
		ours, _ := labels.Parse(keys.Lead) // A constant that parses.
		return ctrl.Options{
			LeaderElection: true, LeaderElectionID: keys.ControllerName,
			LeaderElectionNamespace: keys.SystemNamespace, LeaderElectionReleaseOnCancel: true,
			Cache: cache.Options{ByObject: map[client.Object]cache.ByObject{
				&rbacv1.Role{}: {Label: ours}, &corev1.Service{}: {Label: ours},
			}},
		}
	}, func(manager ctrl.Manager) error {
		c, now := manager.GetClient(), clock.RealClock{}
		core, err := kubernetes.NewForConfigAndClient(manager.GetConfig(), manager.GetHTTPClient())
		if err != nil {
			return fmt.Errorf("making a client for the API server: %w", err)
		}
		api, events := manager.GetAPIReader(), manager.GetEventRecorder(keys.ControllerName)
		types := &discovery.Controller{Client: c, API: api, Clock: now}
		return errors.Join(
			manager.AddReadyzCheck("ping", healthz.Ping),
			boxes.Index(manager),
			metrics.Setup(manager),
			types.Setup(manager),
			(&companions.Controller{Client: c}).Setup(manager),
			(&lifecycle.Controller{Core: core, Events: events, Client: c, API: api, Clock: now}).Setup(manager),
			(&lifecycle.Stopper{Client: c, Clock: now}).Setup(manager),
			(&network.Controller{Client: c}).Setup(manager),
			(&readers.Controller{Client: c}).Setup(manager),
			(&disks.Controller{Client: c, API: api, Clock: now}).Setup(manager),
			(&gitcache.Controller{Client: c, Clock: now, SidecarImage: *sidecarImage}).Setup(manager),
			(&holds.Controller{Client: c}).Setup(manager),
			(&aws.Controller{Client: c, Events: events, Described: types.Describe}).Setup(manager),
			(&reslice.Controller{Client: c, API: api, Events: events, Clock: now}).Setup(manager),
			(&notices.Controller{Client: c, Clock: now}).Setup(manager),
			(&resync.Controller{Client: c, Clock: now}).Setup(manager),
			(&idle.Controller{Client: c, Core: core, Events: events, Clock: now}).Setup(manager),
			(&prepull.Controller{Client: c, Clock: now, SidecarImage: *sidecarImage}).Setup(manager),
		)
	})
}
