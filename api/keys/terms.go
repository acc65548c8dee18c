package keys

import (
	"encoding/json"
	"errors"
	"fmt"
	"time"
)

// MaxMembers is the most nodes that one gang can span.
const MaxMembers = 256

// Terms is a request as the webhook admitted it, with the policy of that
// moment filled in. It never changes, so a policy edit leaves live boxes alone.
type Terms struct {
	// Type is the GPUType's full name.
	Type string `json:"type"`
	// Count is GPUs or slices in all, or CPUs when CPUOnly is set.
	Count   int  `json:"count"`
	CPUOnly bool `json:"cpuOnly,omitempty"`
	// Members is the number of pods, each on its own node.
	Members int `json:"members"`
	// Duration is zero when Until is set.
	Duration Seconds   `json:"duration,omitempty"`
	At       time.Time `json:"at,omitzero"`
	Until    time.Time `json:"until,omitzero"`
	// Startup is the most time for attaching and pulling that is given back.
	Startup  Seconds   `json:"startup"`
	Grace    Seconds   `json:"grace"`
	Teardown Seconds   `json:"teardown"`
	Warnings []Seconds `json:"warnings,omitempty"`
	// Collect is the part of Teardown in which a job's box gathers and hands over its files.
	Collect Seconds `json:"collect,omitempty"`
	// HardLimit is the longest that the box may run, extensions included.
	HardLimit Seconds `json:"hardLimit"`
	// MaxAhead is the policy's for this owner. It is zero in format version 1.
	MaxAhead Seconds `json:"maxAhead,omitempty"`
	// Disk is the disk's name when it was asked for, and DiskID its permanent id.
	// Both are empty for a temporary home.
	Disk   string `json:"disk,omitempty"`
	DiskID string `json:"diskID,omitempty"`
	// Reader marks a box that only shows a disk's files, and cannot change them.
	Reader bool `json:"reader,omitempty"`
	// SharedFolder marks a job whose folder is on shared storage, where all its ranks have it.
	SharedFolder bool `json:"sharedFolder,omitempty"`
	// Repo is cloned into the home, at Ref.
	Repo string `json:"repo,omitempty"`
	Ref  string `json:"ref,omitempty"`
	// Quotas names those of the policy that the planner holds this to.
	Quotas []string `json:"quotas,omitempty"`
	// Scratch is the most bytes that each rank can keep on its node. It is zero in format version 1.
	Scratch int64 `json:"scratch,omitempty"`
	// UID is the user that shells run as.
	UID       int  `json:"uid,omitempty"`
	Jupyter   bool `json:"jupyter,omitempty"`
	Profiling bool `json:"profiling,omitempty"`
	// Spot lets it use nodes that the cloud can take back.
	Spot bool `json:"spot,omitempty"`
}

// StoresJob reports whether a job's folder outlasts its box.
func (t Terms) StoresJob() bool { return t.DiskID != "" || t.SharedFolder }

// JobDir returns the path of the folder of a job with these terms.
func (t Terms) JobDir(id string) string {
	if t.SharedFolder {
		return PersonalDir + "/" + JobDir(id)
	}
	return Home + "/" + JobDir(id)
}

// Seconds is a duration that reads as a whole number of seconds in JSON.
type Seconds int32

// SecondsOf rounds d up to whole seconds.
func SecondsOf(d time.Duration) Seconds { return Seconds((d + time.Second - 1) / time.Second) }

// D returns s as a time.Duration.
func (s Seconds) D() time.Duration { return time.Duration(s) * time.Second }

// GraceMargin is added to a pod's grace, so that the runner can finish its own and say why it stopped.
const GraceMargin Seconds = 2

// ParseTerms reads the TermsKey annotation.
func ParseTerms(value string) (Terms, error) {
	var t Terms
	if err := json.Unmarshal([]byte(value), &t); err != nil {
		return Terms{}, fmt.Errorf("annotation %s: %w", TermsKey, err)
	}
	if t.Count < 1 || t.Members < 1 || t.Members > MaxMembers || t.Count%t.Members != 0 ||
		(t.Duration <= 0 && t.Until.IsZero()) || min(t.Duration, t.Startup, t.Grace, t.Teardown, t.Collect, t.HardLimit) < 0 {
		return Terms{}, errors.New("annotation " + TermsKey + ": count, members or times are out of range")
	}
	return t, nil
}

// String returns the annotation's value.
func (t Terms) String() string {
	data, _ := json.Marshal(t) // Only a year above 9999 fails, and RFC 3339 input has none.
	return string(data)
}

// ParseTime reads a time annotation. A missing or malformed one is the zero time.
func ParseTime(value string) time.Time {
	t, _ := time.Parse(time.RFC3339, value)
	return t
}

// FormatTime writes a time annotation, to the millisecond.
func FormatTime(t time.Time) string {
	return t.UTC().Truncate(time.Millisecond).Format(time.RFC3339Nano)
}

// Extension is the scheduler's answer to Extend, as JSON.
type Extension struct {
	Granted bool `json:"granted"`
	// Longest is the latest end that is possible. It is set on a refusal.
	Longest time.Time `json:"longest,omitzero"`
	// Reason says what sets the limit.
	Reason string `json:"reason,omitempty"`
}

// String returns the annotation's value.
func (e Extension) String() string {
	data, _ := json.Marshal(e) // As in Terms.String.
	return string(data)
}
