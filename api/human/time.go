package human

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
)

var clockPattern = regexp.MustCompile(`^(?:(\d{4}-\d\d-\d\d)[t ]|([a-z]+) (?:at )?)?(\d{1,2})(?:[:.](\d\d)(?::(\d\d))?)? ?(am|pm)?$`)

// ParseTime reads a time as people type it: "18:00", "6pm", "tomorrow 9:30",
// "fri 9am", "2030-01-31 18:00", "in 2h" or RFC 3339. It is in now's zone, and a
// time of day or weekday means the first one after from.
func ParseTime(text string, now, from time.Time) (time.Time, error) {
	if t, err := time.Parse(time.RFC3339, strings.ToUpper(strings.TrimSpace(text))); err == nil {
		return t, nil
	}
	typed := strings.NewReplacer("noon", "12:00", "midnight", "0:00").Replace(strings.Join(strings.Fields(strings.ToLower(text)), " "))
	for _, prefix := range []string{"+", "in "} {
		if rest, relative := strings.CutPrefix(typed, prefix); relative {
			d, err := ParseDuration(rest, 0)
			return now.Add(d), err
		}
	}
	notATime := fmt.Errorf(`%q is not a time; write it like 18:00, 6pm, "tomorrow 9:00" or "2030-01-31 18:00"`, text)
	m := clockPattern.FindStringSubmatch(typed)
	if m == nil {
		return time.Time{}, notATime
	}
	date, day, half := m[1], m[2], m[6]
	hour, _ := strconv.Atoi(m[3])
	minute, _ := strconv.Atoi(m[4])
	second, _ := strconv.Atoi(m[5])
	switch {
	case hour > 23 || minute > 59 || second > 59 || half != "" && (hour == 0 || hour > 12):
		return time.Time{}, notATime
	case half == "" && m[4] == "" && hour <= 12:
		return time.Time{}, fmt.Errorf("%q could be morning or evening; write %dam, %[2]dpm or %[2]d:00", text, hour)
	case half == "am":
		hour %= 12
	case half == "pm":
		hour = hour%12 + 12
	}
	on := func(day time.Time, later int) time.Time {
		return time.Date(day.Year(), day.Month(), day.Day()+later, hour, minute, second, 0, now.Location())
	}
	var t time.Time
	switch {
	case date != "":
		parsed, err := time.Parse(time.DateOnly, date)
		if err != nil {
			return time.Time{}, notATime
		}
		t = on(parsed, 0)
	case day == "today":
		t = on(now, 0)
	case day == "tomorrow":
		t = on(now, 1)
	default:
		for later := 7; later >= 0; later-- {
			next := on(from.In(now.Location()), later)
			if next.After(from) && len(day) != 1 && strings.HasPrefix(strings.ToLower(next.Weekday().String()), day) {
				t = next
			}
		}
	}
	if t.IsZero() {
		return t, notATime
	}
	if t.Hour() != hour || t.Add(time.Hour).Hour() == hour || t.Add(-time.Hour).Hour() == hour {
		return time.Time{}, fmt.Errorf("the clocks change at %q, so it is not one moment; give an offset, as in %s", text, t.Format(time.RFC3339))
	}
	return t, nil
}

// Clock writes t in now's zone, with as much of the date as tells it from today.
func Clock(t, now time.Time) string {
	t = t.In(now.Location())
	switch away := t.Sub(now).Abs(); {
	case t.YearDay() == now.YearDay() && away < 48*time.Hour:
		return t.Format("15:04")
	case away < 6*24*time.Hour:
		return t.Format("Mon 15:04")
	}
	return t.Format("Jan 2 15:04")
}

// Relative writes how far t is from now: "in 1h24m", "5m ago" or "now".
func Relative(t, now time.Time) string {
	switch d := t.Sub(now).Round(time.Second); {
	case d > 0:
		return "in " + Rough(d)
	case d < 0:
		return Rough(-d) + " ago"
	}
	return "now"
}

// Moment writes t both ways: "18:00 (in 1h24m)".
func Moment(t, now time.Time) string { return Clock(t, now) + " (" + Relative(t, now) + ")" }
