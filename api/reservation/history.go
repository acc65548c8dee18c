package reservation

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
)

// The milestones of a start, in order.
const (
	Created = "created"
	Planned = "left the queue"
	Bound   = "bound to its node"
	Mounted = "volumes mounted"
	Running = "workspace running"
)

// maxEvents keeps a record small.
const maxEvents = 10

// History returns what the pods and their events tell. A gang's milestones are its slowest member's.
func (l *Live) History(events []corev1.Event) v1alpha1.History {
	var history v1alpha1.History
	latest := map[string]time.Time{}
	for _, pod := range l.Members() {
		workspace := Workspace(pod)
		reached := map[string]time.Time{Created: l.CreatedAt.Time, Planned: keys.ParseTime(pod.Annotations[keys.PlannedAt]), Bound: keys.ParseTime(pod.Annotations[keys.StartedAt])}
		if c := condition(pod, corev1.PodReadyToStartContainers); c.Status == corev1.ConditionTrue {
			reached[Mounted] = c.LastTransitionTime.Time
		}
		switch state := workspace.State; {
		case workspace.RestartCount > 0:
		case state.Running != nil:
			reached[Running] = state.Running.StartedAt.Time
		case state.Terminated != nil:
			reached[Running] = state.Terminated.StartedAt.Time
		}
		for what, at := range reached {
			if at.After(latest[what]) {
				latest[what] = at
			}
		}
		history.OOMKills = append(history.OOMKills, oomKills(pod)...)
	}
	for _, what := range []string{Created, Planned, Bound, Mounted, Running} {
		if !latest[what].IsZero() {
			history.Milestones = append(history.Milestones, v1alpha1.Milestone{At: metav1.NewMicroTime(latest[what]), What: what})
		}
	}
	for _, event := range events {
		if event.Type == corev1.EventTypeWarning && event.ReportingController != keys.ControllerName {
			history.Events = append(history.Events, v1alpha1.Milestone{At: metav1.NewMicroTime(EventTime(event)), What: event.Reason + ": " + event.Message})
		}
	}
	slices.SortStableFunc(history.Events, func(a, b v1alpha1.Milestone) int { return a.At.Compare(b.At.Time) })
	history.Events = history.Events[max(len(history.Events)-maxEvents, 0):]
	return history
}

func oomKills(pod *corev1.Pod) (all []v1alpha1.OOMKills) {
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		kills := v1alpha1.OOMKills{Rank: Rank(pod), Container: status.Name}
		for _, ended := range []*corev1.ContainerStateTerminated{status.LastTerminationState.Terminated, status.State.Terminated} {
			if ended != nil && ended.Reason == "OOMKilled" && ended.ExitCode != 0 {
				kills.Count, kills.Last = kills.Count+1, ended.FinishedAt
			}
		}
		// The runner counts the single processes that Kubernetes never hears of.
		if exit := exitOf(pod); status.Name == pod.Spec.Containers[0].Name && exit.OOMKills > 0 {
			kills.Count, kills.Last = exit.OOMKills, metav1.NewTime(exit.LastOOMKill)
		}
		if kills.Count > 0 {
			all = append(all, kills)
		}
	}
	return all
}

// EventTime returns when an event last happened.
func EventTime(event corev1.Event) time.Time {
	if event.Series != nil {
		return event.Series.LastObservedTime.Time
	}
	return cmp.Or(event.LastTimestamp.Time, event.EventTime.Time)
}
