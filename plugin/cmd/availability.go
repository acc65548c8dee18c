package cmd

import (
	"context"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/kubectl-gpu/kubectl-gpu/api/hardware"
	"github.com/kubectl-gpu/kubectl-gpu/api/human"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
	"github.com/kubectl-gpu/kubectl-gpu/plugin/client"
)

type availabilityOptions struct {
	typed     string
	duration  time.Duration
	watch     bool
	output    format
	timelines func(gpuType string) ([]v1alpha1.Timeline, error)
}

func (a *app) availability() *cobra.Command {
	var o availabilityOptions
	cmd := &cobra.Command{
		Use: "availability [TYPE]", Aliases: []string{"avail"}, Args: cobra.MaximumNArgs(1),
		Short: "Show what is free, and when each size would start",
		Long:  "Show what is free, and when each size would start, counting the queue.\nWith a type, also draw the next 24 hours of each of its nodes.",
		Example: `  kubectl gpu availability
  kubectl gpu availability h100 --hours 2`,
		RunE: a.withClient(func(ctx context.Context, c *client.Client, args []string) error {
			o.typed = optional(args)
			if o.watch {
				o.timelines = func(name string) ([]v1alpha1.Timeline, error) { return c.Timelines(ctx, name) }
				redraw := a.redraw(o.output)
				return c.WatchFleet(ctx, func(fleet *client.Fleet) error {
					return redraw(func(w io.Writer) error { return a.writeAvailability(w, fleet, &o) })
				})
			}
			// A type is nearly always typed in full, so its plan need not wait for the list of types.
			guess := strings.ToLower(strings.TrimSpace(o.typed))
			if guess != "" && o.output == "" {
				early := client.Begin(func() ([]v1alpha1.Timeline, error) { return c.Timelines(ctx, guess) })
				o.timelines = func(name string) ([]v1alpha1.Timeline, error) {
					if name == guess {
						return early()
					}
					return c.Timelines(ctx, name)
				}
			}
			fleet, err := c.Fleet(ctx)
			if err != nil {
				return err
			}
			return a.writeAvailability(a.Out, fleet, &o)
		}),
	}
	addDurationFlags(cmd, &o.duration, "the length of request to answer for")
	cmd.Flags().BoolVarP(&o.watch, "watch", "w", false, "keep showing changes")
	o.output.addFlag(cmd)
	return cmd
}

func (a *app) writeAvailability(w io.Writer, fleet *client.Fleet, o *availabilityOptions) error {
	all, err := fleet.Availability(o.typed, o.duration)
	if err != nil {
		return err
	}
	return o.output.print(w, items[client.Availability]{all}, func() error {
		if len(all) == 0 {
			a.notef("This cluster has nothing to reserve. An admin can run `kubectl get gputypes` to see what was discovered.")
			return nil
		}
		t := newTable("TYPE", "ARCH", "MEMORY", "FREE", "LARGEST", "QUEUE", "START FOR "+human.Duration(time.Duration(all[0].Seconds)*time.Second))
		for _, item := range all {
			memory := "-"
			if item.GPUMemory > 0 {
				memory = human.Size((item.GPUMemory + 1<<29) >> 30 << 30)
			}
			waits := waitsOf(fleet, item)
			t.add(item.Type, dash(item.Architecture), memory, fmt.Sprintf("%d/%d", item.Free, item.Total), strconv.Itoa(item.Largest), strconv.Itoa(item.Queued), waits[0])
			t.paint(3, map[bool]colour{true: green, false: yellow}[item.Largest > 0])
			for _, wait := range waits[1:] {
				t.add("", "", "", "", "", "", wait)
			}
			for _, note := range notesOn(item) {
				t.note(note)
			}
		}
		for _, note := range outageNotes(all, fleet.Now) {
			t.note(note)
		}
		if fleet.Stale {
			t.note("The scheduler is not running, so these figures may be stale and nothing can start.")
		}
		if err := t.write(w, a.coloured()); err != nil || o.timelines == nil || o.typed == "" {
			return err
		}
		timelines, err := o.timelines(all[0].Type)
		if err != nil {
			return err
		}
		return writeTimelines(w, timelines, fleet.Now, a.coloured())
	})
}

func dash(text string) string {
	if text == "" {
		return "-"
	}
	return text
}

// waitsOf joins neighbouring sizes that would start together: "1-4: now", "8: in 1h24m".
func waitsOf(fleet *client.Fleet, item client.Availability) []string {
	var waits []string
	sizes := item.Sizes
	for i := 0; i < len(sizes); {
		first, wait := sizes[i], waitOf(fleet, item.OnDemand, sizes[i])
		for i++; i < len(sizes) && waitOf(fleet, item.OnDemand, sizes[i]) == wait; {
			i++
		}
		span := strconv.Itoa(first.GPUs)
		if last := sizes[i-1]; last.GPUs != first.GPUs {
			span += "-" + strconv.Itoa(last.GPUs)
		}
		waits = append(waits, span+": "+wait)
	}
	if waits == nil {
		return []string{"-"}
	}
	return waits
}

func waitOf(fleet *client.Fleet, onDemand string, size client.Size) string {
	switch {
	case size.ExpectedStart == nil && onDemand != "":
		return "on demand"
	case size.ExpectedStart == nil:
		return "not foreseen"
	}
	return human.Relative(size.ExpectedStart.Time, fleet.Now)
}

func notesOn(item client.Availability) []string {
	var notes []string
	if item.Unavailable > 0 {
		notes = append(notes, fmt.Sprintf("%s: %d unavailable (unhealthy, or on nodes that are not ready, cordoned or out).", item.Type, item.Unavailable))
	}
	if item.Spot > 0 {
		notes = append(notes, fmt.Sprintf("%s: %d are on spot nodes, which only --spot uses.", item.Type, item.Spot))
	}
	for i, size := range item.Sizes {
		if size.NowForSeconds > 0 && (i+1 == len(item.Sizes) || item.Sizes[i+1].NowForSeconds != size.NowForSeconds) {
			notes = append(notes, fmt.Sprintf("%s: up to %d could start now with --duration %s.", item.Type, size.GPUs, human.Duration(time.Duration(size.NowForSeconds)*time.Second)))
		}
	}
	return notes
}

// outageNotes tells of each outage once, under the first type that has it.
func outageNotes(all []client.Availability, now time.Time) (notes []string) {
	told := map[string]bool{}
	for _, item := range all {
		for _, outage := range item.Outages {
			text := human.Count(outage.Nodes, "node") + " out"
			if outage.Start != nil && outage.Start.After(now) {
				text += " from " + human.Clock(outage.Start.Time, now)
			}
			if outage.End != nil {
				text += " until " + human.Clock(outage.End.Time, now)
			}
			text += " (" + outage.Reason + ")."
			if key := hardware.Family(item.Type) + text; !told[key] {
				notes, told[key] = append(notes, item.Type+": "+text), true
			}
		}
	}
	return notes
}
