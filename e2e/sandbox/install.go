package sandbox

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
	"github.com/kubectl-gpu/kubectl-gpu/e2e/supervise"
	"github.com/kubectl-gpu/kubectl-gpu/plugin/client"
	"github.com/kubectl-gpu/kubectl-gpu/plugin/home"
)

var (
	//go:embed setup.yaml
	setup string
	//go:embed cpu-type.yaml
	cpuType string
)

// Apply applies YAML as the admin.
func (c *Cluster) Apply(ctx context.Context, yaml string) error {
	_, err := c.Kubectl(ctx, yaml, "apply", "--server-side", "--force-conflicts", "--filename=-")
	return err
}

func (c *Cluster) applyManifests(ctx context.Context) error {
	all, err := c.Kubectl(ctx, "", "kustomize", filepath.Join(c.Checkout, "manifests"))
	boxes, boxesErr := c.Kubectl(ctx, "", "kustomize", filepath.Join(c.Checkout, "manifests", "boxes"))
	if err := errors.Join(err, boxesErr); err != nil {
		return err
	}
	documents := append(strings.Split(all, "\n---\n"), boxes)
	if c.Simulated {
		documents = slices.DeleteFunc(documents, func(document string) bool { return strings.Contains(document, "\nkind: Deployment\n") })
	}
	return c.Apply(ctx, strings.Join(documents, "\n---\n"))
}

func (c *Cluster) install(ctx context.Context) error {
	if err := c.applyManifests(ctx); err != nil {
		return err
	}
	if err := c.Configure(ctx); err != nil || !c.Simulated {
		return err
	}
	return c.startComponents(ctx)
}

// Configure adds the sandbox's policy and users to a cluster that has the product.
func (c *Cluster) Configure(ctx context.Context) error {
	yaml := setup
	if !c.Empty {
		yaml += "---\n" + cpuType
	}
	// The resources are served a moment after their definitions are applied.
	return until(ctx, func(ctx context.Context) error { return c.Apply(ctx, yaml) })
}

// startComponents runs our programs as processes, each under its own service account.
func (c *Cluster) startComponents(ctx context.Context) error {
	admin, err := c.admin()
	if err != nil {
		return err
	}
	for _, name := range Components {
		token, err := admin.CoreV1().ServiceAccounts(keys.SystemNamespace).CreateToken(ctx, "kubectl-gpu-"+name,
			&authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(365 * 24 * 3600))}}, metav1.CreateOptions{})
		if err != nil {
			return err
		}
		if err := c.writeInnerKubeconfig(name, token.Status.Token); err != nil {
			return err
		}
	}
	port, err := FreePort()
	if err != nil {
		return err
	}
	err = callOnLoopback(ctx, admin, port)
	config, readErr := os.ReadFile(filepath.Join(c.Checkout, "manifests", "system", "scheduler-config.yaml"))
	err = errors.Join(err, readErr, os.MkdirAll(c.Path("certs"), 0o700), c.write("scheduler.yaml",
		strings.Replace(string(config), "clientConnection:\n", fmt.Sprintf("clientConnection:\n  kubeconfig: %q\n", c.InnerKubeconfig("scheduler")), 1)))
	quiet := []string{"--health-address=0", "--metrics-address=0"}
	for name, args := range map[string][]string{
		"scheduler":  {"--config=" + c.Path("scheduler.yaml"), "--secure-port=0"},
		"webhook":    append([]string{"--sidecar-image=" + ImageName("sidecar"), "--host=127.0.0.1", "--port=" + port, "--dns-name=localhost", "--cert-dir=" + c.Path("certs")}, quiet...),
		"controller": append([]string{"--sidecar-image=" + ImageName("sidecar")}, quiet...),
	} {
		err = errors.Join(err, c.Programs().Add(name, supervise.Program{Argv: append([]string{c.Product(name)}, args...), Env: append([]string{"KUBECONFIG=" + c.InnerKubeconfig(name)}, c.ComponentEnv...)}))
	}
	return err
}

// callOnLoopback has the API server call each of our webhooks at a port, in place of their Service.
func callOnLoopback(ctx context.Context, admin kubernetes.Interface, port string) error {
	redirect := func(config *admissionv1.WebhookClientConfig) {
		config.URL, config.Service = new("https://localhost:"+port+*config.Service.Path), nil
	}
	mutating := admin.AdmissionregistrationV1().MutatingWebhookConfigurations()
	for _, name := range []string{keys.PodWebhook, keys.Webhooks} {
		configuration, err := mutating.Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		for i := range configuration.Webhooks {
			redirect(&configuration.Webhooks[i].ClientConfig)
		}
		if _, err := mutating.Update(ctx, configuration, metav1.UpdateOptions{}); err != nil {
			return err
		}
	}
	validating := admin.AdmissionregistrationV1().ValidatingWebhookConfigurations()
	configuration, err := validating.Get(ctx, keys.Webhooks, metav1.GetOptions{})
	if err != nil {
		return err
	}
	for i := range configuration.Webhooks {
		redirect(&configuration.Webhooks[i].ClientConfig)
	}
	_, err = validating.Update(ctx, configuration, metav1.UpdateOptions{})
	return err
}

// Client returns the plugin's client for one context.
func (c *Cluster) Client(ctx context.Context, context string) (*client.Client, error) {
	return client.New(ctx, client.Options{Home: home.Dir(c.Path("plugin")), Kubeconfig: clientcmd.NewNonInteractiveDeferredLoadingClientConfig(
		&clientcmd.ClientConfigLoadingRules{ExplicitPath: c.Path("kubeconfig")}, &clientcmd.ConfigOverrides{CurrentContext: context})})
}

// WaitUntilReady returns when a user's request would be admitted and planned.
func (c *Cluster) WaitUntilReady(ctx context.Context) error {
	if !c.Simulated {
		for _, name := range Components {
			if _, err := c.Kubectl(ctx, "", "rollout", "status", "--timeout=90s", "--namespace="+keys.SystemNamespace, "deployment/kubectl-gpu-"+name); err != nil {
				return err
			}
		}
	}
	return until(ctx, func(ctx context.Context) error {
		user, err := c.Client(ctx, "user1")
		if err != nil {
			return err
		}
		fleet, err := user.Fleet(ctx)
		if err != nil {
			return err
		}
		pod, err := user.Pod(client.Request{Type: "h100", Disk: "none"})
		if err == nil {
			_, err = user.Admit(ctx, pod)
		}
		controlling, _ := user.IsRunning(ctx, keys.ControllerName)
		// h100, b200, three slices and cpu-x86.
		const types = 6
		switch {
		case fleet.Stale || !controlling:
			return errors.New("the scheduler or the controller has not started")
		case c.Empty && err != nil && strings.Contains(err.Error(), "denied the request"):
			return nil
		case err == nil && !c.Empty && (len(fleet.Types) < types || slices.ContainsFunc(fleet.Types, func(t v1alpha1.GPUType) bool { return t.Status.Total == t.Status.Unavailable })):
			return errors.New("the types are not all ready")
		}
		return err
	})
}

// Reload brings a running cluster up to date with bin/ and manifests/.
func (c *Cluster) Reload(ctx context.Context) error {
	return c.step("Reloading what has changed", func() error {
		if c.Simulated {
			var err error
			for _, name := range Components {
				err = errors.Join(err, c.Programs().Kill(ctx, name), c.Programs().Start(name))
			}
			return errors.Join(err, c.WaitUntilReady(ctx))
		}
		changed, err := c.loadProduct(ctx)
		if err := errors.Join(err, c.applyManifests(ctx)); err != nil {
			return err
		}
		for _, name := range changed {
			if _, err := c.Kubectl(ctx, "", "delete", "pods", "--namespace="+keys.SystemNamespace, "--selector=app.kubernetes.io/component="+name); err != nil {
				return err
			}
		}
		return c.WaitUntilReady(ctx)
	})
}
