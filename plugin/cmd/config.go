package cmd

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/kubectl-gpu/kubectl-gpu/api/reservation"
	"github.com/kubectl-gpu/kubectl-gpu/plugin/home"
)

const settingsFile = "config.json"

var settingNames = []string{"namespace", "type", "hours", "image", "disk"}

// readSettings returns the user's defaults.
func readSettings() (map[string]string, error) {
	settings := map[string]string{}
	dir, err := home.Find()
	if err == nil {
		err = dir.ReadJSON(settingsFile, &settings)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("reading your defaults: %w", err)
	}
	if settings == nil {
		settings = map[string]string{}
	}
	return settings, nil
}

func (a *app) config() *cobra.Command {
	var output format
	show := func(_ *cobra.Command, args []string) error {
		settings, err := readSettings()
		if err != nil {
			return err
		}
		return output.print(a.Out, settings, func() error {
			if len(args) == 1 {
				_, err := fmt.Fprintln(a.Out, settings[strings.ToLower(args[0])])
				return err
			}
			var f fields
			for _, name := range settingNames {
				f.add(name, dash(settings[name]))
			}
			return f.write(a.Out)
		})
	}
	cmd := &cobra.Command{
		Use: "config", Args: cobra.NoArgs, Short: "Show or set your defaults", RunE: show,
		Long:    "Show or set your defaults: " + strings.Join(settingNames, ", ") + ". A flag always wins.",
		Example: "  kubectl gpu config set type h100\n  kubectl gpu config unset hours",
	}
	get := &cobra.Command{Use: "get [SETTING]", Aliases: []string{"show", "view"}, Args: settingArgs(0, 1), ValidArgs: settingNames, Short: "Print your defaults, or one", RunE: show}
	output.addFlag(cmd)
	output.addFlag(get)
	change := func(_ *cobra.Command, args []string) error {
		return setSetting(strings.ToLower(args[0]), strings.TrimSpace(optional(args[1:])))
	}
	cmd.AddCommand(get,
		&cobra.Command{Use: "set SETTING VALUE", Args: settingArgs(2, 2), ValidArgs: settingNames, Short: "Set a default", RunE: change},
		&cobra.Command{Use: "unset SETTING", Args: settingArgs(1, 1), ValidArgs: settingNames, Short: "Remove a default", RunE: change})
	return cmd
}

func settingArgs(least, most int) cobra.PositionalArgs {
	return cobra.MatchAll(cobra.RangeArgs(least, most), func(_ *cobra.Command, args []string) error {
		if len(args) > 0 && !slices.Contains(settingNames, strings.ToLower(args[0])) {
			return fmt.Errorf("there is no setting %q; there are %s", args[0], strings.Join(settingNames, ", "))
		}
		return nil
	})
}

func setSetting(name, value string) error {
	if name != "image" {
		value = strings.ToLower(value)
	}
	var err error
	switch {
	case value == "":
	case name == "hours":
		_, err = parseHours(value)
	case name == "disk":
		err = reservation.CheckName(value)
	case name == "namespace" && len(validation.IsDNS1123Label(value)) > 0, strings.ContainsAny(value, " \t\n"):
		err = fmt.Errorf("%q is not a valid %s", value, name)
	}
	if err != nil {
		return usageError{err}
	}
	settings, err := readSettings()
	if err != nil {
		return err
	}
	dir, err := home.Find()
	if err != nil {
		return fmt.Errorf("finding the plugin's folder: %w", err)
	}
	if value == "" {
		delete(settings, name)
	} else {
		settings[name] = value
	}
	data, err := json.MarshalIndent(settings, "", "  ")
	if err != nil {
		return fmt.Errorf("encoding your defaults: %w", err)
	}
	// People keep this file with their dotfiles, behind a link.
	if err := dir.Edit(dir.Path(settingsFile), append(data, '\n')); err != nil {
		return fmt.Errorf("saving your defaults: %w", err)
	}
	return nil
}
