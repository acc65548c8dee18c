//go:build soak

// Package install builds releases, and installs them in each way that the manual gives.
package install

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/crane"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"golang.org/x/mod/module"
	modzip "golang.org/x/mod/zip"

	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
	. "github.com/kubectl-gpu/kubectl-gpu/e2e/harness"
	"github.com/kubectl-gpu/kubectl-gpu/e2e/sandbox"
)

const (
	modulePath = "github.com/kubectl-gpu/kubectl-gpu"
	inside     = sandbox.Registry + "/team"
)

// run runs a program that can take long, such as a build.
func run(t *testing.T, dir string, env []string, argv ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), argv[0], argv[1:]...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), env...)
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%q: %v\n%s", argv, err, output)
	}
	return string(output)
}

// cluster is one that has never had the product, and whose registry has its images.
type cluster struct {
	*World
	t           *testing.T
	admin, user *User
	outside     string
}

func newCluster(t *testing.T) *cluster {
	c := &cluster{World: &World{Cluster: sandbox.Cluster{Bare: true}}, t: t}
	t.Cleanup(func() { Check(t, sandbox.Down(context.Background(), c.Dir)) })
	Check(t, c.Start(t.Context(), "install"))
	c.admin = (&User{World: c.World, T: t, Namespace: "gpu-boxes"}).As("admin")
	c.admin.Flags, c.user = c.admin.Flags[:1], c.admin.As("user1")
	address, err := c.ReachRegistry(t.Context())
	Check(t, err)
	c.outside = address + "/team"
	return c
}

// push pushes a release, and returns a folder with its manifests as the nodes would name the registry.
func (c *cluster) push(version, arches string) string {
	return c.pushFrom(c.Checkout, version, arches)
}

func (c *cluster) pushFrom(checkout, version, arches string) string {
	run(c.t, checkout, nil, "make", "push", "VERSION="+version, "REGISTRY="+c.outside, "ARCHES="+arches)
	dir := c.t.TempDir()
	Check(c.t, os.CopyFS(dir, os.DirFS(filepath.Join(checkout, "dist"))))
	run(c.t, dir, nil, "sed", "-i", "s|"+c.outside+"|"+inside+"|", "install.yaml")
	return dir
}

// apply returns the function that installs a pushed release with kubectl.
func (c *cluster) apply(dir string) func() {
	return func() {
		c.admin.Kubectl("apply --server-side -f", dir+"/install.yaml", "-f", dir+"/boxes.yaml").Expect(0)
	}
}

// helm returns the function that runs Helm as the admin.
func (c *cluster) helm(args ...string) func() {
	return func() {
		c.admin.Command(filepath.Join(c.Checkout, ".cache/helm/bin/helm"), append(args, "--kube-context=admin", "--namespace=kube-system")...).Expect(0)
	}
}

// helmInstall returns the function that installs a pushed release with Helm, or upgrades to it.
func (c *cluster) helmInstall(dir string) func() {
	return c.helm("upgrade", "--install", "kubectl-gpu", dir+"/chart.tgz", "--set=registry="+inside, "--set=userGroups={"+sandbox.UserGroup+"}", "--set=extender=true")
}

func (c *cluster) configure() {
	Check(c.t, c.Configure(c.t.Context()))
	Check(c.t, c.WaitUntilReady(c.t.Context()))
}

// with returns user1 at a machine whose only plugin is in dir.
func (c *cluster) with(dir string) *User {
	u := c.admin.As("user1")
	u.Namespace, u.Flags, u.Env = "gpu-boxes", nil, append(u.Env, "PATH="+dir+":/usr/bin:/bin")
	return u
}

func mainJob(u *User) {
	u.GPU("availability").Expect(0, "h100")
	u.GPU("reserve job -t h100 -g 2 --hours 1 --", "nvidia-smi -L; echo run >> runs").Expect(0, "GPU 1: ")
	u.GPU("cancel job").Expect(0)
	u.Gone("job")
}

// survives checks that an upgrade keeps a live box and a promise, and an uninstall the disk.
func (c *cluster) survives(upgrade, uninstall, reinstall func()) {
	u := c.user
	u.GPU("reserve live -t h100 -g 16 --hours 1 --", "echo kept > file; echo $$ > /workspace/mark").Expect(0)
	promised := u.Until(u.Reserve("next -t h100 --no-wait").Name, func(r v1alpha1.Reservation) bool { return r.StartBy != nil })
	upgrade()
	Check(c.t, c.WaitUntilReady(c.t.Context()))
	c.admin.GPU("doctor").Expect(0, "cluster v0.2.0")
	u.GPU("connect live -- test -s /workspace/mark").Expect(0)
	u.Until("next", func(r v1alpha1.Reservation) bool { return r.StartBy.Equal(promised.StartBy) && r.ExpectedStart != nil })
	u.GPU("cancel live").Expect(0)
	u.Becomes("next", v1alpha1.Active, "")
	u.GPU("cancel next").Expect(0)
	u.Gone("next")

	uninstall()
	c.admin.Kubectl("wait --for=delete --timeout=2m namespace/kubectl-gpu-system").Expect(0)
	c.admin.As("user1").GPU("list").Expect(1, "not installed")
	reinstall()
	c.configure()
	u.DiskIs("default", func(Disk) bool { return true })
	u.GPU("reserve again -t h100 -- cat file").Prints("kept\n")
}

func TestKubectlApplyAndEachWayToGetThePlugin(t *testing.T) {
	c := newCluster(t)
	for _, line := range []string{"list", "availability", "reserve -t h100", "submit -t h100 -- true", "results a", "show", "debug", "logs", "connect", "cp a:b c", "extend --max",
		"cancel --all --yes", "share a b", "jupyter", "disk list", "disk create a", "usage", "doctor", "ssh-config"} {
		for _, context := range []string{"user1", "admin"} {
			c.admin.As(context).GPU(line).Expect(1, "kubectl gpu is not installed in this cluster")
		}
	}
	newer, older := c.push("v0.2.0", runtime.GOARCH), c.push("v0.1.0", "amd64 arm64")
	for _, arch := range []string{"amd64", "arm64"} {
		config, err := crane.Config(c.outside+"/scheduler:v0.1.0", crane.WithPlatform(&v1.Platform{OS: "linux", Architecture: arch}))
		Check(t, cmp.Or(err, Want(bytes.Contains(config, []byte(arch)), "the %s image is %s", arch, config)))
	}
	c.apply(older)()
	c.configure()

	run(t, c.Checkout, nil, "make", "release", "VERSION=v0.1.0")
	dist, krew := filepath.Join(c.Checkout, "dist"), t.TempDir()
	run(t, dist, nil, "sha256sum", "--check", "checksums.txt")
	run(t, dist, []string{"KREW_ROOT=" + krew, "KREW_NO_UPGRADE_CHECK=1"}, c.Tool("krew"), "install", "--manifest=gpu.yaml", "--archive=kubectl-gpu_v0.1.0_linux_"+runtime.GOARCH+".tar.gz")
	fromKrew := c.with(krew + "/bin")
	fromKrew.GPU("version").Expect(0, "v0.1.0")
	mainJob(fromKrew)

	clone, bin := t.TempDir(), t.TempDir()
	run(t, "", nil, "git", "clone", "file://"+c.Checkout, clone)
	run(t, clone, nil, "make", "install", "BINDIR="+bin)
	mainJob(c.with(bin))

	version, bin := "v0.1.0-g"+strings.TrimSpace(run(t, clone, nil, "git", "rev-parse", "--short", "HEAD")), t.TempDir()
	proxies := "GOPROXY=file://" + publish(t, clone, version) + "," + strings.TrimSpace(run(t, "", nil, "go", "env", "GOPROXY"))
	run(t, bin, []string{proxies, "GONOSUMDB=" + modulePath, "GOBIN=" + bin}, "go", "install", modulePath+"/plugin/kubectl-gpu@"+version)
	c.with(bin).GPU("version").Expect(0, version)
	mainJob(c.with(bin))

	c.survives(c.apply(newer), func() { c.admin.Kubectl("delete -f", newer+"/install.yaml").Expect(0) }, c.apply(newer))
	c.with(krew+"/bin").GPU("list").Expect(0, "this plugin is v0.1.0 and the cluster has kubectl gpu v0.2.0")
}

// publish returns a module proxy's folder that has a checkout as one version.
func publish(t *testing.T, checkout, version string) string {
	proxy := t.TempDir()
	dir := filepath.Join(proxy, modulePath, "@v")
	var archive bytes.Buffer
	goMod, err := os.ReadFile(checkout + "/go.mod")
	err = errors.Join(err, os.MkdirAll(dir, 0o700), modzip.CreateFromDir(&archive, module.Version{Path: modulePath, Version: version}, checkout))
	for name, data := range map[string][]byte{"list": []byte(version), version + ".info": fmt.Appendf(nil, `{"Version": %q}`, version), version + ".mod": goMod, version + ".zip": archive.Bytes()} {
		err = errors.Join(err, os.WriteFile(filepath.Join(dir, name), data, 0o600))
	}
	Check(t, err)
	return proxy
}

func TestHelm(t *testing.T) {
	c := newCluster(t)
	older, newer := c.push("v0.1.0", runtime.GOARCH), c.push("v0.2.0", runtime.GOARCH)
	c.helm("template", newer+"/chart.tgz", "--set=builder=true,userGroups={a}")()
	c.helmInstall(older)()
	c.user.Kubectl("auth can-i create pods").Expect(0)
	c.configure()
	mainJob(c.user)
	c.survives(c.helmInstall(newer), c.helm("uninstall", "kubectl-gpu"), c.helmInstall(newer))
}
