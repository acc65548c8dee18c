// Package client does what the plugin's commands do, without printing or
// prompting. Its errors are written for the person at the keyboard.
package client

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"al.essio.dev/pkg/shellescape"
	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/kubectl-gpu/kubectl-gpu/api/clientset"
	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
	"github.com/kubectl-gpu/kubectl-gpu/plugin/home"
)

// identityLifetime is how long the cached user name and namespace are trusted.
const identityLifetime = 10 * time.Minute

// CredentialEnv lists the variables that choose who a credential helper logs in
// as. None holds a secret.
var CredentialEnv = []string{
	"AWS_PROFILE", "AWS_DEFAULT_PROFILE", "AWS_REGION", "AWS_DEFAULT_REGION", "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE",
	"CLOUDSDK_CONFIG", "CLOUDSDK_ACTIVE_CONFIG_NAME", "CLOUDSDK_CORE_ACCOUNT", "GOOGLE_APPLICATION_CREDENTIALS", "AZURE_CONFIG_DIR",
}

// Client acts as one user in one namespace.
type Client struct {
	Identity
	Config *rest.Config
	Core   kubernetes.Interface
	Custom *clientset.Clientset
	Home   home.Dir
	Now    func() time.Time
	// identityFile is where Identity is cached.
	identityFile string
}

// Identity is who the cluster takes the user for, and where their boxes are.
type Identity struct {
	// User is the name by which they own things. Policy may make it shorter than Login.
	User      string `json:"user"`
	Login     string `json:"login"`
	Namespace string `json:"namespace"`
	// Installed is the cluster's release of kubectl gpu.
	Installed string `json:"installed"`
}

// Options say how to reach the cluster.
type Options struct {
	Kubeconfig clientcmd.ClientConfig
	// Namespace is used when no flag names one. Without either, the context's is
	// used if it is enabled, and otherwise the default one.
	Namespace string
	Home      home.Dir
	// Fresh asks the cluster who the user is, whatever is cached.
	Fresh bool
	// Adjust, if set, can change the connection before it is used.
	Adjust func(*rest.Config)
}

// New connects to the cluster.
func New(ctx context.Context, options Options) (*Client, error) {
	config, err := options.Kubeconfig.ClientConfig()
	if err != nil {
		return nil, err
	}
	namespace, explicit, err := options.Kubeconfig.Namespace()
	if err != nil {
		return nil, err
	}
	if !explicit && options.Namespace != "" {
		namespace, explicit = options.Namespace, true
	}
	config.QPS, config.UserAgent = -1, "kubectl-gpu"
	if options.Adjust != nil {
		options.Adjust(config)
	}
	httpClient, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, err
	}
	c := &Client{Config: config, Home: options.Home, Now: time.Now}
	if c.Core, err = kubernetes.NewForConfigAndClient(config, httpClient); err != nil {
		return nil, err
	}
	if c.Custom, err = clientset.New(config, httpClient); err != nil {
		return nil, err
	}
	c.identityFile = filepath.Join("cache", c.fingerprint(namespace, explicit)+".json")
	if options.Fresh {
		c.ForgetIdentity()
	}
	return c, c.identify(ctx, namespace, explicit)
}

// ForgetIdentity has the next command ask the cluster who the user is.
func (c *Client) ForgetIdentity() {
	_ = os.Remove(c.Home.Path(c.identityFile)) // It expires in any case.
}

// identify fills in the Identity. It is cached, which saves every command a round trip.
func (c *Client) identify(ctx context.Context, namespace string, explicit bool) error {
	path := c.identityFile
	if info, err := os.Stat(c.Home.Path(path)); err == nil && c.Now().Sub(info.ModTime()) < identityLifetime && c.Home.ReadJSON(path, &c.Identity) == nil {
		return nil
	}
	var policy v1alpha1.GPUPolicySpec
	isStranger := false
	err := Parallel(func() (err error) {
		policy, err = c.Policy(ctx)
		isStranger = apierrors.IsForbidden(err)
		if isStranger {
			return nil
		}
		return err
	}, func() (err error) {
		c.Installed, err = c.InstalledVersion(ctx)
		return err
	}, func() error {
		review, err := c.Core.AuthenticationV1().SelfSubjectReviews().Create(ctx, &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
		if err == nil {
			c.Login = review.Status.UserInfo.Username
		}
		return err
	}, func() error {
		if c.Namespace = namespace; explicit || namespace == keys.DefaultNamespace {
			return nil
		}
		ns, err := c.Core.CoreV1().Namespaces().Get(ctx, namespace, metav1.GetOptions{})
		if err != nil && !apierrors.IsForbidden(err) && !apierrors.IsNotFound(err) {
			return err
		}
		if err != nil || ns.Labels[keys.Enabled] != "true" {
			c.Namespace = keys.DefaultNamespace
		}
		return nil
	})
	if err != nil {
		return err
	}
	if isStranger {
		return c.whyShutOut(ctx)
	}
	c.User = policy.UserNames.Short(c.Login)
	_ = c.Home.WriteJSON(path, c.Identity) // Without the cache it is only slower.
	return nil
}

// whyShutOut explains why the user cannot read the policy.
func (c *Client) whyShutOut(ctx context.Context) error {
	// Anyone with a login can ask which APIs there are.
	err := c.Core.Discovery().RESTClient().Get().AbsPath("/apis", keys.Group).Do(ctx).Error()
	if apierrors.IsNotFound(err) {
		return ErrNotInstalled
	}
	return fmt.Errorf("%w. To let you in, an admin can run: %s", errShutOut, c.LetIn())
}

// LetIn returns the command that makes the user one of the namespace's users.
func (c *Client) LetIn() string {
	return fmt.Sprintf("kubectl create rolebinding gpu-user-%s -n %s --clusterrole %s --user %s",
		keys.Hash(c.Login)[:6], c.Namespace, keys.UserRole, shellescape.Quote(c.Login))
}

// InstalledVersion returns the cluster's release of kubectl gpu, or "" if it does not say.
func (c *Client) InstalledVersion(ctx context.Context) (string, error) {
	config, err := c.Core.CoreV1().ConfigMaps(keys.SystemNamespace).Get(ctx, keys.VersionConfig, metav1.GetOptions{})
	if err != nil && !apierrors.IsNotFound(err) && !apierrors.IsForbidden(err) {
		return "", err
	}
	return config.Data["version"], nil
}

// fingerprint changes whenever the answer of identify could.
func (c *Client) fingerprint(namespace string, explicit bool) string {
	config := c.Config
	parts := []string{config.Host, namespace, config.BearerToken, config.BearerTokenFile, config.Username, config.CertFile, string(config.CertData), os.Getenv("AWS_ACCESS_KEY_ID")}
	for _, name := range CredentialEnv {
		parts = append(parts, os.Getenv(name))
	}
	for _, file := range []string{config.CertFile, config.BearerTokenFile} {
		content, _ := os.ReadFile(file)
		parts = append(parts, string(content))
	}
	login, _ := json.Marshal([]any{explicit, config.Impersonate, config.ExecProvider, config.AuthProvider})
	return keys.Hash(append(parts, string(login))...)
}

// Pods returns the client for the namespace's pods.
func (c *Client) Pods() typedcorev1.PodInterface { return c.Core.CoreV1().Pods(c.Namespace) }

// Begin starts a call that may not be needed, and returns the function that waits for it.
func Begin[T any](call func() (T, error)) func() (T, error) {
	wait := sync.OnceValues(call)
	go func() { _, _ = wait() }()
	return wait
}

// Parallel runs calls at once, and returns the error of the first in the list that fails.
func Parallel(calls ...func() error) error {
	var group sync.WaitGroup
	errs := make([]error, len(calls))
	for i, call := range calls {
		group.Go(func() { errs[i] = call() })
	}
	group.Wait()
	return cmp.Or(errs...)
}
