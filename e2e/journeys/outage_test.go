package journeys

import (
	"context"
	"regexp"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
	. "github.com/kubectl-gpu/kubectl-gpu/e2e/harness"
)

const system = "--namespace=kubectl-gpu-system"

// leader returns the pod that holds a component's lease.
func leader(admin *User, component string) string {
	name, _, _ := strings.Cut(admin.Kubectl("get lease kubectl-gpu-"+component+" -o jsonpath={.spec.holderIdentity}").Expect(0).Stdout, "_")
	return name
}

func TestBoxesOutliveEveryComponent(t *testing.T) {
	p := newBox(t)
	admin := p.As("admin", system)
	shell := p.onTerminal(p.GPU("connect box"))
	shell.shows(prompt)
	p.Reserve("brief -t h100 --duration 12s")
	brief := p.GPU("connect brief --", "echo up; sleep 1000").Background()
	brief.Await("up")

	scale := func(replicas string) error {
		_, err := world.Kubectl(context.Background(), "", "scale", system, "deployments", "--all", "--replicas="+replicas)
		return err
	}
	defer func() { Check(t, scale("2")) }()
	Check(t, scale("0"))
	admin.Kubectl("wait --for=delete pods --all").Expect(0)

	shell.send("echo still-$((1+1))\r")
	shell.shows("still-2")
	p.GPU("connect box -- echo new").Prints("new\n")
	brief.Expect(143)
	p.GPU("cancel box").Expect(0)
	shell.Result()
	Eventually(t, func() error {
		return Want(p.Pods("brief")[0].Status.Phase != corev1.PodRunning, "brief is still running")
	})

	Check(t, scale("2"))
	Check(t, world.WaitUntilReady(t.Context()))
	p.Gone("brief")
	p.Becomes("brief", v1alpha1.Expired, "")
	p.Becomes("box", v1alpha1.Cancelled, "")
}

func TestTheStandbysTakeOverAndExportMetrics(t *testing.T) {
	u := world.Namespace(t)
	admin := u.As("admin", system)
	admin.Kubectl("delete pod --wait=false", leader(admin, "scheduler"), leader(admin, "controller")).Expect(0)
	Check(t, world.WaitUntilReady(t.Context()))
	u.Reserve("box -t h100 --duration 5s")
	u.Gone("box")
	u.Reserve("live -t h100")
	u.Kubectl("get events").Expect(0, "Expired")

	admin.Kubectl("apply -f -").Input(`
{apiVersion: v1, kind: ServiceAccount, metadata: {name: scraper}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: scraper}, roleRef: {kind: ClusterRole, name: kubectl-gpu-metrics},
  subjects: [{kind: ServiceAccount, name: scraper, namespace: kubectl-gpu-system}]}`).Expect(0)
	tokenOf := func(account string) string {
		return strings.TrimSpace(admin.Kubectl("create token " + account).Expect(0).Stdout)
	}
	scraper, other := tokenOf("scraper"), tokenOf("default")
	scrape := func(pod string) string {
		address := regexp.MustCompile(`127.0.0.1:\d+`).FindString(admin.Kubectl("port-forward " + pod + " :8080").Background().Await("Forwarding"))
		read := func(token string) *Command {
			return admin.Command(world.Tool("kubectl"), "get", "--raw=/metrics", "--server=https://"+address, "--insecure-skip-tls-verify", "--token="+token)
		}
		read("nobody").Expect(1)
		read(other).Expect(1, "Authorization denied")
		return read(scraper).Expect(0).Stdout
	}
	// The first scrape is what starts a new type's counters.
	exported := scrape(leader(admin, "controller")) + scrape(leader(admin, "controller"))
	for _, pod := range strings.Fields(admin.Kubectl("get pods -l app.kubernetes.io/component=webhook -o jsonpath={.items[*].metadata.name}").Expect(0).Stdout) {
		exported += scrape(pod)
	}
	if !strings.Contains(exported, `kubectl_gpu_units{state="used",type="h100"} 1`) {
		t.Error(exported)
	}
	// Every series that an alert or the dashboard names must exist.
	monitoring := admin.Command(world.Tool("kubectl"), "kustomize", world.Checkout+"/manifests/monitoring").Expect(0).Stdout
	names := regexp.MustCompile(`(kubectl_gpu|controller_runtime)_\w+`).FindAllString(monitoring, -1)
	for _, name := range append(names, "kubectl_gpu_wait_seconds_bucket") {
		if !strings.Contains(exported, "\n"+name) {
			t.Errorf("nothing exports %s", name)
		}
	}
}
