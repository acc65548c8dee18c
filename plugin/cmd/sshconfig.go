package cmd

import (
	"cmp"
	"context"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/kubectl-gpu/kubectl-gpu/plugin/client"
	"github.com/kubectl-gpu/kubectl-gpu/plugin/home"
	"github.com/kubectl-gpu/kubectl-gpu/plugin/sshconfig"
)

func (a *app) sshConfig() *cobra.Command {
	var install bool
	cmd := &cobra.Command{
		Use: "ssh-config", Args: cobra.NoArgs,
		Short: "Make `ssh NAME.gpu` work, for ssh, scp, rsync and editors",
		Long: `Print an ssh_config, for ssh -F, in which NAME.gpu is any present or future box
of yours, and R.NAME.gpu is rank R of a gang.

--install adds one Include line to ~/.ssh/config instead. Run it once in each
context that you use.`,
		Example: `  kubectl gpu ssh-config --install
  ssh train.gpu`,
		PreRunE: func(cmd *cobra.Command, _ []string) error {
			for _, name := range []string{"token", "server", "cluster", "client-certificate", "as-group"} {
				if cmd.Flags().Changed(name) {
					return usagef("ssh cannot be given --%s; put it in a kubeconfig context", name)
				}
			}
			return nil
		},
		RunE: a.withClient(func(_ context.Context, c *client.Client, _ []string) error {
			loader := a.flags.ToRawKubeConfigLoader()
			raw, err := loader.RawConfig()
			if err != nil {
				return err
			}
			cluster := sshconfig.Cluster{
				Kubeconfigs: loader.ConfigAccess().GetLoadingPrecedence(), Context: cmp.Or(*a.flags.Context, raw.CurrentContext),
				User: *a.flags.AuthInfoName, As: *a.flags.Impersonate, Namespace: c.Namespace,
			}
			if install {
				return a.installSSHConfig(c.Home, cluster)
			}
			config, err := sshconfig.Print(c.Home, cluster)
			if err == nil {
				_, err = fmt.Fprint(a.Out, config)
			}
			return err
		}),
	}
	cmd.Flags().BoolVar(&install, "install", false, "include it from ~/.ssh/config")
	return cmd
}

func (a *app) installSSHConfig(dir home.Dir, cluster sshconfig.Cluster) error {
	userHome, err := os.UserHomeDir()
	if err != nil {
		return err
	}
	changed, err := sshconfig.Install(dir, cluster, userHome)
	if err != nil {
		return err
	}
	if changed {
		a.notef("Added one Include line to %s.", sshconfig.UserConfig(userHome))
	}
	a.notef("`ssh NAME.gpu` now reaches your boxes in context %s, namespace %s.", cluster.Context, cluster.Namespace)
	return nil
}

func (a *app) sshProxy() *cobra.Command {
	var dir, only string
	cmd := &cobra.Command{
		Use: sshconfig.ProxyCommand + " HOST", Args: cobra.ExactArgs(1), Hidden: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			return sshconfig.Proxy(cmd.Context(), home.Dir(dir), only, args[0], a.In, a.Out)
		},
	}
	cmd.Flags().StringVar(&dir, "home", "", "the plugin's folder")
	cmd.Flags().StringVar(&only, "only", "", "the one cluster to search")
	return cmd
}
