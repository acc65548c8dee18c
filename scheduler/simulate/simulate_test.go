package simulate

import (
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/kubectl-gpu/kubectl-gpu/scheduler/planner"
)

var options = planner.Options{Slack: planner.Hour, SlackPercent: 25}

const clean = "submit_s,user,gpus,requested_s,actual_s\n0,,8,3600,600\n10,ann,16,7200,7200\n"

func TestReadTraceAsPeopleSaveIt(t *testing.T) {
	want := []Job{{0, 8, 3600, 600}, {10, 16, 7200, 7200}}
	for name, text := range map[string]string{
		"clean":           clean,
		"CRLF and a BOM":  "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"),
		"semicolons":      strings.ReplaceAll(clean, ",", ";"),
		"tabs":            strings.ReplaceAll(clean, ",", "\t"),
		"title and blank": "Last month, all teams\n\n" + clean + ",,,,\n\n",
		"spaces and case": "Actual S , GPUs , Submit_S , Requested_S\n 600 , 8 , 0 , 3600\n7200.0,16,1e1,7200",
		"UTF-16":          "\xff\xfe" + strings.Join(strings.Split(clean, ""), "\x00") + "\x00",
	} {
		got, err := ReadTrace(strings.NewReader(text))
		if diff := cmp.Diff(want, got); err != nil || diff != "" {
			t.Errorf("%s: %v\n%s", name, err, diff)
		}
	}
}

func TestReadTraceNamesTheFault(t *testing.T) {
	for text, want := range map[string]string{
		"":                                  "no header",
		"submit_s,gpus,requested_s\n1,1,1":  "no header with actual_s",
		clean[:strings.Index(clean, "\n")]:  "no rows",
		clean + "5,,two,1,1":                `line 4: gpus is "two"`,
		clean + "5,,1,-1,1":                 `line 4: requested_s is "-1"`,
		clean + "5,,1.5,1,1":                "whole number",
		clean + "5,,1,\"3,600\",1":          "fraction or thousands",
		clean + "5,,1,3,600,1":              "6 fields",
		clean + "5,,1,1":                    "actual_s is empty",
		"gpus,submit_s,gpus\n" + clean[40:]: "appears twice",
	} {
		if _, err := ReadTrace(strings.NewReader(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v, want %q", text, err, want)
		}
	}
}

func FuzzReadTrace(f *testing.F) {
	f.Add(clean)
	f.Fuzz(func(t *testing.T, text string) {
		jobs, _ := ReadTrace(strings.NewReader(text))
		for _, job := range jobs {
			if job.Submit < 0 || job.GPUs < 1 || job.Requested < 1 || job.Actual < 0 {
				t.Errorf("read the impossible job %+v", job)
			}
		}
	})
}

func TestGreedyStarvesWhatThePlannerPromises(t *testing.T) {
	jobs := []Job{{0, 1, 3600, 3600}, {1, 8, 3600, 3600}}
	for at := int64(1800); at < 48*3600; at += 1800 {
		jobs = append(jobs, Job{at, 1, 3600, 3600})
	}
	report, err := Run(jobs, Cluster{1, 8}, options)
	if err != nil {
		t.Fatal(err)
	}
	if ours, greedy := report.Planner.Waits[1].LongestSeconds, report.Greedy.Waits[1].LongestSeconds; ours > 3*3600 || greedy < 48*3600 {
		t.Errorf("the whole node waited %d s under the planner and %d s under greedy", ours, greedy)
	}
}

func TestRunRefusesWhatCannotFit(t *testing.T) {
	for gpus, want := range map[int]string{12: "not a whole number of nodes", 24: "at least 3 nodes"} {
		if _, err := Run([]Job{{0, gpus, 1, 1}}, Cluster{2, 8}, options); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%d GPUs gave %v", gpus, err)
		}
	}
}

func TestScheduleIsValidAndBlindToActualTimes(t *testing.T) {
	job := rapid.Custom(func(t *rapid.T) Job {
		return Job{
			rapid.Int64Range(0, 20000).Draw(t, "submit"), rapid.SampledFrom([]int{1, 2, 4, 8, 16}).Draw(t, "gpus"),
			rapid.Int64Range(1, 9000).Draw(t, "requested"), rapid.Int64Range(0, 9000).Draw(t, "actual"),
		}
	})
	rapid.Check(t, func(t *rapid.T) {
		jobs := rapid.SliceOfN(job, 1, 60).Draw(t, "jobs")
		report, err := Run(jobs, Cluster{3, 8}, options)
		if err != nil {
			t.Fatal(err)
		}
		starts := report.Schedule
		for row, start := range starts {
			if start.At < jobs[row].Submit || start.At > start.Promised || len(start.Nodes) != max(jobs[row].GPUs/8, 1) {
				t.Fatalf("row %d, %+v, started as %+v", row, jobs[row], start)
			}
			used := 0
			for other, s := range starts {
				if s.At <= start.At && start.At < s.At+jobs[other].ran() && slices.Contains(s.Nodes, start.Nodes[0]) {
					used += min(jobs[other].GPUs, 8)
				}
			}
			if used > 8 {
				t.Fatalf("node %d has %d GPUs in use at %d", start.Nodes[0], used, start.At)
			}
		}
		// Nothing that starts before a job ends may depend on when it will.
		end := starts[0].At + jobs[0].ran()
		jobs[0].Actual = jobs[0].Requested
		changed, _ := Run(jobs, Cluster{3, 8}, options)
		for row, start := range starts {
			if start.At < end && !cmp.Equal(start, changed.Schedule[row]) {
				t.Fatalf("row %d moved from %+v to %+v", row, start, changed.Schedule[row])
			}
		}
	})
}
