package helper

import (
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/kubectl-gpu/kubectl-gpu/sidecar/dotfiles"
)

const dotfilesUsage = `gpu dotfiles | gpu dotfiles restore NAME [VERSION]
With no VERSION, restore takes the first one listed that differs from the file in this home.`

// dotfilesCommand is `gpu dotfiles`.
func dotfilesCommand(home dotfiles.Home, args []string, out, notes io.Writer) error {
	if slices.Contains(args, "-h") || slices.Contains(args, "--help") {
		fmt.Fprintln(out, "usage: "+dotfilesUsage)
		return nil
	}
	lists := len(args) == 0 || slices.Equal(args, []string{"list"})
	restores := (len(args) == 2 || len(args) == 3) && args[0] == "restore"
	switch {
	case !lists && !restores:
		return fmt.Errorf("%w: %s", ErrUsage, dotfilesUsage)
	case !home.CanSave():
		return fmt.Errorf("this box has no %s, so dotfiles are not saved; an admin can set shared.personalClaim in the policy", home.Store)
	case lists:
		return listDotfiles(home, out, notes)
	case len(args) == 2:
		return restoreDotfile(home, args[1], "", out)
	}
	return restoreDotfile(home, args[1], args[2], out)
}

// listDotfiles saves first, so that the list has this box's latest edits. One file that fails does not hide the others.
func listDotfiles(home dotfiles.Home, out, notes io.Writer) error {
	failed := home.Save(0)
	var rows []string
	for _, name := range dotfiles.Names {
		versions, err := home.Store.Versions(name)
		failed = errors.Join(failed, err)
		here := home.ID(name)
		for _, v := range versions {
			edited := v.Edited.UTC().Format("2006-01-02 15:04:05")
			rows = append(rows, strings.Join([]string{name, v.ID, edited, v.Origin, usedBy(v, here)}, "\t"))
		}
	}
	if len(rows) == 0 {
		fmt.Fprintf(notes, "No dotfiles are saved yet. These are saved when you edit them: %s\n", strings.Join(dotfiles.Names, " "))
		return failed
	}
	table := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	fmt.Fprintf(table, "NAME\tVERSION\tEDITED (UTC)\tIN\tUSED BY\n%s\n", strings.Join(rows, "\n"))
	if err := table.Flush(); err != nil {
		return fmt.Errorf("printing the list: %w", err)
	}
	fmt.Fprintf(notes, "The files are in %s. To get one back: gpu dotfiles restore NAME VERSION\n", home.Store.HistoryDir())
	return failed
}

func usedBy(v dotfiles.Version, here string) string {
	switch {
	case v.Current && v.ID == here:
		return "this home, new homes"
	case v.Current:
		return "new homes"
	case v.ID == here:
		return "this home"
	}
	return "-"
}

func restoreDotfile(home dotfiles.Home, name, version string, out io.Writer) error {
	// A shell turns ~/.bashrc into a whole path.
	if filepath.Dir(name) == home.Dir {
		name = filepath.Base(name)
	}
	done, err := home.Restore(name, version)
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "Restored version %s of %s.\n", done.ID, name)
	if done.Replaced != "" && done.Replaced != done.ID {
		fmt.Fprintf(out, "To undo that: gpu dotfiles restore %s %s\n", name, done.Replaced)
	}
	return nil
}
