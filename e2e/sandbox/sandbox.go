// Package sandbox runs a real Kubernetes cluster, with kubectl gpu installed
// from its manifests, as ordinary processes. Only the GPUs are simulated. Where
// containers cannot run, kwok stands in for the kubelets too.
package sandbox

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/kubectl-gpu/kubectl-gpu/e2e/supervise"
)

// Cluster is a sandbox. It is stored in its folder, so another process can find it.
type Cluster struct {
	// Checkout is the repository, and Dir the folder that holds all of the sandbox.
	Checkout, Dir string
	// Simulated clusters have kwok nodes, and our programs as processes.
	Simulated bool
	// Empty leaves out the usual three nodes of a simulated cluster.
	Empty bool
	// Bare leaves out the product and its images.
	Bare bool
	// ServerDir, if set, holds another version of the control plane's programs.
	ServerDir string
	// Server is the API server's address on this machine.
	Server string
	// PID is that of the supervisor, whose end is the end of everything.
	PID int

	// Progress gets a line for each step.
	Progress io.Writer `json:"-"`
	// Tethered clusters stop when this process does.
	Tethered bool `json:"-"`
	tether   *os.File
	// APIFlags are added to the API server's.
	APIFlags []string `json:"-"`
	// ComponentEnv is added to that of our programs, in a simulated cluster.
	ComponentEnv []string `json:"-"`
}

// FindCheckout returns the repository that the working directory is in.
func FindCheckout() (string, error) {
	dir, err := os.Getwd()
	for ; err == nil; dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "manifests", "kustomization.yaml")); err == nil {
			return dir, nil
		}
		if dir == filepath.Dir(dir) {
			err = errors.New("run this from a checkout of kubectl gpu")
		}
	}
	return "", err
}

// Open returns the sandbox in dir, or nil if there is none.
func Open(dir string) (*Cluster, error) {
	data, err := os.ReadFile(filepath.Join(dir, "sandbox.json"))
	if errors.Is(err, os.ErrNotExist) {
		return nil, nil //nolint:nilnil // Having no sandbox is not a fault.
	}
	c := &Cluster{Progress: io.Discard}
	if err == nil {
		err = json.Unmarshal(data, c)
	}
	return c, err
}

func (c *Cluster) save() error {
	data, err := json.Marshal(c)
	return errors.Join(err, c.write("sandbox.json", string(data)))
}

// Path returns the path of something in the sandbox's folder.
func (c *Cluster) Path(parts ...string) string {
	return filepath.Join(append([]string{c.Dir}, parts...)...)
}

func (c *Cluster) write(name, text string) error {
	return errors.Join(os.MkdirAll(filepath.Dir(c.Path(name)), 0o700), os.WriteFile(c.Path(name), []byte(text), 0o600))
}

// Tool returns the path of a program that the Makefile has built for the sandbox.
func (c *Cluster) Tool(name string) string {
	if other := filepath.Join(c.ServerDir, name); c.ServerDir != "" && strings.HasPrefix(name, "kube-") {
		return other
	}
	return filepath.Join(c.Checkout, ".cache", "bin", name)
}

// Product returns the path of one of our own programs.
func (c *Cluster) Product(name string) string { return filepath.Join(c.Checkout, "bin", name) }

// Programs is the supervisor of the control plane and, in a simulated cluster,
// of "scheduler", "webhook" and "controller".
func (c *Cluster) Programs() supervise.Dir { return supervise.Dir(c.Path("run")) }

// Env returns what a shell needs to use the sandbox.
func (c *Cluster) Env() []string {
	return []string{
		"KUBECONFIG=" + c.Path("kubeconfig"), "KUBECTL_GPU_HOME=" + c.Path("plugin"), "KUBECACHEDIR=" + c.Path("kubectl-cache"),
		"PATH=" + strings.Join([]string{c.Product(""), c.Path("bin"), os.Getenv("PATH")}, string(os.PathListSeparator)),
	}
}

// Config returns the connection of one context: user1, user2 or admin.
func (c *Cluster) Config(context string) (*rest.Config, error) {
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(
		&clientcmd.ClientConfigLoadingRules{ExplicitPath: c.Path("kubeconfig")}, &clientcmd.ConfigOverrides{CurrentContext: context}).ClientConfig()
	if err == nil {
		config.QPS, config.WarningHandler = -1, rest.NoWarnings{}
	}
	return config, err
}

func (c *Cluster) admin() (*kubernetes.Clientset, error) {
	config, err := c.Config("admin")
	if err != nil {
		return nil, err
	}
	return kubernetes.NewForConfig(config)
}

// Kubectl runs kubectl as the admin.
func (c *Cluster) Kubectl(ctx context.Context, stdin string, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, c.Tool("kubectl"), append([]string{"--context=admin"}, args...)...)
	cmd.Env, cmd.Stdin = append(os.Environ(), c.Env()...), strings.NewReader(stdin)
	return output(cmd)
}

// output runs a command, and puts what it said into any error.
func output(cmd *exec.Cmd) (string, error) {
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s: %w: %s", strings.Join(cmd.Args, " "), err, bytes.TrimSpace(stderr.Bytes()))
	}
	return string(stdout), err
}

// until calls check until it succeeds, and otherwise returns its last error.
func until(ctx context.Context, check func(context.Context) error) error {
	var last error
	if err := wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, 90*time.Second, true, func(ctx context.Context) (bool, error) {
		err := check(ctx)
		if ctx.Err() == nil {
			last = err
		}
		return err == nil, nil
	}); err != nil {
		return errors.Join(last, err)
	}
	return nil
}

// step runs one stage of the work, and says how long it took.
func (c *Cluster) step(title string, do func() error) error {
	began := time.Now()
	fmt.Fprintf(c.Progress, "%-44s", title+"...")
	if err := do(); err != nil {
		fmt.Fprintln(c.Progress, "failed")
		return fmt.Errorf("%s: %w\nThe logs are in %s", strings.ToLower(title), err, c.Programs())
	}
	fmt.Fprintf(c.Progress, "%5.1f s\n", time.Since(began).Seconds())
	return nil
}
