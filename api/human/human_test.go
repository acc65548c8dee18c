package human

import (
	"slices"
	"strings"
	"testing"
	"time"
	_ "time/tzdata"
)

func TestParseDuration(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"4": 4 * time.Hour, " 4H ": 4 * time.Hour, "0.5": 30 * time.Minute, "90m": 90 * time.Minute, "1h 30 min": 90 * time.Minute,
		"2 days": 48 * time.Hour, "1.5h": 90 * time.Minute, "5s": 5 * time.Second,
	} {
		if got, err := ParseDuration(text, time.Hour); got != want || err != nil {
			t.Errorf("%q gave %v, %v", text, got, err)
		}
	}
	for text, want := range map[string]string{
		"90": "90h for hours or 90m for minutes", "1h30": "give each number a unit", "-4h": "not a duration", "": "not a duration",
		"0h": "out of range", "1,5h": "not a duration", "4ms": "not a duration", strings.Repeat("9", 400) + "h": "out of range",
	} {
		if _, err := ParseDuration(text, 0); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v, want %q", text, err, want)
		}
	}
}

func FuzzParseDuration(f *testing.F) {
	f.Add("3d 1h30m")
	f.Fuzz(func(t *testing.T, text string) {
		if d, err := ParseDuration(text, time.Hour); err == nil {
			if again, err := ParseDuration(Duration(d), 0); again != d {
				t.Errorf("%q is %v, written %q, which reads as %v, %v", text, d, Duration(d), again, err)
			}
		}
	})
}

func friday(t testing.TB) time.Time {
	t.Helper()
	zone, err := time.LoadLocation("America/New_York")
	if err != nil {
		t.Fatal(err)
	}
	return time.Date(2027, 3, 12, 15, 0, 0, 0, zone)
}

func TestParseTime(t *testing.T) {
	now := friday(t)
	for text, want := range map[string]string{
		"18:00": "03-12 18:00", "9:30": "03-13 09:30", "6PM": "03-12 18:00", "12am": "03-13 00:00", "18": "03-12 18:00", "noon": "03-13 12:00",
		"Tomorrow  9am": "03-13 09:00", "mon at 9:00": "03-15 09:00", "friday 14:00": "03-19 14:00", "in 2h": "03-12 17:00", "+90m": "03-12 16:30",
		"2027-04-01 08:15": "04-01 08:15", "2027-04-01T08:15": "04-01 08:15", "2027-03-12T22:00:00Z": "03-12 17:00",
		"9": "morning or evening", "25:00": "not a time", "13pm": "not a time", "someday 9am": "not a time", "2027-02-30 9:00": "not a time",
		"03/04/2027 9:00": "not a time", "sun 2:30": "clocks change", "2027-11-07 1:30": "clocks change",
	} {
		parsed, err := ParseTime(text, now, now)
		got := parsed.In(now.Location()).Format("01-02 15:04")
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, want) {
			t.Errorf("%q gave %q, want %q", text, got, want)
		}
	}
}

func FuzzParseTime(f *testing.F) {
	now := friday(f)
	f.Add("tomorrow 9:30pm")
	f.Fuzz(func(t *testing.T, text string) {
		if parsed, err := ParseTime(text, now, now); err == nil && !strings.Contains(text, "-") && parsed.Before(now.AddDate(0, 0, -1)) {
			t.Errorf("%q has no date, and gave %v", text, parsed)
		}
	})
}

func TestParseSize(t *testing.T) {
	for text, want := range map[string]int64{"20Gi": 20 << 30, "20 gib": 20 << 30, "20": 20 << 30, "20GB": 20e9, "1.5Ti": 3 << 39, "512Mi": 512 << 20, "0": 0, "20x": 0} {
		if got, err := ParseSize(text); got != want || (err != nil) != (want == 0) {
			t.Errorf("%q gave %d, %v", text, got, err)
		}
	}
}

func FuzzParseSize(f *testing.F) {
	f.Add("20Gi")
	f.Fuzz(func(t *testing.T, text string) {
		if size, err := ParseSize(text); err == nil && size < 1 {
			t.Errorf("%q gave %d", text, size)
		}
	})
}

func TestNear(t *testing.T) {
	names := []string{"a100", "b200", "h100", "h100-mig-1g.10gb", "t4"}
	for typed, want := range map[string][]string{"h10": {"h100", "h100-mig-1g.10gb"}, "nvidia-t4": {"t4"}, "v100": {"a100", "h100"}, "tpu": {}} {
		if got := Near(typed, names); !slices.Equal(got, want) {
			t.Errorf("%q is near %v, want %v", typed, got, want)
		}
	}
}

func TestPlainDisarmsEscapes(t *testing.T) {
	if got := Plain("a\x1b[2J\u009b\u202eb\n"); got != "a [2J  b " {
		t.Errorf("got %q", got)
	}
}
