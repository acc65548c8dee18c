package cmd

import (
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
)

// A day at two cells to the hour leaves room for a name in 80 columns.
const (
	timelineCell  = 30 * time.Minute
	timelineCells = 48
	timelineName  = 28
)

func writeTimelines(w io.Writer, timelines []v1alpha1.Timeline, now time.Time, coloured bool) error {
	if len(timelines) == 0 {
		return nil
	}
	var axis strings.Builder
	for cell := 0; cell < timelineCells; cell += 8 {
		fmt.Fprintf(&axis, "%-8s", now.Add(time.Duration(cell)*timelineCell).Format("15:04"))
	}
	t := newTable("NODE", axis.String())
	for _, timeline := range timelines {
		name := timeline.Node
		if len(name) > timelineName {
			name = name[:timelineName-1] + "~"
		}
		t.add(name, "")
		t.rows[len(t.rows)-1][1] = drawTimeline(timeline, now, coloured)
	}
	t.note("Each mark is 30 minutes: a digit is how many are free, + is ten or more,")
	t.note("# is full, = is full with a booking that has yet to start, and x is out.")
	if len(timelines) == v1alpha1.MaxTimelines {
		t.note(fmt.Sprintf("Only the first %d nodes are drawn.", v1alpha1.MaxTimelines))
	}
	fmt.Fprintln(w)
	return t.write(w, false)
}

// drawTimeline gives each cell the fewest that are free at any time in it.
func drawTimeline(timeline v1alpha1.Timeline, now time.Time, coloured bool) string {
	if timeline.Total == 0 {
		return "unavailable"
	}
	var line strings.Builder
	for cell := range timelineCells {
		from := now.Add(time.Duration(cell) * timelineCell).UnixMilli()
		var fullest v1alpha1.Step
		for i, step := range timeline.Steps {
			begins := i == 0 || timeline.Steps[i-1].Until < from+timelineCell.Milliseconds()
			if begins && step.Until > from && !fullest.Closed && (step.Closed || step.Running+step.Booked > fullest.Running+fullest.Booked) {
				fullest = step
			}
		}
		mark, c := "+", green
		switch free := timeline.Total - fullest.Running - fullest.Booked; {
		case fullest.Closed:
			mark, c = "x", red
		case free <= 0 && fullest.Booked > 0:
			mark, c = "=", yellow
		case free <= 0:
			mark, c = "#", red
		case free < 10:
			mark = fmt.Sprint(free)
		}
		line.WriteString(c.paint(mark, coloured))
	}
	return line.String()
}
