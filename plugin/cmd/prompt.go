package cmd

import (
	"context"
	"errors"
	"os"

	"charm.land/huh/v2"
)

// choose asks the person to pick one option.
func choose[T comparable](ctx context.Context, a *app, title string, options []huh.Option[T]) (choice T, err error) {
	form := huh.NewForm(huh.NewGroup(huh.NewSelect[T]().Title(title).Options(options...).Value(&choice))).WithInput(a.In).WithOutput(a.ErrOut)
	if os.Getenv("NO_COLOR") != "" {
		form = form.WithTheme(huh.ThemeFunc(huh.ThemeBase))
	}
	if err = form.RunWithContext(ctx); errors.Is(err, huh.ErrUserAborted) {
		err = errors.New("nothing was reserved")
	}
	return choice, err
}
