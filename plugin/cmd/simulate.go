package cmd

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/kubectl-gpu/kubectl-gpu/api/human"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
	"github.com/kubectl-gpu/kubectl-gpu/scheduler/planner"
	"github.com/kubectl-gpu/kubectl-gpu/scheduler/simulate"
)

func (a *app) simulate() *cobra.Command {
	cluster := simulate.Cluster{GPUsPerNode: 8}
	var schedule string
	var output format
	cmd := &cobra.Command{
		Use:   "simulate TRACE.csv --nodes N",
		Short: "Replay a trace of requests, to see what more nodes would buy",
		Long: `Replay a trace through the scheduler's own planner and through greedy best-fit,
and compare the waits. It needs no cluster, and applies no limits or grace.

The trace is CSV with the columns submit_s, gpus, requested_s and actual_s, in
seconds. Give - to read it from standard input.`,
		Example: `  kubectl gpu simulate trace.csv --nodes 12
  kubectl gpu simulate trace.csv --nodes 16 --schedule starts.csv`,
		Args: cobra.MatchAll(cobra.ExactArgs(1), func(*cobra.Command, []string) error {
			if cluster.Nodes == 0 || cluster.Nodes > simulate.MaxNodes || cluster.GPUsPerNode > 1024 {
				return fmt.Errorf("give --nodes, from 1 to %d, of at most 1024 GPUs each", simulate.MaxNodes)
			}
			return nil
		}),
		RunE: func(_ *cobra.Command, args []string) error {
			jobs, err := a.readTrace(args[0], schedule)
			if err != nil {
				return err
			}
			policy := v1alpha1.GPUPolicySpec{}.WithDefaults()
			report, err := simulate.Run(jobs, cluster, planner.Options{Slack: planner.Time(policy.PromiseSlack.D().Milliseconds()), SlackPercent: *policy.PromiseSlackPercent})
			if err == nil && schedule != "" {
				err = os.WriteFile(schedule, scheduleCSV(report.Schedule), 0o666)
			}
			if err != nil {
				return err
			}
			return output.print(a.Out, report, func() error { return writeReport(a.Out, report) })
		},
	}
	addFlag(cmd, &cluster.Nodes, "nodes", "", "N", "how many nodes to simulate", parseCount)
	addFlag(cmd, &cluster.GPUsPerNode, "gpus-per-node", "", "N", "how many GPUs each has (default 8)", parseCount)
	cmd.Flags().StringVar(&schedule, "schedule", "", "write each row's start, promise and nodes to `OUT.csv`")
	output.addFlag(cmd)
	return cmd
}

func (a *app) readTrace(path, schedule string) ([]simulate.Job, error) {
	input := a.In
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		own, _ := file.Stat()
		if other, _ := os.Stat(schedule); os.SameFile(own, other) {
			return nil, errors.New("--schedule names the trace itself, which it would overwrite")
		}
		input = file
	}
	jobs, err := simulate.ReadTrace(input)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return jobs, nil
}

func scheduleCSV(starts []simulate.Start) []byte {
	csv := bytes.NewBufferString("row,start_s,promised_s,nodes\n")
	for row, start := range starts {
		nodes := make([]string, len(start.Nodes))
		for i, node := range start.Nodes {
			nodes[i] = strconv.Itoa(node)
		}
		fmt.Fprintf(csv, "%d,%d,%d,%s\n", row, start.At, start.Promised, strings.Join(nodes, ";"))
	}
	return csv.Bytes()
}

func writeReport(w io.Writer, report *simulate.Report) error {
	wait := func(seconds float64) string { return human.Rough(time.Duration(seconds * float64(time.Second))) }
	t := newTable("GPUS", "JOBS", "MEAN WAIT", "P95", "LONGEST", "GREEDY: MEAN", "P95", "LONGEST")
	for i, ours := range report.Planner.Waits {
		cells := []string{ours.Size, strconv.Itoa(ours.Jobs)}
		for _, waits := range []simulate.Waits{ours, report.Greedy.Waits[i]} {
			cells = append(cells, wait(waits.MeanSeconds), wait(float64(waits.P95Seconds)), wait(float64(waits.LongestSeconds)))
		}
		t.add(cells...)
	}
	if err := t.write(w, false); err != nil {
		return err
	}
	_, err := fmt.Fprintf(w, "\nUtilisation of %s: %.1f%% (greedy: %.1f%%). Promises missed: %d.\n",
		human.Count(report.Nodes, "node"), 100*report.Planner.Utilisation, 100*report.Greedy.Utilisation, report.Planner.PromisesMissed)
	return err
}
