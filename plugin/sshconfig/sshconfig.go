// Package sshconfig makes `ssh NAME.gpu` work, for editors too: it writes an
// ssh_config whose ProxyCommand is the plugin, and is that proxy.
package sshconfig

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"unicode"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/plugin/client"
	"github.com/kubectl-gpu/kubectl-gpu/plugin/home"
)

const (
	// ProxyCommand is the plugin's hidden subcommand that ssh runs.
	ProxyCommand = "ssh-proxy"
	clustersDir  = "clusters"
	configFile   = "ssh_config"
	knownHosts   = "known_hosts"
)

// Cluster is all that the proxy needs to reach one cluster, so that it works
// when started with none of the shell's environment.
type Cluster struct {
	Kubeconfigs []string `json:"kubeconfigs"`
	Context     string   `json:"context"`
	// User and As are kubectl's --user and --as.
	User      string `json:"user,omitempty"`
	As        string `json:"as,omitempty"`
	Namespace string `json:"namespace"`
	// Env is for the credential helper.
	Env map[string]string `json:"env"`
	// Installed clusters are searched by the config that ~/.ssh/config includes.
	Installed bool `json:"installed,omitempty"`
}

// remember stores the cluster, with the present environment, and returns its id.
func (c Cluster) remember(dir home.Dir) (string, error) {
	for i, path := range c.Kubeconfigs {
		absolute, err := filepath.Abs(path)
		if err != nil {
			return "", err
		}
		c.Kubeconfigs[i] = absolute
	}
	c.Env = map[string]string{}
	for _, name := range append([]string{"PATH", "HOME", "HTTPS_PROXY", "https_proxy", "NO_PROXY", "no_proxy"}, client.CredentialEnv...) {
		if value := os.Getenv(name); value != "" {
			c.Env[name] = value
		}
	}
	id := keys.Hash(append([]string{c.Context, c.User, c.As, c.Namespace}, c.Kubeconfigs...)...)
	var before Cluster
	_ = dir.ReadJSON(clusterFile(id), &before) // There may be none.
	c.Installed = c.Installed || before.Installed
	return id, dir.WriteJSON(clusterFile(id), c)
}

func clusterFile(id string) string { return filepath.Join(clustersDir, id+".json") }

// Print returns a file for `ssh -F` that reaches one cluster.
func Print(dir home.Dir, cluster Cluster) (string, error) {
	id, err := cluster.remember(dir)
	if err != nil {
		return "", err
	}
	return render(dir, " --only "+id)
}

// Install adds the cluster to those that `ssh NAME.gpu` searches, and has the
// user's ssh_config include ours. It reports whether that file changed.
func Install(dir home.Dir, cluster Cluster, userHome string) (bool, error) {
	config, err := render(dir, "")
	if err != nil {
		return false, err
	}
	cluster.Installed = true
	if _, err := cluster.remember(dir); err != nil {
		return false, err
	}
	if err := dir.Edit(dir.Path(configFile), []byte(config)); err != nil {
		return false, fmt.Errorf("writing the plugin's ssh_config: %w", err)
	}
	return include(dir, userHome)
}

// IsInstalled reports whether the user's ssh_config includes ours for every host.
func IsInstalled(dir home.Dir) bool {
	userHome, err := os.UserHomeDir()
	if err != nil {
		return false
	}
	content, err := home.ReadUserFile(UserConfig(userHome))
	if err != nil {
		return false
	}
	found := findInclude(dir, userHome, string(content))
	return found != nil && found.block == 0
}

func render(dir home.Dir, proxyFlags string) (string, error) {
	if _, err := dir.Key(); err != nil {
		return "", err
	}
	program, err := ownPath()
	if err != nil {
		return "", err
	}
	program, folder := filepath.ToSlash(program), filepath.ToSlash(string(dir))
	for _, path := range []string{program, folder} {
		// These mean something to ssh or the shell even between quotes.
		if strings.ContainsAny(path, "\"`$%\\*?[") || strings.ContainsFunc(path, unicode.IsControl) {
			return "", fmt.Errorf("the path %q has a character that ssh_config cannot hold; move the plugin, or set KUBECTL_GPU_HOME", path)
		}
	}
	// The host name reaches a shell, so names that could leave its quotes are not matched.
	return fmt.Sprintf(`# Written by kubectl gpu ssh-config.
Host *.gpu "!*'*" "!*\\*" !*/*
  ProxyCommand "%s" %s --home "%s"%s -- '%%h'
  User dev
  IdentityFile "%[3]s/%[5]s"
  IdentitiesOnly yes
  UserKnownHostsFile "%[3]s/%[6]s/%%h"
  StrictHostKeyChecking yes
  CheckHostIP no
  UpdateHostKeys no
  ServerAliveInterval 15
  ServerAliveCountMax 4
`, program, ProxyCommand, folder, proxyFlags, home.KeyFile, knownHosts), nil
}

// ownPath prefers the name on PATH, which stays the same across upgrades where
// the file that it links to does not.
func ownPath() (string, error) {
	self, err := os.Executable()
	if err != nil {
		return "", err
	}
	if onPath, err := exec.LookPath("kubectl-gpu"); err == nil {
		a, _ := os.Stat(self)
		if b, _ := os.Stat(onPath); os.SameFile(a, b) {
			return filepath.Abs(onPath)
		}
	}
	return self, nil
}
