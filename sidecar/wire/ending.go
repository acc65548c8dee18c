package wire

import (
	"encoding/json"
	"os"
	"time"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
)

// EndingFile appears when the box begins to end. A signal would not do, because a user's pkill can send one.
const EndingFile = keys.SharedDir + "/ending"

// JobDoneFile is made as a job's own process exits, unless that is killed.
const JobDoneFile = UserDir + "/job-done"

// Ending says why the box is ending.
type Ending struct {
	Cause keys.ExitCause
	Why   string
	// Deadline is when the runner exits, whatever is left.
	Deadline time.Time
}

// WriteEnding makes the EndingFile.
func WriteEnding(ending Ending) error {
	text, _ := json.Marshal(ending) // Only a year above 9999 fails.
	return WriteWhole(EndingFile, text)
}

// ReadEnding returns why the box is ending, if it is.
func ReadEnding() (ending Ending, isEnding bool) {
	text, err := os.ReadFile(EndingFile)
	if err != nil {
		return ending, false
	}
	_ = json.Unmarshal(text, &ending) // It is ending, whatever the cause.
	return ending, true
}

// WriteWhole makes a file that no reader sees half written.
func WriteWhole(path string, data []byte) error {
	if err := os.WriteFile(path+".partial", data, 0o644); err != nil {
		return err
	}
	return os.Rename(path+".partial", path)
}
