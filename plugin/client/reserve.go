package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/apimachinery/pkg/util/rand"

	"github.com/kubectl-gpu/kubectl-gpu/api/human"
	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/reservation"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
)

// Request is what a person asks for. Zero values mean the cluster's defaults.
// The webhook is what checks it.
type Request struct {
	Name         string
	Type         string
	GPUs, CPUs   int
	Duration     time.Duration
	At, Until    time.Time
	Disk, Image  string
	Env          map[string]string
	NodeAffinity *corev1.NodeSelector
	SSHKeys      []string
	Jupyter      bool
	Profiling    bool
}

// Like returns the request that would repeat a reservation. The values of its
// environment variables are private to its box, so they are not in it.
func Like(box *Box) Request {
	options := box.Options
	return Request{
		Type: box.Type, GPUs: box.GPUs, CPUs: box.CPUs, Duration: time.Duration(options.Seconds) * time.Second, Disk: box.Disk, Image: box.Image,
		NodeAffinity: options.NodeAffinity, SSHKeys: options.SSHKeys, Jupyter: options.Jupyter, Profiling: options.Profiling,
	}
}

var nameStem = regexp.MustCompile(`[a-z][a-z0-9]{0,19}`)

// Pod returns the pod that asks for r. Applying it by hand gives the same box.
func (c *Client) Pod(r Request) (*corev1.Pod, error) {
	key, err := c.Home.Key()
	if err != nil {
		return nil, err
	}
	name := strings.ToLower(strings.TrimSpace(r.Name))
	if name == "" {
		name = cmp.Or(nameStem.FindString(strings.ToLower(r.Type)), "box") + "-" + rand.String(4)
	}
	// The suffix means that access granted to one pod's name never opens another.
	podName := name + "-" + rand.String(5)
	if err := reservation.CheckName(name); err != nil {
		return nil, err
	}
	sshKeys := append([]string{key.Public}, slices.DeleteFunc(slices.Clone(r.SSHKeys), func(k string) bool { return k == key.Public })...)
	annotations := map[string]string{keys.Type: r.Type, keys.SSHKeys: strings.Join(sshKeys, "\n")}
	for _, field := range []struct {
		given      bool
		key, value string
	}{
		{r.GPUs != 0, keys.GPUs, strconv.Itoa(r.GPUs)},
		{r.CPUs != 0, keys.CPUs, strconv.Itoa(r.CPUs)},
		{r.Duration != 0, keys.Duration, human.Duration(r.Duration)},
		{!r.At.IsZero(), keys.At, keys.FormatTime(r.At.Truncate(time.Second))},
		{!r.Until.IsZero(), keys.Until, keys.FormatTime(r.Until.Truncate(time.Second))},
		{r.Disk != "", keys.Disk, r.Disk},
		{r.Jupyter, keys.Jupyter, "true"},
		{r.Profiling, keys.Profiling, "true"},
	} {
		if field.given {
			annotations[field.key] = field.value
		}
	}
	workspace := corev1.Container{Name: keys.WorkspaceContainer, Image: strings.TrimSpace(r.Image)}
	for _, variable := range slices.Sorted(maps.Keys(r.Env)) {
		workspace.Env = append(workspace.Env, corev1.EnvVar{Name: variable, ValueFrom: &corev1.EnvVarSource{SecretKeyRef: &corev1.SecretKeySelector{
			LocalObjectReference: corev1.LocalObjectReference{Name: c.envSecret(podName)}, Key: variable,
		}}})
	}
	pod := &corev1.Pod{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"},
		ObjectMeta: metav1.ObjectMeta{Namespace: c.Namespace, Name: podName, Labels: map[string]string{keys.Reservation: name}, Annotations: annotations},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{workspace}},
	}
	if r.NodeAffinity != nil {
		pod.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: r.NodeAffinity}}
	}
	return pod, nil
}

func (c *Client) envSecret(pod string) string { return keys.PrivateName(c.User, "env-"+pod) }

// EnvSecret returns the Secret that holds r's environment for pod, or nil if it has none.
func (c *Client) EnvSecret(r Request, pod *corev1.Pod) *corev1.Secret {
	if len(r.Env) == 0 {
		return nil
	}
	secret := &corev1.Secret{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"},
		ObjectMeta: metav1.ObjectMeta{Namespace: c.Namespace, Name: c.envSecret(pod.Name)},
		Immutable:  new(true), Data: map[string][]byte{},
	}
	for name, value := range r.Env {
		secret.Data[name] = []byte(value)
	}
	return secret
}

// Admit returns the pod as the cluster would make it, and creates nothing.
func (c *Client) Admit(ctx context.Context, pod *corev1.Pod) (*corev1.Pod, error) {
	return c.create(ctx, pod, []string{metav1.DryRunAll})
}

func (c *Client) create(ctx context.Context, pod *corev1.Pod, dryRun []string) (*corev1.Pod, error) {
	created, err := c.Pods().Create(ctx, pod, metav1.CreateOptions{DryRun: dryRun})
	if err == nil && reservation.IsBox(created) {
		return created, nil
	}
	if err == nil && dryRun == nil {
		// No webhook saw it, so it is a plain pod that would never end.
		if err := c.Pods().Delete(ctx, created.Name, metav1.DeleteOptions{}); err != nil {
			return nil, fmt.Errorf("pod %s is not a box, and could not be deleted: %w", created.Name, err)
		}
	}
	if err != nil && refusal.MatchString(err.Error()) {
		return nil, err
	}
	if _, missing := c.Policy(ctx); errors.Is(Explain(missing), ErrNotInstalled) {
		return nil, ErrNotInstalled
	}
	if ns, unread := c.Core.CoreV1().Namespaces().Get(ctx, c.Namespace, metav1.GetOptions{}); err == nil || unread == nil && ns.Labels[keys.Enabled] != "true" {
		return nil, fmt.Errorf("namespace %s does not take reservations; leave out -n, or ask an admin to enable it", c.Namespace)
	}
	return nil, err
}

// Reserve makes the reservation, and returns without waiting for it.
func (c *Client) Reserve(ctx context.Context, r Request) (*Box, error) {
	pod, err := c.Pod(r)
	if err != nil {
		return nil, err
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	// From here an interrupt must not leave the user unsure of what was made.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
	defer cancel()
	if pod, err = c.create(ctx, pod, nil); err != nil {
		return nil, err
	}
	live, err := reservation.From([]*corev1.Pod{pod})
	if err != nil {
		return nil, err
	}
	box := boxOf(live)
	// The Secret comes second so that the pod can own it. The kubelet waits for it.
	if secret := c.EnvSecret(r, pod); secret != nil {
		secret.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Pod", Name: pod.Name, UID: pod.UID}}
		if _, err := c.Core.CoreV1().Secrets(c.Namespace).Create(ctx, secret, metav1.CreateOptions{}); err != nil {
			return nil, errors.Join(fmt.Errorf("storing the environment: %w", err), c.end(ctx, box, v1alpha1.Failed, "its environment could not be stored"))
		}
	}
	return box, nil
}

// ParseNodeSelector reads a label selector, as kubectl's -l takes.
func ParseNodeSelector(text string) (*corev1.NodeSelector, error) {
	requirements, err := labels.ParseToRequirements(text)
	if err != nil || len(requirements) == 0 {
		return nil, errors.Join(fmt.Errorf("%q is not a label selector such as zone=a or 'zone in (a,b)'", text), err)
	}
	operators := map[selection.Operator]corev1.NodeSelectorOperator{
		selection.Equals: corev1.NodeSelectorOpIn, selection.DoubleEquals: corev1.NodeSelectorOpIn, selection.In: corev1.NodeSelectorOpIn,
		selection.NotEquals: corev1.NodeSelectorOpNotIn, selection.NotIn: corev1.NodeSelectorOpNotIn,
		selection.Exists: corev1.NodeSelectorOpExists, selection.DoesNotExist: corev1.NodeSelectorOpDoesNotExist,
		selection.GreaterThan: corev1.NodeSelectorOpGt, selection.LessThan: corev1.NodeSelectorOpLt,
	}
	var term corev1.NodeSelectorTerm
	for _, r := range requirements {
		term.MatchExpressions = append(term.MatchExpressions, corev1.NodeSelectorRequirement{Key: r.Key(), Operator: operators[r.Operator()], Values: r.Values().List()})
	}
	return &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{term}}, nil
}
