package cmd

import (
	"context"
	"errors"
	"io"
	"os"
	"sync/atomic"

	"charm.land/huh/v2"
)

// keyboard is the terminal, for one question. The library can leave a reader
// behind, which would take the first keys meant for the next question or the shell.
type keyboard struct {
	*os.File
	done atomic.Bool
}

func (k *keyboard) Read(p []byte) (int, error) {
	if k.done.Load() {
		return 0, io.EOF
	}
	return k.File.Read(p)
}

// choose asks the person to pick one option.
func choose[T comparable](ctx context.Context, a *app, title string, options []huh.Option[T]) (choice T, err error) {
	keys := &keyboard{File: os.Stdin}
	defer keys.done.Store(true)
	form := huh.NewForm(huh.NewGroup(huh.NewSelect[T]().Title(title).Options(options...).Value(&choice))).WithInput(keys).WithOutput(a.ErrOut)
	if os.Getenv("NO_COLOR") != "" {
		form = form.WithTheme(huh.ThemeFunc(huh.ThemeBase))
	}
	if err = form.RunWithContext(ctx); errors.Is(err, huh.ErrUserAborted) {
		err = errors.New("nothing was reserved")
	}
	return choice, err
}
