// Package cmd holds the plugin's commands: flags in, text out. The work is in
// packages client and remote.
package cmd

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"golang.org/x/term"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"github.com/kubectl-gpu/kubectl-gpu/api/human"
	"github.com/kubectl-gpu/kubectl-gpu/api/version"
	"github.com/kubectl-gpu/kubectl-gpu/plugin/client"
	"github.com/kubectl-gpu/kubectl-gpu/plugin/home"
)

// app is what every command is given.
type app struct {
	genericiooptions.IOStreams
	flags *genericclioptions.ConfigFlags
	now   func() time.Time
	// fresh is set by a command that must not trust the cached identity.
	fresh bool
}

// usageError is a mistake on the command line.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// exitStatus passes on a remote command's failure, which has said all there is to say.
type exitStatus int

func (s exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

// Run runs the plugin and returns its exit status.
func Run(args []string, streams genericiooptions.IOStreams) int {
	// Libraries log what we report ourselves.
	klog.SetLogger(logr.Discard())
	interrupts := []os.Signal{os.Interrupt, syscall.SIGTERM}
	// A hang-up must leave no partial file behind, unless nohup has said to go on.
	if !signal.Ignored(syscall.SIGHUP) {
		interrupts = append(interrupts, syscall.SIGHUP)
	}
	ctx, stop := signal.NotifyContext(context.Background(), interrupts...)
	defer stop()
	// A second interrupt ends the process at once.
	context.AfterFunc(ctx, stop)

	root := NewRoot(streams)
	root.SetArgs(args)
	ran := false
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		err := cmd.ValidateFlagGroups()
		ran = err == nil
		return err
	}
	command, err := root.ExecuteContextC(ctx)
	var status exitStatus
	switch {
	case err == nil:
		return 0
	case errors.As(err, &status):
		return int(status)
	case errors.Is(err, context.Canceled):
		err = errors.New("interrupted")
	}
	lines := strings.Split(strings.TrimSpace(client.Explain(err).Error()), "\n")
	for i, line := range lines {
		lines[i] = human.Plain(line)
	}
	fmt.Fprintln(streams.ErrOut, "error:", strings.Join(lines, "\n"))
	if !ran || errors.As(err, &usageError{}) {
		fmt.Fprintf(streams.ErrOut, "See '%s --help'.\n", command.CommandPath())
		return 2
	}
	return 1
}

// NewRoot returns the whole command tree.
func NewRoot(streams genericiooptions.IOStreams) *cobra.Command {
	a := &app{IOStreams: streams, flags: genericclioptions.NewConfigFlags(true), now: time.Now}
	root := &cobra.Command{
		Use:         "kubectl-gpu",
		Annotations: map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl gpu"},
		Short:       "A shell on your own GPUs, for a set time",
		Long:        "Get a shell on your own GPUs in a shared cluster, for a set time.\nIf they are busy you are promised a start time.",
		Example: `  kubectl gpu availability
  kubectl gpu reserve -t h100 -g 2 --hours 4`,
		SilenceErrors: true, SilenceUsage: true,
	}
	root.SetIn(streams.In)
	root.SetOut(streams.Out)
	root.SetErr(streams.ErrOut)
	root.SetUsageTemplate(usageTemplate(root.UsageTemplate()))
	a.flags.AddFlags(root.PersistentFlags())
	for _, group := range []struct {
		title    string
		commands []*cobra.Command
	}{
		{"Get GPUs:", []*cobra.Command{a.availability(), a.reserve(), a.submit(), a.results(), a.extend(), a.cancel(), a.disk()}},
		{"Work in a box:", []*cobra.Command{a.connect(), a.copy(), a.jupyter(), a.sshConfig(), a.share(), a.unshare()}},
		{"See what is happening:", []*cobra.Command{a.list(), a.show(), a.logs(), a.debug(), a.usage(), a.simulate()}},
	} {
		root.AddGroup(&cobra.Group{ID: group.title, Title: group.title})
		for _, command := range group.commands {
			command.GroupID = group.title
			root.AddCommand(command)
		}
	}
	root.AddCommand(a.doctor(), a.config(), a.mcp(), a.version(), a.sshProxy())
	a.addCompletions(root)
	return root
}

// usageTemplate replaces the list of kubectl's own flags, which would bury ours.
func usageTemplate(stock string) string {
	cobra.AddTemplateFunc("flagHelp", FlagHelp)
	return strings.NewReplacer(
		"{{.LocalFlags.FlagUsages |", "{{flagHelp . |",
		"Global Flags:\n{{.InheritedFlags.FlagUsages | trimTrailingWhitespaces}}", "kubectl's own flags, such as --context and -n, work too; see `kubectl options`.",
		"{{if .HasAvailableLocalFlags}}", "{{if and .HasParent .HasAvailableLocalFlags}}",
	).Replace(stock)
}

// FlagHelp lists a command's own flags. A switch is shown without the values that nobody types.
func FlagHelp(cmd *cobra.Command) string {
	const values = "[=true|false]"
	return strings.ReplaceAll(cmd.LocalFlags().FlagUsagesWrapped(120), values, strings.Repeat(" ", len(values)))
}

func (a *app) client(ctx context.Context) (*client.Client, error) {
	dir, err := home.Find()
	if err != nil {
		return nil, err
	}
	settings, err := readSettings()
	if err != nil {
		return nil, err
	}
	return client.New(ctx, client.Options{
		Namespace: settings["namespace"], Kubeconfig: a.flags.ToRawKubeConfigLoader(), Home: dir, Fresh: a.fresh,
		Adjust: func(config *rest.Config) {
			config.WarningHandler = rest.NewWarningWriter(a.ErrOut, rest.WarningWriterOptions{Deduplicate: true})
		},
	})
}

// withClient adapts a function to cobra's RunE.
func (a *app) withClient(run func(ctx context.Context, c *client.Client, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		c, err := a.client(cmd.Context())
		if err != nil {
			return err
		}
		if mismatch := version.Mismatch(version.String(), c.Installed); mismatch != "" {
			a.notef("Warning: %s. Install the cluster's release of the plugin.", mismatch)
		}
		return run(cmd.Context(), c, args)
	}
}

// notef writes a line for the person, not for a script.
func (a *app) notef(format string, args ...any) {
	fmt.Fprintln(a.ErrOut, human.Plain(fmt.Sprintf(format, args...)))
}

// terminalOf returns the descriptor of a stream that is a terminal.
func terminalOf(stream any) (int, bool) {
	file, ok := stream.(*os.File)
	if !ok || !term.IsTerminal(int(file.Fd())) {
		return 0, false
	}
	return int(file.Fd()), true
}

func isTerminal(stream any) bool {
	_, ok := terminalOf(stream)
	return ok
}

// interactive reports whether there is a person to ask.
func (a *app) interactive() bool { return isTerminal(a.In) && isTerminal(a.ErrOut) }

// optional returns the first argument, if there is one.
func optional(args []string) string {
	if len(args) == 0 {
		return ""
	}
	return args[0]
}

// nameThenCommand accepts "[NAME] [-- COMMAND...]", and stores both.
func nameThenCommand(name *string, words *[]string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if dash := cmd.ArgsLenAtDash(); dash >= 0 {
			args, *words = args[:dash], args[dash:]
		}
		if *name = optional(args); len(args) > 1 {
			return fmt.Errorf("%q is one name too many; a command goes after --", args[1])
		}
		return nil
	}
}
