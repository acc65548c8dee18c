package planner

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

var usual = Allowance{Name: "ann", Most: 55 * Hour, Break: Hour}

func (f *fixture) own(id string, gpus int, length, at Time) Request {
	r := f.request(id, gpus, length)
	r.Allowance, r.At = usual, at
	return r
}

func TestRequestsPastTheAllowanceWaitWithNoPromise(t *testing.T) {
	f := newFixture(t, eightGPUNodes(2)...)
	f.submit(t0, f.own("first", 16, 24*Hour, 0))
	f.submit(t0, f.own("second", 16, 24*Hour, 0))
	if third := f.submit(t0, f.own("third", 16, 24*Hour, 0)); !third.Held || third.Promise != 0 || third.Start != Never {
		t.Fatalf("got %+v", third)
	}
	// Once 17 hours have passed it fits, though nothing has ended.
	for now := t0; now <= t0+17*Hour+reviewEvery; now = f.Next() {
		f.Improve(now)
	}
	if third, _ := f.Lookup("third"); third.Held || third.Start != t0+48*Hour || third.Promise == 0 {
		t.Errorf("got %+v", third)
	}
}

func TestBookingsAndExtensionsPastTheAllowanceAreRefused(t *testing.T) {
	f := newFixture(t, eightGPUNodes(2)...)
	const nextWeek = t0 + 168*Hour
	f.submit(t0, f.own("monday", 1, 24*Hour, nextWeek))
	f.submit(t0, f.own("beside it", 8, 24*Hour, nextWeek))
	f.submit(t0, f.own("wednesday", 1, 24*Hour, nextWeek+48*Hour))
	if f.Submit(t0, f.own("friday", 1, 24*Hour, nextWeek+96*Hour), 0) {
		t.Error("a third day was booked")
	}
	// What is booked for later does not keep its owner from an empty cluster.
	if now := f.submit(t0, f.own("now", 16, 48*Hour, 0)); now.Start != t0 {
		t.Errorf("got %+v", now)
	}

	f = newFixture(t, eightGPUNodes(2)...)
	f.submit(t0, f.own("running", 1, 24*Hour, 0))
	f.submit(t0, f.own("later", 1, 24*Hour, t0+40*Hour))
	if got := f.LongestEnd(t0, "running", t0+48*Hour, 1<<40); got != t0+39*Hour || f.Extend(t0, "running", got+Second) || !f.Extend(t0, "running", got) {
		t.Errorf("it can run until minute %d, and must leave an hour's break", (got-t0)/Minute)
	}
}

// One user does anything at all, and now and then another asks for an hour of any size.
func TestNoOneUserKeepsAnotherWaitingForThreeDays(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		f := newFixture(t, eightGPUNodes(3)...)
		now, count := t0, 0
		// ends holds the hog's requests, with an end for those that run.
		ends, oneNode := map[string]Time{}, NewPool("gpu")
		f.SetMember(oneNode, "n0", true)
		hours := func(label string, most int) Time { return Time(rapid.IntRange(1, 4*most).Draw(rt, label)) * Hour / 4 }
		settle := func() {
			for more := true; more; {
				more = f.Improve(now)
			}
			for _, started := range f.Advance(now) {
				ends[started.ID] = started.End
			}
		}
		pick := func() string {
			if len(ends) == 0 {
				rt.Skip("there is nothing to pick")
			}
			return rapid.SampledFrom(slices.Sorted(maps.Keys(ends))).Draw(rt, "id")
		}
		ask := func(*rapid.T) {
			count++
			r := f.own(fmt.Sprintf("r%03d", count), rapid.SampledFrom([]int{1, 8, 16, 24}).Draw(rt, "gpus"), 24*Hour+Hour/4-hours("less", 24), 0)
			switch rapid.IntRange(0, 3).Draw(rt, "kind") {
			case 0:
				r.At = now + hours("at", 120)
			case 1:
				r.Pool, r.Nodes = oneNode, 1
			case 2:
				r.Limits = []Limit{{"disk", 1, 1}}
			}
			if f.Submit(now, r, 0) {
				ends[r.ID] = Never
			}
		}
		rt.Repeat(map[string]func(*rapid.T){
			"ask": ask, "ask again": ask, "and again": ask,
			"cancel": func(*rapid.T) {
				id := pick()
				f.Release(id)
				delete(ends, id)
			},
			"extend": func(*rapid.T) {
				id := pick()
				if end := f.LongestEnd(now, id, now+48*Hour, 1<<40); end > ends[id] && f.Extend(now, id, end) {
					ends[id] = end
				}
			},
			"wait": func(*rapid.T) {
				for until := now + hours("wait", 12); now < until; settle() {
					now = min(until, f.Next())
					for id, end := range ends {
						if end <= now {
							f.Release(id)
							delete(ends, id)
						}
					}
				}
			},
			"": func(*rapid.T) {
				settle()
				f.Submit(now, f.request("other", 24, Hour), 0)
				if got, _ := f.Lookup("other"); got.Promise == 0 || got.Promise > now+72*Hour {
					rt.Fatalf("the other user is promised %+v, at %d", got, now)
				}
				f.Release("other")
				settle()
			},
		})
	})
}
