package reservation

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
)

// TimeIsUp is the reason of an Expired reservation.
const TimeIsUp = "its time ran out"

// WindowTaken begins the reason of a booking that was refused. An RFC 3339 time follows.
const WindowTaken = "that window is taken; the nearest free one starts at "

// NameTaken returns the refusal of a name that one of the owner's live reservations has.
func NameTaken(name string) string {
	return fmt.Sprintf("you already have a reservation named %s; choose another name, or end it with `kubectl gpu cancel %[1]s`", name)
}

// CommandFailed begins the reason of a pod whose own command failed. Its exit status follows.
const CommandFailed = "its command exited with status "

// NodeDeleted is the reason of the DisruptionTarget condition that the controller sets.
const NodeDeleted = "NodeDeleted"

// EndReason returns the annotation value that ends a reservation in state.
func EndReason(state v1alpha1.State, reason string) string {
	if reason == "" {
		return string(state)
	}
	return string(state) + ": " + reason
}

// parseEndReason reads any text that names no final state as a cancellation.
func parseEndReason(value string) (v1alpha1.State, string) {
	word, reason, _ := strings.Cut(value, ": ")
	if state := v1alpha1.State(word); state.Final() {
		return state, reason
	}
	return v1alpha1.Cancelled, value
}

// state reads only facts that are stored on the pods, never the clock. A
// cancellation that races with expiry therefore has one outcome for everyone.
func (l *Live) state() (v1alpha1.State, string) {
	for _, pod := range l.Members() {
		if value, ended := pod.Annotations[keys.EndReason]; ended {
			return parseEndReason(value)
		}
	}
	var lost []string
	var starting, note string
	running := 0
	for rank, pod := range l.Pods {
		state, reason := l.memberState(rank, pod)
		if exitOf(pod).Cause == keys.CommandEnded && (state == v1alpha1.Failed || rank > 0) {
			// One failed rank ends a job, and rank 0 says when it has succeeded.
			if state == v1alpha1.Failed {
				return state, reason
			}
			state, reason = v1alpha1.Active, ""
		}
		if len(l.Pods) > 1 && reason != "" && (state == v1alpha1.Failed || !state.Final()) {
			reason = fmt.Sprintf("rank %d: %s", rank, reason)
		}
		switch state {
		case v1alpha1.Failed:
			lost = append(lost, reason)
		case v1alpha1.Active:
			running++
			note = cmp.Or(note, reason)
		case v1alpha1.Queued, v1alpha1.Starting:
			starting = cmp.Or(starting, reason)
		default:
			return state, reason
		}
	}
	switch {
	case len(lost) > 0 && running > 0 && running+len(lost) == len(l.Pods):
		return v1alpha1.Degraded, strings.Join(lost, "; ")
	case len(lost) > 0:
		return v1alpha1.Failed, strings.Join(lost, "; ")
	case l.StartedAt == nil:
		return v1alpha1.Queued, ""
	case running < len(l.Pods):
		return v1alpha1.Starting, starting
	}
	return v1alpha1.Active, note
}

func (l *Live) memberState(rank int, pod *corev1.Pod) (v1alpha1.State, string) {
	if pod == nil {
		switch {
		case l.StartedAt != nil:
			return v1alpha1.Failed, "its pod is gone"
		case rank == 0:
			return v1alpha1.Cancelled, "its pod was deleted"
		}
		return v1alpha1.Queued, "" // The controller has yet to make it.
	}
	workspace := Workspace(pod)
	if Stopped(pod) || pod.DeletionTimestamp != nil {
		return l.endState(rank, pod, workspace)
	}
	switch {
	case pod.Spec.NodeName == "":
		return v1alpha1.Queued, ""
	case !HasRun(pod):
		return v1alpha1.Starting, startingReason(pod)
	case workspace.State.Running != nil && condition(pod, corev1.ContainersReady).Status == corev1.ConditionTrue &&
		condition(pod, corev1.PodReady).Status == corev1.ConditionFalse:
		return v1alpha1.Active, "node " + pod.Spec.NodeName + " is not responding"
	}
	if last := workspace.LastTerminationState.Terminated; last != nil {
		return v1alpha1.Active, "the workspace restarted because " + restartCause(last)
	}
	return v1alpha1.Active, ""
}

func restartCause(last *corev1.ContainerStateTerminated) string {
	switch {
	case lastWords(last).Cause == keys.Stopped:
		return "its first process was sent SIGTERM"
	case last.Message != "":
		return last.Message
	case last.Reason == "OOMKilled":
		return "it ran out of memory"
	}
	return fmt.Sprintf("it exited with status %d", last.ExitCode)
}

// endState explains a pod that has stopped or is being deleted.
func (l *Live) endState(rank int, pod *corev1.Pod, workspace corev1.ContainerStatus) (v1alpha1.State, string) {
	exit := exitOf(pod)
	var endedAt time.Time
	if terminated := workspace.State.Terminated; terminated != nil {
		endedAt = terminated.FinishedAt.Time
	}
	disruption := condition(pod, corev1.DisruptionTarget)
	if disruption.Status == corev1.ConditionTrue {
		endedAt = disruption.LastTransitionTime.Time
	} else if pod.DeletionTimestamp != nil && pod.DeletionGracePeriodSeconds != nil {
		endedAt = pod.DeletionTimestamp.Add(-time.Duration(*pod.DeletionGracePeriodSeconds) * time.Second)
	}
	switch {
	case exit.Cause == keys.Released:
		return v1alpha1.Completed, "released from inside the box"
	case exit.Cause == keys.CommandEnded && exit.Status == 0:
		return v1alpha1.Completed, "its command succeeded"
	case exit.Cause == keys.CommandEnded:
		return v1alpha1.Failed, fmt.Sprint(CommandFailed, exit.Status)
	case exit.Cause == keys.TimeUp, pod.Status.Reason == "DeadlineExceeded",
		l.ExpiresAt != nil && !endedAt.Before(l.ExpiresAt.Time):
		return v1alpha1.Expired, TimeIsUp
	case disruption.Reason == NodeDeleted:
		return v1alpha1.Failed, disruption.Message
	case disruption.Status == corev1.ConditionTrue:
		if disruption.Reason == corev1.PodReasonPreemptionByScheduler {
			return v1alpha1.Failed, "preempted: " + disruption.Message
		}
		return v1alpha1.Failed, "evicted: " + cmp.Or(disruption.Message, disruption.Reason)
	case pod.Status.Reason == "Evicted":
		// The kubelet sets no condition when a box passes its scratch limit.
		return v1alpha1.Failed, "evicted: " + strings.TrimSpace(pod.Status.Message)
	case pod.Status.Message != "":
		return v1alpha1.Failed, pod.Status.Message
	case pod.DeletionTimestamp == nil:
		return v1alpha1.Failed, "its workspace stopped"
	case rank == 0:
		return v1alpha1.Cancelled, "its pod was deleted"
	case l.StartedAt == nil:
		return v1alpha1.Queued, "" // The controller makes it again.
	}
	return v1alpha1.Failed, "its pod was deleted"
}

// exitOf returns the runner's last words, if the pod has stopped and there are any.
func exitOf(pod *corev1.Pod) keys.Exit {
	if pod == nil || !Stopped(pod) && pod.DeletionTimestamp == nil {
		return keys.Exit{}
	}
	return lastWords(Workspace(pod).State.Terminated)
}

// lastWords returns what the runner said as one run of the workspace ended.
func lastWords(ended *corev1.ContainerStateTerminated) (exit keys.Exit) {
	if ended != nil {
		_ = json.Unmarshal([]byte(ended.Message), &exit) // A killed runner leaves no message.
	}
	return exit
}

func startingReason(pod *corev1.Pod) string {
	if waiting := Stuck(pod); waiting != nil {
		return strings.TrimSuffix(waiting.Reason+": "+waiting.Message, ": ")
	}
	return ""
}

// Stuck returns the fault that keeps one of pod's containers from starting, if any.
func Stuck(pod *corev1.Pod) *corev1.ContainerStateWaiting {
	for _, statuses := range [][]corev1.ContainerStatus{pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses} {
		for _, status := range statuses {
			if w := status.State.Waiting; w != nil && w.Reason != "ContainerCreating" && w.Reason != "PodInitializing" {
				return w
			}
		}
	}
	return nil
}

// Stopped reports whether pod's containers have ended for good, which frees its GPUs.
func Stopped(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// HasRun reports whether pod's workspace has ever started.
func HasRun(pod *corev1.Pod) bool {
	status := Workspace(pod)
	return status.State.Running != nil || status.State.Terminated != nil || status.LastTerminationState.Terminated != nil
}

// Workspace returns the status of pod's workspace container.
func Workspace(pod *corev1.Pod) corev1.ContainerStatus {
	for _, status := range pod.Status.ContainerStatuses {
		if status.Name == pod.Spec.Containers[0].Name {
			return status
		}
	}
	return corev1.ContainerStatus{}
}

func condition(pod *corev1.Pod, kind corev1.PodConditionType) corev1.PodCondition {
	for _, c := range pod.Status.Conditions {
		if c.Type == kind {
			return c
		}
	}
	return corev1.PodCondition{}
}
