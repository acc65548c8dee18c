// Package usage adds up reservations: GPU-hours, waits and promises.
package usage

import (
	"cmp"
	"encoding/csv"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/kubectl-gpu/kubectl-gpu/api/hardware"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
	"github.com/kubectl-gpu/kubectl-gpu/plugin/client"
)

// Report covers one period. A slice counts as its share of a GPU.
type Report struct {
	From         time.Time `json:"from"`
	To           time.Time `json:"to"`
	Reservations int       `json:"reservations"`
	GPUHours     float64   `json:"gpuHours"`
	// IdleGPUHours is the part of GPUHours in which boxes were seen to be idle.
	IdleGPUHours float64 `json:"idleGPUHours"`
	ByUser       []Share `json:"byUser"`
	ByType       []Share `json:"byType"`
	// ByDay is in the reader's time zone, oldest first.
	ByDay []Share `json:"byDay"`
	// The waits and promises are of the reservations that started in the period.
	MeanWaitSeconds    float64 `json:"meanWaitSeconds"`
	P95WaitSeconds     float64 `json:"p95WaitSeconds"`
	LongestWaitSeconds float64 `json:"longestWaitSeconds"`
	PromisesKept       int     `json:"promisesKept"`
	PromisesMissed     int     `json:"promisesMissed"`
}

// Share is one user's, type's or day's use.
type Share struct {
	Name     string  `json:"name"`
	GPUHours float64 `json:"gpuHours"`
	// IdleGPUHours is given for users and types.
	IdleGPUHours float64 `json:"idleGPUHours,omitempty"`
}

// ran returns when a reservation held its GPUs, up to now.
func ran(box *client.Box, now time.Time) (from, to time.Time) {
	if box.EndedAt != nil {
		now = box.EndedAt.Time
	}
	return box.StartedAt.Time, now
}

// Summarise reports on the period from from until now.
func Summarise(boxes []*client.Box, from, now time.Time) *Report {
	r := &Report{From: from.Truncate(time.Second), To: now.Truncate(time.Second)}
	users, types, days := map[string]float64{}, map[string]float64{}, map[string]float64{}
	idleUsers, idleTypes := map[string]float64{}, map[string]float64{}
	var waits []float64
	for _, box := range boxes {
		if box.StartedAt == nil || box.Type == v1alpha1.ReaderType {
			continue
		}
		start, end := ran(box, now)
		if end.Before(from) {
			continue
		}
		r.Reservations++
		if start.Before(from) {
			start = from
		} else if waits = append(waits, box.Wait().Seconds()); box.PromiseMissed() {
			r.PromisesMissed++
		} else {
			r.PromisesKept++
		}
		gpus := float64(box.GPUs*hardware.Sevenths(box.Type)) / 7
		idle := gpus * min(box.Idle(end), max(end.Sub(start), 0)).Hours()
		r.IdleGPUHours, idleUsers[box.Owner], idleTypes[box.Type] = r.IdleGPUHours+idle, idleUsers[box.Owner]+idle, idleTypes[box.Type]+idle
		for start = start.In(now.Location()); start.Before(end) && gpus > 0; {
			next := time.Date(start.Year(), start.Month(), start.Day()+1, 0, 0, 0, 0, now.Location())
			if !next.After(start) { // This midnight was skipped by a change of the clocks.
				next = next.Add(time.Hour)
			}
			hours := gpus * min(next.Sub(start), end.Sub(start)).Hours()
			r.GPUHours += hours
			users[box.Owner] += hours
			types[box.Type] += hours
			days[start.Format(time.DateOnly)] += hours
			start = next
		}
	}
	largestFirst := func(a, b Share) int { return cmp.Compare(b.GPUHours, a.GPUHours) }
	r.ByUser, r.ByType, r.ByDay = shares(users, idleUsers), shares(types, idleTypes), shares(days, nil)
	slices.SortStableFunc(r.ByUser, largestFirst)
	slices.SortStableFunc(r.ByType, largestFirst)
	if slices.Sort(waits); len(waits) > 0 {
		for _, wait := range waits {
			r.MeanWaitSeconds += wait / float64(len(waits))
		}
		r.P95WaitSeconds, r.LongestWaitSeconds = waits[(len(waits)*95+99)/100-1], waits[len(waits)-1]
	}
	return r
}

func shares(hours, idle map[string]float64) []Share {
	all := []Share{}
	for _, name := range slices.Sorted(maps.Keys(hours)) {
		all = append(all, Share{name, hours[name], idle[name]})
	}
	return all
}

// WriteTrace writes the GPU reservations that were made from from on, and have
// run, in the form that `simulate` reads. They must be oldest first.
func WriteTrace(w io.Writer, boxes []*client.Box, from, now time.Time) error {
	out := csv.NewWriter(w)
	rows := [][]string{{"submit_s", "user", "gpus", "requested_s", "actual_s", "type"}}
	var first time.Time
	for _, box := range boxes {
		if box.StartedAt == nil || box.GPUs == 0 || box.CreatedAt.Time.Before(from) {
			continue
		}
		first = cmp.Or(first, box.CreatedAt.Time)
		start, end := ran(box, now)
		seconds := func(d time.Duration) string {
			return strconv.FormatInt(int64(max(d, 0).Round(time.Second).Seconds()), 10)
		}
		requested := max(time.Duration(box.Options.Seconds)*time.Second, end.Sub(start), time.Second)
		rows = append(rows, []string{seconds(box.CreatedAt.Sub(first)), asText(box.Owner), strconv.Itoa(box.GPUs), seconds(requested), seconds(end.Sub(start)), box.Type})
	}
	return out.WriteAll(rows)
}

// asText keeps a spreadsheet from running a name as a formula.
func asText(cell string) string {
	if strings.IndexAny(cell, "=+-@\t\r") == 0 {
		return "'" + cell
	}
	return cell
}
