package client

import (
	"cmp"
	"encoding/json"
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
)

// Request is what a person asks for. Zero values mean the cluster's defaults.
// The webhook is what checks it.
type Request struct {
	Name        string
	Type        string
	GPUs, CPUs  int
	Duration    time.Duration
	At, Until   time.Time
	Disk, Image string
	// WaitForDisk queues for a disk that is taken, instead of being refused.
	WaitForDisk  bool
	Repo, Ref    string
	Env          map[string]string
	NodeAffinity *corev1.NodeSelector
	SSHKeys      []string
	Jupyter      bool
	Profiling    bool
	Spot         bool
	// Job, if set, is run by the box, which ends when it does. Input is its packed files.
	Job   *keys.Job
	Input []byte
}

// Like returns the request that would repeat a reservation. The values of its
// environment variables are private to its box, so they are not in it.
func Like(box *Box) Request {
	options := box.Options
	return Request{
		Type: box.Type, GPUs: box.GPUs, CPUs: box.CPUs, Duration: time.Duration(options.Seconds) * time.Second, Disk: box.Disk, Image: box.Image,
		NodeAffinity: options.NodeAffinity, SSHKeys: options.SSHKeys, Jupyter: options.Jupyter, Profiling: options.Profiling, Spot: options.Spot, Repo: options.Repo, Ref: options.Ref,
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
		{r.WaitForDisk, keys.IfDiskBusy, "wait"},
		{r.Repo != "", keys.Repo, r.Repo},
		{r.Ref != "", keys.Ref, r.Ref},
		{r.Jupyter, keys.Jupyter, "true"},
		{r.Profiling, keys.Profiling, "true"},
		{r.Spot, keys.Spot, "true"},
	} {
		if field.given {
			annotations[field.key] = field.value
		}
	}
	workspace := corev1.Container{Name: keys.WorkspaceContainer, Image: strings.TrimSpace(r.Image)}
	for _, variable := range slices.Sorted(maps.Keys(r.Env)) {
		workspace.Env = append(workspace.Env, corev1.EnvVar{Name: variable, ValueFrom: &corev1.EnvVarSource{SecretKeyRef: &corev1.SecretKeySelector{
			LocalObjectReference: corev1.LocalObjectReference{Name: reservation.EnvSecret(c.User, podName)}, Key: variable,
		}}})
	}
	pod := &corev1.Pod{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"},
		ObjectMeta: metav1.ObjectMeta{Namespace: c.Namespace, Name: podName, Labels: map[string]string{keys.Reservation: name}, Annotations: annotations},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{workspace}},
	}
	c.addJob(pod, r)
	if r.NodeAffinity != nil {
		pod.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: r.NodeAffinity}}
	}
	return pod, nil
}

// Secrets returns those that a request's pod needs: its environment, and a job's files.
func (c *Client) Secrets(r Request, pod *corev1.Pod) (secrets []*corev1.Secret) {
	add := func(name string, data map[string][]byte) {
		secrets = append(secrets, &corev1.Secret{
			TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"},
			ObjectMeta: metav1.ObjectMeta{Namespace: c.Namespace, Name: name}, Immutable: new(true), Data: data,
		})
	}
	env := map[string][]byte{}
	for name, value := range r.Env {
		env[name] = []byte(value)
	}
	if len(env) > 0 {
		add(reservation.EnvSecret(c.User, pod.Name), env)
	}
	for i, part := range slices.Collect(slices.Chunk(r.Input, inputPart)) {
		add(reservation.InputSecret(c.User, pod.Name, i), map[string][]byte{strconv.Itoa(i): part})
	}
	return secrets
}

// A job's files travel in Secrets, each of which holds 1 MiB.
const (
	inputPart = 1000 << 10
	// MaxInput is the most that Request.Input can hold.
	MaxInput = reservation.MaxInputParts * inputPart
)

func (c *Client) addJob(pod *corev1.Pod, r Request) {
	if r.Job == nil {
		return
	}
	job, _ := json.Marshal(r.Job) // Strings always encode.
	workspace := &pod.Spec.Containers[0]
	// Kubernetes expands $(NAME) in a command, and reads $$ as $.
	workspace.Command = append(slices.Clone(keys.JobCommand), strings.ReplaceAll(string(job), "$", "$$"))
	if len(r.Input) == 0 {
		return
	}
	input := &corev1.ProjectedVolumeSource{}
	for i := range (len(r.Input) + inputPart - 1) / inputPart {
		input.Sources = append(input.Sources, corev1.VolumeProjection{Secret: &corev1.SecretProjection{LocalObjectReference: corev1.LocalObjectReference{Name: reservation.InputSecret(c.User, pod.Name, i)}}})
	}
	pod.Spec.Volumes = []corev1.Volume{{Name: "job", VolumeSource: corev1.VolumeSource{Projected: input}}}
	workspace.VolumeMounts = []corev1.VolumeMount{{Name: "job", MountPath: keys.JobInputDir, ReadOnly: true}}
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
