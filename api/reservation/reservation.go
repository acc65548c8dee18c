// Package reservation derives a reservation and its state from its pods. It is
// the only place that does, so every component sees the same thing.
package reservation

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubectl-gpu/kubectl-gpu/api/hardware"
	"github.com/kubectl-gpu/kubectl-gpu/api/human"
	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
)

// NoDisk is the disk of a box whose home is temporary.
const NoDisk = "none"

// Live is a reservation that still has pods.
type Live struct {
	v1alpha1.Reservation
	Terms keys.Terms
	// Pods is indexed by rank, and is nil where a member does not exist.
	Pods []*corev1.Pod
}

// IsBox reports whether the webhook admitted pod as a box.
func IsBox(pod *corev1.Pod) bool {
	return pod.Labels[keys.Reservation] != "" && pod.Annotations[keys.TermsKey] != "" && pod.Spec.SchedulerName == keys.SchedulerName
}

// UID returns the identity of pod's reservation, which no user can forge.
func UID(pod *corev1.Pod) types.UID {
	return cmp.Or(types.UID(pod.Labels[keys.Lead]), pod.UID)
}

// Rank returns pod's place in its gang.
func Rank(pod *corev1.Pod) int {
	rank, _ := strconv.Atoi(pod.Labels[keys.Rank])
	return rank
}

// Group returns the reservations that pods make up, oldest first. It passes
// over pods that are not well-formed boxes.
func Group(pods []corev1.Pod) []*Live {
	members := map[types.UID][]*corev1.Pod{}
	for i := range pods {
		if pod := &pods[i]; IsBox(pod) {
			members[UID(pod)] = append(members[UID(pod)], pod)
		}
	}
	var all []*Live
	for _, pods := range members {
		if live, err := From(pods); err == nil {
			all = append(all, live)
		}
	}
	slices.SortFunc(all, func(a, b *Live) int { return Compare(&a.Reservation, &b.Reservation) })
	return all
}

// Compare orders reservations by age, oldest first.
func Compare(a, b *v1alpha1.Reservation) int {
	return cmp.Or(a.CreatedAt.Compare(b.CreatedAt.Time), cmp.Compare(a.ID, b.ID))
}

// From derives a reservation from the pods that share its UID.
func From(pods []*corev1.Pod) (*Live, error) {
	if len(pods) == 0 {
		return nil, errors.New("a reservation needs a pod")
	}
	terms, err := keys.ParseTerms(pods[0].Annotations[keys.TermsKey])
	if err != nil {
		return nil, fmt.Errorf("pod %s: %w", pods[0].Name, err)
	}
	l := &Live{Terms: terms, Pods: make([]*corev1.Pod, terms.Members)}
	for _, pod := range pods {
		rank := Rank(pod)
		if rank < 0 || rank >= terms.Members || len(pod.Spec.Containers) == 0 {
			return nil, fmt.Errorf("pod %s is not one of %d ranks", pod.Name, terms.Members)
		}
		l.Pods[rank] = pod
	}
	first := l.First()
	l.Reservation = v1alpha1.Reservation{
		Name:      first.Labels[keys.Reservation],
		ID:        first.Labels[keys.ID],
		UID:       UID(first),
		Owner:     first.Annotations[keys.Owner],
		Guests:    guestsOf(first),
		Type:      terms.Type,
		Nodes:     l.nodes(),
		Disk:      cmp.Or(terms.Disk, NoDisk),
		DiskID:    terms.DiskID,
		Image:     first.Spec.Containers[0].Image,
		CreatedAt: first.CreationTimestamp,
		StartBy:   l.timeOf(keys.StartBy),
		StartedAt: l.timeOf(keys.StartedAt),
		ExpiresAt: l.timeOf(keys.ExpiresAt),
	}
	if !terms.At.IsZero() {
		l.BookedFor = &metav1.Time{Time: terms.At}
	}
	if terms.CPUOnly {
		l.CPUs = terms.Count
	} else {
		l.GPUs = terms.Count
	}
	idle := keys.ParseIdleness(first.Annotations[keys.IdleKey])
	if l.EarlierIdleSeconds = int(idle.Earlier); !idle.Since.IsZero() {
		l.IdleSince = &metav1.Time{Time: idle.Since}
	}
	state, reason := l.state()
	// Reasons quote text that a box's owner, or a program in it, can choose.
	l.State, l.Reason = state, human.Plain(reason)
	if !l.State.Final() {
		l.Notices = keys.Notices(first.Annotations)
	}
	l.ExitStatus = l.exitStatus()
	return l, nil
}

// guestsOf returns a pod's guests. Format version 1 could store more than the limit.
func guestsOf(pod *corev1.Pod) []string {
	guests := keys.Lines(pod.Annotations[keys.Guests])
	return guests[:min(len(guests), MaxGuests)]
}

// Members returns the pods that exist, by rank.
func (l *Live) Members() []*corev1.Pod {
	return slices.DeleteFunc(slices.Clone(l.Pods), func(pod *corev1.Pod) bool { return pod == nil })
}

// First returns the lowest rank that exists. Its annotations speak for the gang.
func (l *Live) First() *corev1.Pod {
	return l.Pods[slices.IndexFunc(l.Pods, func(pod *corev1.Pod) bool { return pod != nil })]
}

// Unbound reports whether a member exists that has no node yet.
func (l *Live) Unbound() bool {
	return slices.ContainsFunc(l.Pods, func(pod *corev1.Pod) bool { return pod != nil && pod.Spec.NodeName == "" })
}

// LatestEnd returns the furthest that policy lets a started box be extended.
func (l *Live) LatestEnd() time.Time {
	latest := l.StartedAt.Truncate(time.Second).Add(l.Terms.HardLimit.D())
	if latest.Before(l.ExpiresAt.Time) {
		return l.ExpiresAt.Time
	}
	return latest
}

// Options returns what `reserve --like` needs to repeat the request.
func (l *Live) Options() v1alpha1.Options {
	first := l.First()
	options := v1alpha1.Options{
		Seconds:      int64(l.Terms.Duration),
		Jupyter:      l.Terms.Jupyter,
		Profiling:    l.Terms.Profiling,
		Spot:         l.Terms.Spot,
		Job:          l.isJob(),
		SharedFolder: l.Terms.SharedFolder,
		Repo:         l.Terms.Repo,
		Ref:          l.Terms.Ref,
		SSHKeys:      keys.Lines(first.Annotations[keys.SSHKeys]),
	}
	if until := l.Terms.Until; !until.IsZero() {
		options.Seconds = int64(until.Sub(cmp.Or(l.Terms.At, l.CreatedAt.Time)).Seconds())
	}
	if affinity := first.Spec.Affinity; affinity != nil && affinity.NodeAffinity != nil {
		options.NodeAffinity = hardware.WithoutNotSpot(affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution)
	}
	for _, env := range first.Spec.Containers[0].Env {
		if env.ValueFrom != nil && env.ValueFrom.SecretKeyRef != nil {
			options.EnvNames = append(options.EnvNames, env.Name)
		}
	}
	return options
}

// LogsName returns the name of the Secret that keeps the ends of a user's logs,
// by reservation UID and rank, and of the Role that lets them read it.
func LogsName(user string) string { return keys.PrivateName(user, "logs") }

// LogGone begins what the API gives, with status 200, for the log of a container that has been removed.
const LogGone = "unable to retrieve container logs"

// EnvSecret returns the name of the Secret that holds a pod's --env values.
func EnvSecret(owner, pod string) string { return keys.PrivateName(owner, "env-"+pod) }

// InputSecret returns the name of the Secret that holds one part of a job's files.
func InputSecret(owner, pod string, part int) string {
	return keys.PrivateName(owner, fmt.Sprintf("job-%s-%d", pod, part))
}

// MaxInputParts is the most Secrets that a job's files can fill.
const MaxInputParts = 4

// GangSecret returns the name of the Secret that holds a gang's SSH key.
func GangSecret(owner, id string) string { return keys.PrivateName(owner, "gang-"+id) }

// AccessName returns the name of the Role and RoleBinding that open a reservation's pods.
func AccessName(id string) string { return "kubectl-gpu-" + id }

// NamesOf returns the rule for shortening logins that a pod was admitted under.
func NamesOf(pod *corev1.Pod) v1alpha1.UserNames {
	return v1alpha1.UserNames{Prefix: pod.Annotations[keys.NamePrefix], Suffix: pod.Annotations[keys.NameSuffix]}
}

// LoginKey returns the annotation by which a pod knows a login.
func LoginKey(login string) string { return keys.LoginPrefix + keys.Hash(login) }

// Subjects returns the logins by which a user is known to the reservation. Where
// names are shortened, these are only the logins that the webhook has let onto its pods.
func (l *Live) Subjects(user string) []rbacv1.Subject {
	var logins []string
	for _, pod := range l.Members() {
		names := NamesOf(pod)
		if names.Prefix == "" {
			logins = append(logins, user)
		}
		for key, login := range pod.Annotations {
			if strings.HasPrefix(key, keys.LoginPrefix) && names.Short(login) == user {
				logins = append(logins, login)
			}
		}
	}
	var subjects []rbacv1.Subject
	for _, login := range slices.Compact(slices.Sorted(slices.Values(logins))) {
		subjects = append(subjects, rbacv1.Subject{APIGroup: rbacv1.GroupName, Kind: rbacv1.UserKind, Name: login})
	}
	return subjects
}

// UserLabels returns the labels that list a box for its owner and guests.
func UserLabels(owner string, guests []string) map[string]string {
	labels := map[string]string{}
	for _, guest := range guests {
		labels[keys.UserLabel(guest)] = keys.RoleGuest
	}
	labels[keys.UserLabel(owner)] = keys.RoleOwner
	return labels
}

func (l *Live) nodes() []string {
	for _, pod := range l.Members() {
		if nodes := strings.Split(pod.Annotations[keys.Nodes], ","); len(nodes) == l.Terms.Members && nodes[0] != "" {
			return nodes
		}
		if l.Terms.Members == 1 && pod.Spec.NodeName != "" {
			return []string{pod.Spec.NodeName}
		}
	}
	return []string{}
}

// timeOf reads a time from the lowest rank that has it.
func (l *Live) timeOf(key string) *metav1.Time {
	for _, pod := range l.Members() {
		if t := keys.ParseTime(pod.Annotations[key]); !t.IsZero() {
			return &metav1.Time{Time: t}
		}
	}
	return nil
}
