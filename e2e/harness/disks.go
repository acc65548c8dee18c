package harness

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
	"github.com/kubectl-gpu/kubectl-gpu/e2e/storage"
)

// Disk is an item of `disk list -o json`.
type Disk struct {
	Name, ID, Owner, Size, Zone, State, Reason, Holder string
	Snapshots                                          []v1alpha1.Snapshot
}

// Ready returns the names of the snapshots that are ready, oldest first.
func (d Disk) Ready() (names []string) {
	for _, s := range d.Snapshots {
		if s.Ready {
			names = append(names, s.Name)
		}
	}
	return names
}

// DiskIs waits for one of the user's disks to meet a condition.
func (u *User) DiskIs(name string, holds func(Disk) bool) (disk Disk) {
	u.T.Helper()
	Eventually(u.T, func() error {
		disks := JSON[struct{ Items []Disk }](u, "disk list").Items
		i := slices.IndexFunc(disks, func(d Disk) bool { return d.Name == name && holds(d) })
		if i >= 0 {
			disk = disks[i]
		}
		return Want(i >= 0, "the disks are %+v", disks)
	})
	return disk
}

// HoldSnapshots keeps the namespace's snapshots from finishing, until release is called.
func (u *User) HoldSnapshots() (release func()) {
	set := func(value string) {
		Update(u.T, u.World, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: u.Namespace}}, func(ns *corev1.Namespace) {
			ns.Annotations = map[string]string{storage.HoldAnnotation: value}
		})
	}
	set("true")
	return func() { set("") }
}

// SharedClaim makes a ReadWriteMany claim in the namespace.
func (u *User) SharedClaim(name string) {
	u.T.Helper()
	Check(u.T, u.Apply(u.T.Context(), fmt.Sprintf(`{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: %s, namespace: %s},
  spec: {storageClassName: shared, accessModes: [ReadWriteMany], resources: {requests: {storage: 1Gi}}}}`, name, u.Namespace)))
	u.As("admin").Kubectl("wait --for=jsonpath={.status.phase}=Bound pvc/" + name).Expect(0)
}

// GitServer runs git's HTTP server in a pod, on repositories that a script makes
// in its working folder. It returns the address, and a way to run more scripts there.
func (u *User) GitServer(script string) (address string, run func(script string) string) {
	u.T.Helper()
	admin, name := u.As("admin", "--namespace=default"), "git-"+u.Namespace
	admin.Kubectl("run "+name+" --restart=Never --image", ToolsImage().Name, "--command", "--", "sh", "-ec", `mkdir -p /srv/cgi-bin /repos
cat > /srv/cgi-bin/git <<'SCRIPT'
#!/bin/sh
GIT_PROJECT_ROOT=/repos GIT_HTTP_EXPORT_ALL=1 exec git-http-backend
SCRIPT
chmod +x /srv/cgi-bin/git; exec httpd -f -p 8000 -h /srv`).Expect(0)
	admin.Kubectl("wait --for=condition=Ready pod/" + name).Expect(0)
	run = func(script string) string {
		return admin.Kubectl("exec "+name+" -- bash -ec", `export HOME=/repos; cd; git config --global user.name a; git config --global user.email a@example.com
git config --global init.defaultBranch main; git config --global protocol.file.allow always; `+script).Expect(0).Stdout
	}
	run(script)
	return "http://" + admin.Kubectl("get pod "+name+" -o jsonpath={.status.podIP}").Expect(0).Stdout + ":8000/cgi-bin/git/", run
}
