package journeys

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/crane"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
	. "github.com/kubectl-gpu/kubectl-gpu/e2e/harness"
	"github.com/kubectl-gpu/kubectl-gpu/e2e/images"
	"github.com/kubectl-gpu/kubectl-gpu/e2e/sandbox"
)

func TestAnIdleBoxIsWarnedAndEndedOnlyForThoseWhoWait(t *testing.T) {
	p := withSSH(world.Namespace(t))
	// Prometheus is a file that a pod serves, since the controller can reach nothing outside the sandbox.
	admin := p.As("admin", "--namespace=default")
	admin.Kubectl("run prometheus --restart=Never --image", sandbox.Workspace().Name, "--command", "--", "sh", "-c", "mkdir -p /srv/api/v1; exec httpd -f -p 9090 -h /srv").Expect(0)
	admin.Kubectl("wait --for=condition=Ready pod/prometheus").Expect(0)
	use := func(percents map[string]int) {
		var series []string
		for name, percent := range percents {
			series = append(series, fmt.Sprintf(`{"metric": {"pod": "dcgm", "exported_namespace": %q, "exported_pod": %q}, "value": [1, "%d"]}`, p.Namespace, p.Pods(name)[0].Name, percent))
		}
		admin.Kubectl("exec -i prometheus -- sh -c", "cat > /srv/next; mv /srv/next /srv/api/v1/query").
			Input(`{"status": "success", "data": {"resultType": "vector", "result": [` + strings.Join(series, ",") + "]}}").Expect(0)
	}
	for _, name := range []string{"box", "busy", "unknown"} {
		p.Reserve("%s -t b200 -g 2", name)
	}
	use(map[string]int{"box": 0, "busy": 80})
	term := p.onTerminal(p.GPU("connect box"))
	term.shows(prompt)
	address := "http://" + admin.Kubectl("get pod prometheus -o jsonpath={.status.podIP}").Expect(0).Stdout + ":9090"
	world.SetPolicy(t, func(policy *v1alpha1.GPUPolicySpec) {
		policy.Idle = &v1alpha1.IdlePolicy{After: "2s", EndAfter: "3s", Warning: "1h", Prometheus: address}
	})
	p.Sees("list", ", idle for ")
	alone := p.Until("box", func(r v1alpha1.Reservation) bool { return r.Idle(time.Now()) > 5*time.Second })
	if alone.Notices != nil {
		t.Errorf("with nobody waiting it was told %q", alone.Notices)
	}
	other := p.As("user2")
	other.Reserve("next -t b200 -g 2 --no-wait")
	term.shows("It is idle and others wait for its GPUs")
	term.send("echo back$((1+1))\n")
	p.Until("box", func(r v1alpha1.Reservation) bool { return r.EarlierIdleSeconds >= 5 })
	other.GPU("cancel next").Expect(0)
	p.Until("box", func(r v1alpha1.Reservation) bool { return r.Notices == nil })

	world.SetPolicy(t, func(policy *v1alpha1.GPUPolicySpec) { policy.Idle.Warning = "1s" })
	other.Reserve("after -t b200 -g 2")
	p.Becomes("box", v1alpha1.Cancelled, "it was idle for")
	p.Sees("usage", " idle)")
	for _, name := range []string{"busy", "unknown"} {
		if r := p.Show(name); r.State != v1alpha1.Active || r.Idle(time.Now()) > 0 {
			t.Errorf("%s is %+v", name, r)
		}
	}
}

func TestImagesArePulledAheadAndAnInterruptionReachesTerminals(t *testing.T) {
	p := withSSH(world.Namespace(t))
	registry, err := world.ReachRegistry(t.Context())
	Check(t, err)
	for _, name := range []string{"default", "queued"} {
		spec := images.Spec{Busybox: true, Files: map[string]string{"/name": name}}
		layer, err := spec.Layer()
		Check(t, err)
		image, err := spec.Image(static.NewLayer(layer, types.DockerUncompressedLayer))
		Check(t, cmp.Or(err, crane.Push(image, registry+"/pulled:"+name)))
	}
	has := func(name string, want ...string) {
		t.Helper()
		Eventually(t, func() error {
			var nodes corev1.NodeList
			err := world.Admin.List(t.Context(), &nodes)
			var got []string
			for _, node := range nodes.Items {
				if world.HasImage(t.Context(), node.Name, sandbox.Registry+"/pulled:"+name) {
					got = append(got, node.Name)
				}
			}
			return Want(slices.Equal(got, want), "the %s image is on %v (%v)", name, got, err)
		})
	}
	p.Reserve("box -t b200 -g 6")
	term := p.onTerminal(p.GPU("connect box"))
	p.Reserve("next -t b200 --no-wait --image %s/pulled:queued", sandbox.Registry)
	world.SetPolicy(t, func(policy *v1alpha1.GPUPolicySpec) {
		policy.Images.PrePull, policy.DefaultImage = true, sandbox.Registry+"/pulled:default"
	})
	has("default", "b200-0", "h100-0", "h100-1")
	has("queued", "b200-0")
	Eventually(t, func() error {
		var pods corev1.PodList
		return cmp.Or(world.Admin.List(t.Context(), &pods, client.HasLabels{keys.Prefix + "pull"}), Want(len(pods.Items) == 0, "%d pods that pull are left", len(pods.Items)))
	})

	term.shows(prompt)
	admin := p.As("admin")
	admin.Kubectl("taint node b200-0 karpenter.sh/disrupted:NoSchedule").Expect(0)
	defer func() { admin.Kubectl("taint node b200-0 karpenter.sh/disrupted-").Expect(0) }()
	term.shows("Node b200-0 is being shut down. Save your work now.")
	p.GPU("connect box -- gpu status").Expect(0, "Save your work now.")
}
