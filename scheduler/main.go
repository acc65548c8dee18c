// Command scheduler is kube-scheduler with the kubectl gpu plugin. Its
// subcommand "extender" serves the scheduler extender.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/apiserver/pkg/server"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/component-base/cli"
	baseversion "k8s.io/component-base/version"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/cmd/kube-scheduler/app"
	"k8s.io/kubernetes/cmd/kube-scheduler/app/options"
	"k8s.io/utils/clock"

	"github.com/kubectl-gpu/kubectl-gpu/api/clientset"
	"github.com/kubectl-gpu/kubectl-gpu/scheduler/engine"
	"github.com/kubectl-gpu/kubectl-gpu/scheduler/extender"
	"github.com/kubectl-gpu/kubectl-gpu/scheduler/gate"
)

func main() {
	opts := options.NewOptions()
	root := &cobra.Command{Use: "scheduler", Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error {
		return schedule(server.SetupSignalContext(), cmd, opts)
	}}
	for _, flags := range opts.Flags.FlagSets {
		root.Flags().AddFlagSet(flags)
	}
	var address string
	serve := &cobra.Command{Use: "extender", Args: cobra.NoArgs, RunE: func(*cobra.Command, []string) error {
		config, err := restConfig()
		if err != nil {
			return err
		}
		custom, err := clientset.NewForConfig(config)
		if err != nil {
			return err
		}
		return extender.Serve(server.SetupSignalContext(), custom, address)
	}}
	serve.Flags().StringVar(&address, "listen", ":8888", "address to serve on")
	root.AddCommand(serve)
	os.Exit(cli.Run(root))
}

func schedule(ctx context.Context, cmd *cobra.Command, opts *options.Options) error {
	if err := emulateServer(cmd); err != nil {
		return err
	}
	if err := opts.ComponentGlobalsRegistry.Set(); err != nil {
		return err
	}
	var config engine.Config
	completed, scheduler, err := app.Setup(ctx, opts, app.WithPlugin(gate.Name,
		func(_ context.Context, _ runtime.Object, handle fwk.Handle) (fwk.Plugin, error) {
			config.Gate, config.Events = gate.New(handle), handle.EventRecorder()
			return config.Gate, nil
		}))
	if err != nil {
		return err
	}
	if config.Gate == nil || !completed.ComponentConfig.DelayCacheUntilActive {
		// Informers that start before the election would let a standby plan.
		return errors.New("the configuration must enable the plugin " + gate.Name + " and set delayCacheUntilActive")
	}
	if config.Custom, err = clientset.NewForConfig(completed.KubeConfig); err != nil {
		return err
	}
	for name, profile := range scheduler.Profiles {
		scheduler.Profiles[name] = quietProfile{profile}
	}
	config.Core, config.Informers, config.Clock = completed.Client, completed.InformerFactory, clock.RealClock{}
	config.InCache = func(pod *corev1.Pod) bool {
		_, err := scheduler.Cache.GetPod(pod)
		return err == nil
	}
	if err := engine.New(config).Start(ctx); err != nil {
		return err
	}
	return app.Run(ctx, completed, scheduler)
}

// emulateServer has the scheduler act as the version of an older API server.
// Otherwise it waits for ever to list resources that the server lacks.
func emulateServer(cmd *cobra.Command) error {
	config, err := restConfig()
	if err != nil {
		return err
	}
	client, err := discovery.NewDiscoveryClientForConfig(config)
	if err != nil {
		return err
	}
	info, err := client.ServerVersion()
	if err != nil {
		return fmt.Errorf("asking the API server for its version: %w", err)
	}
	server, err := version.ParseMajorMinor(info.GitVersion)
	if err != nil || !server.LessThan(version.MustParseMajorMinor(baseversion.DefaultKubeBinaryVersion)) {
		return err
	}
	return cmd.Flags().Set("emulated-version", server.String())
}

// restConfig uses $KUBECONFIG, or else the pod's service account.
func restConfig() (*rest.Config, error) {
	return clientcmd.NewNonInteractiveDeferredLoadingClientConfig(clientcmd.NewDefaultClientConfigLoadingRules(), nil).ClientConfig()
}
