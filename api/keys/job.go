package keys

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
)

// Job is what `submit` asks of `kubectl-gpu-box job`, as JSON.
type Job struct {
	// Words are as for `connect`: one is a shell command line.
	Words []string `json:"words"`
	// Packed is set when the job's files are in JobInputDir, and Upload when the
	// plugin will bring them.
	Packed bool `json:"packed,omitempty"`
	Upload bool `json:"upload,omitempty"`
	// Attached is set when the plugin means to stay until the job ends.
	Attached bool `json:"attached,omitempty"`
	// ResultsWanted keeps a box that has nowhere to store them until they are fetched, or its time is up.
	ResultsWanted bool `json:"resultsWanted,omitempty"`
}

// JobCommand is the command of a pod that `submit` makes. A Job follows it.
var JobCommand = []string{BoxBinary, "job"}

// IsJob reports whether a pod's command is a job.
func IsJob(command []string) bool {
	return len(command) >= len(JobCommand) && slices.Equal(command[:len(JobCommand)], JobCommand)
}

// ParseJob reads the arguments that follow JobCommand.
func ParseJob(args []string) (Job, error) {
	var job Job
	if len(args) == 0 {
		return job, errors.New("no job was given")
	}
	if err := json.Unmarshal([]byte(args[0]), &job); err != nil {
		return job, fmt.Errorf("reading the job: %w", err)
	}
	if len(job.Words) == 0 {
		return job, errors.New("the job has no command")
	}
	return job, nil
}

// JobInputDir holds a small job's files, as a gzipped tree stream in numbered parts.
const JobInputDir = OwnDir + "/job"

// JobsDir holds a folder for each job. It is in the home, and in PersonalDir.
const JobsDir = "jobs"

// JobDir returns a job's folder, below the home or PersonalDir.
func JobDir(id string) string { return JobsDir + "/" + id }

// What a job's folder holds.
const (
	JobWork = "work"
	JobLog  = "log"
	// JobSent is the record of what JobWork held before the command ran.
	JobSent = "sent"
	// JobRanks holds each other rank's files until they are merged into JobWork.
	JobRanks = "ranks"
)
