package sandbox

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"text/template"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/e2e/supervise"
)

// nodeDir is where a node sees its own folder. Socket paths must be short.
const nodeDir = "/run/node"

//go:embed node.tmpl
var nodeTemplates string

func nodeIP(i int) string   { return "10.97.0." + strconv.Itoa(10+i) }
func podRange(i int) string { return "10.98." + strconv.Itoa(i) + ".0/24" }

func findCNI() string {
	dirs := []string{"/usr/lib/cni", "/usr/libexec/cni", "/opt/cni/bin"}
	if i := slices.IndexFunc(dirs, func(dir string) bool { _, err := os.Stat(filepath.Join(dir, "ptp")); return err == nil }); i >= 0 {
		return dirs[i]
	}
	return ""
}

// WhyNoContainers says what keeps this machine from running a real cluster, or returns "".
func WhyNoContainers() string {
	switch {
	case runtime.GOOS != "linux":
		return "this is not Linux"
	case os.Geteuid() != 0:
		return "you are not root"
	}
	for _, program := range []string{"runc", "ip", "nsenter", "busybox", "bash", "ssh"} {
		if _, err := exec.LookPath(program); err != nil {
			return program + " is not installed"
		}
	}
	if findCNI() == "" {
		return "the CNI plugins are not installed"
	}
	probe := exec.Command("busybox", "true")
	if probe.SysProcAttr = supervisorAttributes(false); probe.Run() != nil {
		return "this machine does not allow new namespaces"
	}
	return ""
}

func (c *Cluster) cgroupRoot() string { return "/kubectl-gpu-" + keys.Hash(c.Dir)[:8] }

// NodePrograms is the supervisor of one node's containerd, kubelet and device plugins.
func (c *Cluster) NodePrograms(node string) supervise.Dir {
	return supervise.Dir(c.Path("run", node))
}

func (c *Cluster) startKubelets() error {
	templates, err := template.New("").Parse(nodeTemplates)
	if err != nil {
		return err
	}
	render := func(file, name string, values map[string]string) error {
		var text strings.Builder
		return errors.Join(templates.ExecuteTemplate(&text, name, values), c.write(file, text.String()))
	}
	err = errors.Join(render("Corefile", "Corefile", map[string]string{"IP": dnsIP, "Kubeconfig": c.InnerKubeconfig("admin")}),
		c.run("registry", c.Tool("sandbox"), "registry", c.Dir), c.run("coredns", c.Tool("coredns"), "-conf", c.Path("Corefile")))
	for i, node := range Nodes() {
		values := map[string]string{
			"Dir": nodeDir, "CNI": findCNI(), "Pause": pauseImage, "Pods": podRange(i), "Routes": sandboxRange,
			"Cgroup": c.cgroupRoot() + "/" + node.Name, "DNS": dnsIP, "Certificate": c.Path("tls.crt"), "Key": c.Path("tls.key"),
		}
		for _, file := range []string{"containerd.toml", "kubelet.yaml", "cni/pods.conflist"} {
			err = errors.Join(err, render(filepath.Join("nodes", node.Name, file), filepath.Base(file), values))
		}
		err = errors.Join(err, c.write(filepath.Join("nodes", node.Name, "registries", Registry, "hosts.toml"), `server = "http://`+Registry+`"`))
		programs := c.NodePrograms(node.Name)
		err = errors.Join(err, makeCgroup(values["Cgroup"]),
			programs.Add("containerd", supervise.Program{Argv: []string{c.Tool("containerd"), "--config=" + nodeDir + "/containerd.toml"}}),
			programs.Add("disks", supervise.Program{Argv: []string{c.Tool("sandbox"), "disks", c.Dir, node.Name}}),
			programs.Add("kubelet", supervise.Program{Argv: []string{
				c.Tool("kubelet"), "--config=" + nodeDir + "/kubelet.yaml", "--kubeconfig=" + c.InnerKubeconfig(node.Name),
				"--node-ip=" + nodeIP(i), "--node-labels=" + labels.Set(node.Labels).String(), "--housekeeping-interval=1m",
			}}))
		for name, count := range node.Devices {
			err = errors.Join(err, programs.Add("device-"+filepath.Base(string(name)),
				supervise.Program{Argv: []string{c.Tool("sandbox"), "devices", node.Name, string(name), strconv.Itoa(count)}}))
		}
		err = errors.Join(err, c.Programs().Add(node.Name, supervise.Program{Argv: []string{c.Tool("sandbox"), "node", c.Dir, strconv.Itoa(i)}, Node: true}))
	}
	return err
}

// RunNode is the body of a node's process, which has new namespaces.
func (c *Cluster) RunNode(ctx context.Context, i int) error {
	node := Nodes()[i]
	if err := errors.Join(setUpNodeMounts(node.Name, c.Path("nodes", node.Name)), setUpNodeNetwork(i)); err != nil {
		return err
	}
	c.NodePrograms(node.Name).Run(ctx)
	return nil
}

// ip runs commands in one network namespace: this process's, or that of the sandbox's first.
func ip(inFirst bool, commands ...string) error {
	cmd := exec.Command("ip", "-batch", "-")
	if inFirst {
		cmd = exec.Command("nsenter", "--target=1", "--net", "ip", "-batch", "-")
	}
	cmd.Stdin = strings.NewReader(strings.Join(commands, "\n") + "\n")
	_, err := output(cmd)
	return err
}

func enableForwarding() error {
	return os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte("1"), 0o600)
}

// setUpNetwork makes the bridge. Nothing routes out of the sandbox.
func setUpNetwork() error {
	commands := []string{
		"link set lo up", "link add bridge0 type bridge", "link set bridge0 up",
		"address add " + bridgeIP + "/24 dev bridge0", "address add " + apiServiceIP + " dev bridge0", "address add " + dnsIP + " dev bridge0",
	}
	for i := range Nodes() {
		commands = append(commands, fmt.Sprintf("route add %s via %s", podRange(i), nodeIP(i)))
	}
	return ip(false, commands...)
}

func setUpNodeNetwork(i int) error {
	outer := "node" + strconv.Itoa(i)
	commands := []string{
		"link set lo up", "link add eth0 type veth peer name " + outer + " netns 1", "link set eth0 up",
		"address add " + nodeIP(i) + "/24 dev eth0", "route add " + serviceRange + " via " + bridgeIP,
	}
	for other := range Nodes() {
		if other != i {
			commands = append(commands, fmt.Sprintf("route add %s via %s", podRange(other), nodeIP(other)))
		}
	}
	return errors.Join(ip(false, commands...), ip(true, "link set "+outer+" master bridge0 up"), enableForwarding())
}
