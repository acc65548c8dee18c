//go:build soak

package install

import (
	"runtime"
	"testing"

	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
	. "github.com/kubectl-gpu/kubectl-gpu/e2e/harness"
)

// firstRelease is the commit of format version 1.
const firstRelease = "b2b5599"

func TestAnUpgradeFromTheFirstReleaseKeepsEverything(t *testing.T) {
	old, oldPlugin := t.TempDir(), t.TempDir()
	run(t, "", nil, "git", "clone", "../..", old)
	run(t, old, nil, "git", "checkout", firstRelease)
	run(t, old, nil, "make", "install", "BINDIR="+oldPlugin)
	for name, install := range map[string]func(*cluster, string) func(){"kubectl": (*cluster).apply, "helm": (*cluster).helmInstall} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t)
			older, newer := c.pushFrom(old, "v0.1.0", runtime.GOARCH), c.push("v0.2.0", runtime.GOARCH)
			install(c, older)()
			c.configure()
			// A policy that the first release took, and this one would refuse.
			c.admin.Kubectl("patch gpupolicy default --type=merge -p", "spec: {maxDuration: 72h, quotas: [{name: all, gpus: {B200: 1}}]}").Expect(0)
			before := c.with(oldPlugin)
			before.Write("project/input", "sent\n")
			before.GPU("submit past -t h100 --sync project --detach --", "echo changed > input; exit 3").Expect(0)
			before.Gone("past")
			before.GPU("reserve live -t h100 -g 16 --hours 1 --env TOKEN=secret --", "echo kept > file").Expect(0)
			before.GPU("share live user2").Expect(0)
			before.GPU("disk snapshot default").Expect(0)
			promised := before.Reserve("next -t h100 -g 16 --no-wait")
			before.Kubectl("create -f -").Input(`{apiVersion: v1, kind: Pod, spec: {containers: [{name: workspace}]}, metadata: {name: orphan,
  labels: {kubectl-gpu.dev/reservation: orphan, app: mine}, annotations: {kubectl-gpu.dev/gpu-type: b200, kubectl-gpu.dev/disk: none}}}`).Expect(0)
			before.GPU("connect orphan -- true").Expect(0)
			before.Kubectl("delete pod orphan --cascade=orphan").Expect(0)
			before.Kubectl("auth can-i create pods/orphan --subresource=exec").Expect(0)

			install(c, newer)()
			Check(t, c.WaitUntilReady(t.Context()))
			u := c.user
			c.admin.GPU("doctor").Expect(1, "cluster v0.2.0", "maxDuration is 72h")
			c.admin.Kubectl("patch gpupolicy default --type=merge -p", "spec: {bookedPerUser: 6}").Expect(0, "Warning: maxDuration is 72h")
			c.admin.Kubectl("auth can-i list gpuplans --as=stranger").Expect(1)
			c.admin.Kubectl("auth can-i get leases/kubectl-gpu-scheduler -n kubectl-gpu-system --as=stranger").Expect(1)
			Eventually(t, func() error {
				return Want(u.Kubectl("auth can-i create pods/orphan --subresource=exec").Result().Status == 1, "the old Role is still there")
			})
			u.GPU("reserve -t b200 -g 2 --disk none").Expect(1, "the quota all allows 1 GPU")
			u.As("user2").GPU("connect user1/live --", "echo $TOKEN").Prints("secret\n")
			before.GPU("connect live -- cat file").Prints("kept\n")
			u.GPU("extend live --duration 1m").Expect(0)
			u.Until("next", func(r v1alpha1.Reservation) bool { return r.StartBy.Equal(promised.StartBy) && r.ExpectedStart != nil })
			u.GPU("cancel live").Expect(0)
			u.Becomes("next", v1alpha1.Active, "")
			u.GPU("cancel next").Expect(0)
			u.DiskIs("default", func(d Disk) bool { return len(d.Ready()) == 3 })
			u.GPU("reserve again -t h100 -- cat file").Prints("kept\n")
			// That job has no record of what it was sent, so its results replace nothing.
			u.Write("fetched/input", "sent\n")
			u.GPU("results past fetched").Expect(0, "input.past")
			u.GPU("logs -f past").Expect(3)
			if got := u.Read("fetched/input") + u.Read("fetched/input.past"); got != "sent\nchanged\n" {
				t.Errorf("got %q", got)
			}
			u.GPU("list --all").Expect(0, "orphan", "live")
		})
	}
}
