package sshconfig

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/crypto/ssh"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/kubectl-gpu/kubectl-gpu/plugin/client"
	"github.com/kubectl-gpu/kubectl-gpu/plugin/home"
	"github.com/kubectl-gpu/kubectl-gpu/plugin/remote"
)

const (
	searchTimeout = 30 * time.Second
	// stragglerWait is how long other clusters get to answer once one has the box.
	stragglerWait = 1500 * time.Millisecond
)

var hostPattern = regexp.MustCompile(`^(?:(\d{1,4})\.)?([a-z][a-z0-9-]*)\.gpu$`)

// Host returns the SSH host name of one rank. A guest uses the id, which no
// reservation of their own can hide.
func Host(c *client.Client, box *client.Box, rank int) string {
	host := box.Name + ".gpu"
	if !c.Owns(box) {
		host = box.ID + ".gpu"
	}
	if rank > 0 {
		return strconv.Itoa(rank) + "." + host
	}
	return host
}

// Proxy connects ssh's input and output to the box that host names. With only
// set, it searches that one cluster instead of the installed ones.
func Proxy(ctx context.Context, dir home.Dir, only, host string, in io.Reader, out io.Writer) error {
	// Windows starts a ProxyCommand with no shell to remove the quotes.
	host = strings.ToLower(strings.Trim(host, "'"))
	parts := hostPattern.FindStringSubmatch(host)
	if parts == nil {
		return fmt.Errorf("%q is not NAME.gpu or RANK.NAME.gpu", host)
	}
	rank, _ := strconv.Atoi(parts[1])
	clusters, err := load(dir, only)
	if err != nil {
		return err
	}
	found, err := search(ctx, dir, clusters, parts[2])
	if err != nil {
		return err
	}
	c := found.client
	box, err := c.WaitUntilUp(ctx, found.box)
	if err != nil {
		return err
	}
	tunnel, err := remote.OpenTunnel(ctx, c, box, rank)
	if err != nil {
		return err
	}
	defer tunnel.Close()
	// ssh reads this file when it checks the key, which is after the first bytes pass.
	if err := home.Replace(dir.Path(filepath.Join(knownHosts, host)), append([]byte("* "), ssh.MarshalAuthorizedKey(tunnel.HostKey)...), 0o600); err != nil {
		return err
	}
	sshDone, boxDone := make(chan struct{}), make(chan struct{})
	go relay(tunnel, in, sshDone)
	go relay(out, tunnel, boxDone)
	select {
	case <-sshDone:
		return nil
	case <-ctx.Done():
		return nil
	case <-boxDone:
	}
	// After a clean goodbye both sides close at once.
	select {
	case <-sshDone:
		return nil
	case <-time.After(200 * time.Millisecond):
		return remote.WhyLost(ctx, c, box)
	}
}

func relay(to io.Writer, from io.Reader, done chan<- struct{}) {
	_, _ = io.CopyBuffer(struct{ io.Writer }{to}, struct{ io.Reader }{from}, make([]byte, 256<<10))
	close(done)
}

func load(dir home.Dir, only string) ([]Cluster, error) {
	entries, _ := os.ReadDir(dir.Path(clustersDir)) // With none, the error below says what to do.
	var clusters []Cluster
	for _, entry := range entries {
		id, isCluster := strings.CutSuffix(entry.Name(), ".json")
		if !isCluster || only != "" && id != only {
			continue
		}
		var cluster Cluster
		if err := dir.ReadJSON(clusterFile(id), &cluster); err != nil {
			return nil, err
		}
		if cluster.Installed || only != "" {
			clusters = append(clusters, cluster)
		}
	}
	if len(clusters) == 0 {
		return nil, errors.New("no cluster is set up for ssh; run: kubectl gpu ssh-config --install")
	}
	// client-go finds credential helpers and proxies through the process's own environment.
	for _, cluster := range clusters {
		for name, value := range cluster.Env {
			if name == "PATH" {
				value += string(os.PathListSeparator) + os.Getenv(name)
			} else if os.Getenv(name) != "" || slices.Contains(client.CredentialEnv, name) {
				continue
			}
			if err := os.Setenv(name, value); err != nil {
				return nil, err
			}
		}
	}
	return clusters, nil
}

type result struct {
	context string
	client  *client.Client
	box     *client.Box
	err     error
}

func (c Cluster) find(ctx context.Context, dir home.Dir, name string) result {
	overrides := &clientcmd.ConfigOverrides{CurrentContext: c.Context}
	overrides.Context.Namespace, overrides.Context.AuthInfo, overrides.AuthInfo.Impersonate = c.Namespace, c.User, c.As
	r := result{context: c.Context}
	r.client, r.err = client.New(ctx, client.Options{
		Home:       dir,
		Kubeconfig: clientcmd.NewNonInteractiveDeferredLoadingClientConfig(&clientcmd.ClientConfigLoadingRules{Precedence: c.Kubeconfigs}, overrides),
		Adjust: func(config *rest.Config) {
			if helper := config.ExecProvider; helper != nil {
				helper.StdinUnavailable, helper.StdinUnavailableMessage = true, "ssh is using it"
				for _, name := range client.CredentialEnv {
					if value := c.Env[name]; value != "" {
						helper.Env = slices.Insert(helper.Env, 0, clientcmdapi.ExecEnvVar{Name: name, Value: value})
					}
				}
			}
		},
	})
	if r.err == nil {
		r.box, r.err = r.client.Find(ctx, name)
	}
	return r
}

// search asks every cluster at once for a box.
func search(ctx context.Context, dir home.Dir, clusters []Cluster, name string) (result, error) {
	ctx, cancel := context.WithTimeout(ctx, searchTimeout)
	defer cancel()
	answers := make(chan result, len(clusters))
	for _, cluster := range clusters {
		go func() { answers <- cluster.find(ctx, dir, name) }()
	}
	var results []result
	var enough <-chan time.Time
	for waiting := len(clusters); waiting > 0; waiting-- {
		select {
		case r := <-answers:
			if results = append(results, r); r.rank(name) <= sharedLive && enough == nil {
				enough = time.After(stragglerWait)
			}
		case <-enough:
			waiting = 0
		}
	}
	slices.SortStableFunc(results, func(a, b result) int { return cmp.Or(a.rank(name)-b.rank(name), cmp.Compare(a.context, b.context)) })
	best := results[0]
	if best.err != nil && len(clusters) > 1 {
		return best, fmt.Errorf("context %s: %s", best.context, client.Explain(best.err).Error())
	}
	for _, other := range results[1:] {
		if best.rank(name) < unreachable && other.rank(name) == best.rank(name) && other.box.UID != best.box.UID {
			return best, fmt.Errorf("%s could mean two boxes; use %s.gpu for the one in context %s, or %s.gpu for the one in %s", name, best.box.ID, best.context, other.box.ID, other.context)
		}
	}
	return best, best.err
}

// How good an answer is, best first.
const (
	ownLive = iota
	sharedLive
	prefixLive
	unreachable
	ended
	absent
)

func (r result) rank(name string) int {
	switch {
	case errors.Is(r.err, client.ErrNoSuchBox):
		return absent
	case r.err != nil:
		return unreachable
	case r.box.State.Final():
		return ended
	case r.box.Name != name && r.box.ID != name:
		return prefixLive
	case r.client.Owns(r.box):
		return ownLive
	}
	return sharedLive
}
