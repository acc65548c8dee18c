package cmd

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/olekukonko/tablewriter"
	"github.com/olekukonko/tablewriter/renderer"
	"github.com/olekukonko/tablewriter/tw"
	"github.com/spf13/cobra"
	"golang.org/x/term"
	"sigs.k8s.io/yaml"

	"github.com/kubectl-gpu/kubectl-gpu/api/human"
)

// format is the value of -o. Empty means text for a person.
type format string

func (f *format) addFlag(cmd *cobra.Command) {
	addFlag(cmd, f, "output", "o", "json|yaml", "print for a script", oneOf[format]("json", "yaml"))
}

// items is the form of every list.
type items[T any] struct {
	Items []T `json:"items"`
}

// print writes value in the format, or calls text.
func (f format) print(w io.Writer, value any, text func() error) error {
	if f == "" {
		return text()
	}
	var data bytes.Buffer
	encoder := json.NewEncoder(&data)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(value)
	encoded := data.Bytes()
	if err == nil && f == "yaml" {
		encoded, err = yaml.JSONToYAML(encoded)
	}
	if err == nil {
		_, err = w.Write(encoded)
	}
	return err
}

// table lays out rows as kubectl does. The first row is the header.
type table struct {
	rows [][]string
	// colours holds a colour for some cells, by row and column.
	colours map[[2]int]colour
	// notes are written below it.
	notes []string
}

type colour string

const (
	green  colour = "32"
	yellow colour = "33"
	red    colour = "31"
)

func (c colour) paint(text string, coloured bool) string {
	if !coloured {
		return text
	}
	return "\x1b[" + string(c) + "m" + text + "\x1b[0m"
}

func newTable(header ...string) *table {
	return &table{rows: [][]string{header}, colours: map[[2]int]colour{}}
}

func (t *table) add(cells ...string) {
	for i, cell := range cells {
		cells[i] = human.Plain(cell)
	}
	t.rows = append(t.rows, cells)
}

func (t *table) note(text string) { t.notes = append(t.notes, human.Plain(text)) }

// paint colours one cell of the last row.
func (t *table) paint(column int, c colour) {
	if c != "" {
		t.colours[[2]int{len(t.rows) - 1, column}] = c
	}
}

func (t *table) write(w io.Writer, coloured bool) error {
	for cell, c := range t.colours {
		t.rows[cell[0]][cell[1]] = c.paint(t.rows[cell[0]][cell[1]], coloured)
	}
	var padded bytes.Buffer
	writer := tablewriter.NewTable(&padded,
		tablewriter.WithRenderer(renderer.NewBlueprint(tw.Rendition{
			Borders: tw.BorderNone, Symbols: tw.NewSymbols(tw.StyleNone), Settings: tw.Settings{Lines: tw.LinesNone, Separators: tw.SeparatorsNone},
		})),
		tablewriter.WithPadding(tw.Padding{Right: "  ", Overwrite: true}),
		tablewriter.WithRowAutoWrap(tw.WrapNone), tablewriter.WithRowAlignment(tw.AlignLeft), tablewriter.WithTrimSpace(tw.Off))
	if err := writer.Bulk(t.rows); err != nil {
		return err
	}
	if err := writer.Render(); err != nil {
		return err
	}
	out := bufio.NewWriter(w)
	for line := range strings.Lines(padded.String()) {
		fmt.Fprintln(out, strings.TrimRight(line, " \n"))
	}
	if t.notes != nil {
		fmt.Fprintf(out, "\n%s\n", strings.Join(t.notes, "\n"))
	}
	return out.Flush()
}

func (a *app) coloured() bool {
	return isTerminal(a.Out) && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
}

// fields writes "Name: value" lines, and passes over empty values.
type fields [][2]string

func (f *fields) add(name, value string) {
	if value != "" {
		*f = append(*f, [2]string{name, human.Plain(value)})
	}
}

func (f fields) write(w io.Writer) error {
	var text strings.Builder
	for _, field := range f {
		if field[0] != "" {
			field[0] += ":"
		}
		fmt.Fprintf(&text, "%-16s%s\n", field[0], field[1])
	}
	_, err := io.WriteString(w, text.String())
	return err
}

// redraw returns a function that shows each new frame of a --watch, and skips
// one that is the same as the last.
func (a *app) redraw(output format) func(draw func(io.Writer) error) error {
	var last []byte
	return func(draw func(io.Writer) error) error {
		var frame bytes.Buffer
		if err := draw(&frame); err != nil || last != nil && bytes.Equal(frame.Bytes(), last) {
			return err
		}
		separator := map[format]string{"": "\n", "yaml": "---\n"}[output]
		switch {
		case output == "" && isTerminal(a.Out):
			separator = "\x1b[H\x1b[2J"
		case last == nil:
			separator = ""
		}
		last = append([]byte{}, frame.Bytes()...)
		_, err := fmt.Fprintf(a.Out, "%s%s", separator, last)
		return err
	}
}

// statusLine is one line of progress: rewritten in place on a terminal, and
// otherwise written again only when its meaning changes.
type statusLine struct {
	w       io.Writer
	meaning string
	drawn   bool
}

func (s *statusLine) show(meaning, text string) {
	text = human.Plain(text)
	fd, onTerminal := terminalOf(s.w)
	width, _, _ := term.GetSize(fd)
	switch changed := meaning != s.meaning; {
	case onTerminal && len([]rune(text)) < width:
		fmt.Fprint(s.w, "\r\x1b[K"+text)
		s.drawn = true
	case changed: // A line that wraps cannot be rewritten.
		s.clear()
		fmt.Fprintln(s.w, text)
	}
	s.meaning = meaning
}

func (s *statusLine) clear() {
	if s.drawn {
		fmt.Fprint(s.w, "\r\x1b[K")
		s.drawn = false
	}
}

// confirm asks a yes-or-no question. Anything but yes is no.
func (a *app) confirm(ctx context.Context, question string) bool {
	fmt.Fprintf(a.ErrOut, "%s [y/N] ", human.Plain(question))
	answer := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(a.In).ReadString('\n')
		answer <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case line := <-answer:
		return slices.Contains([]string{"y", "yes"}, line)
	case <-ctx.Done():
		fmt.Fprintln(a.ErrOut)
		return false
	}
}
