package keys

import (
	"encoding/json"
	"time"
)

// Idleness is the IdleKey annotation, as JSON.
type Idleness struct {
	// Since is set while the box is idle.
	Since time.Time `json:"since,omitzero"`
	// Earlier adds up the idle spells that are over.
	Earlier Seconds `json:"earlier,omitempty"`
	// EndsAt is when the box is ended, unless it is used or nobody waits any longer.
	EndsAt time.Time `json:"endsAt,omitzero"`
}

// ParseIdleness reads the annotation. A missing or malformed one means never idle.
func ParseIdleness(value string) (i Idleness) {
	if value != "" {
		_ = json.Unmarshal([]byte(value), &i)
	}
	return i
}

// String returns the annotation's value.
func (i Idleness) String() string {
	data, _ := json.Marshal(i) // As in Terms.String.
	return string(data)
}

// Notices returns the warnings that stand on a box's pod.
func Notices(annotations map[string]string) []string {
	notices := Lines(annotations[NodeNotice])
	if end := ParseIdleness(annotations[IdleKey]).EndsAt; !end.IsZero() {
		notices = append(notices, "It is idle and others wait for its GPUs, so it ends at "+NoticeTime(end)+" unless you use it.")
	}
	return notices
}

// NoticeTime writes a time for readers in any time zone.
func NoticeTime(t time.Time) string { return t.UTC().Format("Jan 2 15:04 MST") }
