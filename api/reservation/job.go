package reservation

import "github.com/kubectl-gpu/kubectl-gpu/api/keys"

// Unfinished is the exit status of a job that was stopped or lost with no failure of its own to report.
const Unfinished = 1

func (l *Live) isJob() bool { return keys.IsJob(l.First().Spec.Containers[0].Args) }

// AwaitsFetch reports whether a job's box stays until its results are fetched, having nowhere to store them.
func (l *Live) AwaitsFetch() bool {
	if !l.isJob() || l.Terms.StoresJob() {
		return false
	}
	job, err := keys.ParseJob(l.First().Spec.Containers[0].Args[len(keys.JobCommand):])
	return err == nil && job.ResultsWanted
}

// exitStatus returns a job's outcome, once rank 0 has no more to say.
func (l *Live) exitStatus() *int {
	lead := l.Pods[0]
	if !l.isJob() || !l.State.Final() || lead == nil {
		return nil
	}
	exit := exitOf(lead)
	switch {
	case exit.Exited, exit.Cause == keys.CommandEnded:
		return &exit.Status
	case Stopped(lead), lead.Spec.NodeName == "":
		return new(Unfinished)
	}
	return nil
}
