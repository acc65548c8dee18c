// Package human reads and writes values in the forms that people type and read.
package human

import (
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/agnivade/levenshtein"
)

const longestDuration = 10 * 365 * 24 * time.Hour

var (
	durationPart = regexp.MustCompile(`^(\d+(?:\.\d*)?|\.\d+)\s*([a-z]*)\s*`)
	units        = map[string]time.Duration{
		"d": 24 * time.Hour, "day": 24 * time.Hour, "days": 24 * time.Hour,
		"h": time.Hour, "hr": time.Hour, "hrs": time.Hour, "hour": time.Hour, "hours": time.Hour,
		"m": time.Minute, "min": time.Minute, "mins": time.Minute, "minute": time.Minute, "minutes": time.Minute,
		"s": time.Second, "sec": time.Second, "secs": time.Second, "second": time.Second, "seconds": time.Second,
	}
)

// ParseDuration reads "90m", "1h 30m" or "2 days". A bare number counts in
// bareUnit, and is refused as ambiguous when that is zero.
func ParseDuration(text string, bareUnit time.Duration) (time.Duration, error) {
	whole := strings.ToLower(strings.TrimSpace(text))
	var total float64
	for rest := whole; ; {
		part := durationPart.FindStringSubmatch(rest)
		if part == nil {
			return 0, fmt.Errorf("%q is not a duration; write it like 90m, 4h or 2d", text)
		}
		unit, known := units[part[2]]
		if part[2] == "" && part[0] == whole {
			if bareUnit == 0 {
				return 0, fmt.Errorf("%q has no unit; write %sh for hours or %[2]sm for minutes", text, part[1])
			}
			unit, known = bareUnit, true
		}
		if !known {
			return 0, fmt.Errorf("%q is not a duration; give each number a unit (d, h, m or s), as in 1h30m", text)
		}
		number, _ := strconv.ParseFloat(part[1], 64) // An overflow is +Inf, refused below.
		total += number * unit.Seconds()
		if rest = rest[len(part[0]):]; rest == "" {
			break
		}
	}
	if total = math.Round(total); total < 1 || total > longestDuration.Seconds() {
		return 0, fmt.Errorf("%q is out of range; a duration runs from 1 second to 10 years", text)
	}
	return time.Duration(total) * time.Second, nil
}

// Duration writes d to the second, in a form that ParseDuration reads: "1h30m".
func Duration(d time.Duration) string {
	d = max(d.Round(time.Second), 0)
	var b strings.Builder
	for _, unit := range []string{"d", "h", "m", "s"} {
		// Up to two days, people count in hours.
		if size := units[unit]; d >= size && (unit != "d" || d > 2*size) {
			fmt.Fprintf(&b, "%d%s", d/size, unit)
			d %= size
		}
	}
	if b.Len() == 0 {
		return "0s"
	}
	return b.String()
}

// Rough writes d with no more precision than a person wants at that size.
func Rough(d time.Duration) string {
	switch {
	case d > 48*time.Hour:
		d = d.Round(time.Hour)
	case d >= 2*time.Minute:
		d = d.Round(time.Minute)
	}
	return Duration(d)
}

// Near returns the names that are a likely meaning of a mistyped one, best first.
func Near(typed string, names []string) []string {
	distance := func(name string) int { return levenshtein.ComputeDistance(typed, name) }
	near := slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		return distance(name) > 1+len(name)/6 && !strings.Contains(typed, name) && (typed == "" || !strings.Contains(name, typed))
	})
	slices.SortStableFunc(near, func(a, b string) int { return distance(a) - distance(b) })
	return near[:min(len(near), 4)]
}

// Plain replaces control characters, so that another person's text cannot
// drive the reader's terminal.
func Plain(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r) {
			return ' '
		}
		return r
	}, text)
}

// Count writes a number with its noun: "1 GPU", "2 GPUs".
func Count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return strconv.Itoa(n) + " " + noun
}
