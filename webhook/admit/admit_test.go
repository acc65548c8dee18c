package admit

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	podresource "k8s.io/component-helpers/resource"
	"sigs.k8s.io/yaml"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/reservation"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
)

func facts() *Facts {
	now := time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)
	gpuType := func(name string, class v1alpha1.Class, device corev1.ResourceName, perNode, maxSize int) v1alpha1.GPUType {
		return v1alpha1.GPUType{
			ObjectMeta: metav1.ObjectMeta{Name: name},
			Spec: v1alpha1.GPUTypeSpec{
				Class: class, Resource: device, PerNode: perNode, CPU: resource.MustParse("20"), Memory: resource.MustParse("200Gi"),
				NodeSelector: map[string]string{"model": name}, EFA: true, Network: corev1.ResourceList{"vpc.amazonaws.com/efa": resource.MustParse("32")},
			},
			Status: v1alpha1.GPUTypeStatus{MaxSize: maxSize, UpdatedAt: metav1.NewTime(now)},
		}
	}
	return &Facts{
		Owner: "ann", Namespace: corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "boxes"}},
		Policy: v1alpha1.GPUPolicySpec{}.WithDefaults(), Now: now, SidecarImage: "sidecar",
		Types: []v1alpha1.GPUType{
			gpuType("h100", v1alpha1.ClassGPU, "nvidia.com/gpu", 8, 32), gpuType("b200", v1alpha1.ClassGPU, "nvidia.com/gpu", 8, 6),
			gpuType("h100-mig-1g.10gb", v1alpha1.ClassSlice, "nvidia.com/mig-1g.10gb", 7, 7), gpuType("cpu-x86", v1alpha1.ClassCPU, "", 16, 16),
		},
	}
}

// request returns a pod with annotations such as "gpus=2", and a spec in YAML.
func request(t testing.TB, annotations, spec string) *corev1.Pod {
	t.Helper()
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{
		Name: "train-abcde", Labels: map[string]string{keys.Reservation: "train"}, Annotations: map[string]string{keys.Type: "H100", keys.Disk: "none"},
	}}
	for word := range strings.FieldsSeq(annotations) {
		name, value, _ := strings.Cut(word, "=")
		pod.Annotations[keys.Prefix+name] = value
	}
	if err := yaml.UnmarshalStrict([]byte(spec), &pod.Spec); err != nil {
		t.Fatal(err)
	}
	return pod
}

func admitted(t *testing.T, f *Facts, annotations, spec string) *corev1.Pod {
	t.Helper()
	pod := request(t, annotations, spec)
	if _, err := Admit(pod, f); err != nil {
		t.Fatal(err)
	}
	return pod
}

func TestRefusals(t *testing.T) {
	for _, test := range []struct{ annotations, spec, want string }{
		{"gpu-type=h10", "", `unknown GPU type "h10"; did you mean h100`},
		{"gpu-type=tpu", "", "this cluster has b200, cpu-x86, h100"},
		{"gpus=12", "", "use --gpus 8 or --gpus 16"},
		{"gpus=40", "", "the most h100 GPUs in one zone is 32"},
		{"gpus=0", "", "1 or more"},
		{"gpu-type=b200 gpus=8", "", "the largest b200 box has 6 GPUs"},
		{"gpu-type=h100-mig-1g gpus=14", "", "slices cannot span nodes"},
		{"gpu-type=cpu-x86 gpus=1", "", "use --cpus instead of --gpus"},
		{"duration=25h", "", "the longest reservation is --duration 24h, which `kubectl gpu extend` can take to 48h"},
		{"duration=30s", "", "the shortest reservation is --duration 1m"},
		{"duration=4", "", "4h for hours or 4m for minutes"},
		{"duration=4h until=2030-01-01T18:00:00Z", "", "not both"},
		{"until=2030-01-01T11:00:00Z", "", "not after the start"},
		{"at=2030-01-01T11:00:00Z", "", "1h in the past"},
		{"at=2031-01-01T11:00:00Z", "", "bookings open 30d ahead"},
		{"at=noon", "", "RFC 3339"},
		{"profiling=true", "", "namespace boxes does not allow"},
		{"disk=default", "", "the cluster has no default StorageClass; an admin must"},
		{"disk=non", "", "did you mean none?"},
		{"ref=main", "", "--ref needs --repo"},
		{"repo=https://token@example.com/a.git", "", "cannot hold credentials"},
		{"", "securityContext: {fsGroup: 5}", "fsGroup"},
		{"gpu=2", "", "did you mean kubectl-gpu.dev/gpus?"},
		{"expires-at=2040-01-01T00:00:00Z", "", "not part of a request"},
		{"owner=bob", "", `takes you for "ann"`},
		{"ssh-keys=hello", "", "not an OpenSSH public key"},
		{"", "nodeName: node1", "cannot name its node"},
		{"", "nodeSelector: {model: t4}", "no node can have both"},
		{"", "serviceAccountName: admin", "service account"},
		{"", "priorityClassName: high", "priority"},
		{"", "affinity: {podAffinity: {}}", "pod affinity"},
		{"", "topologySpreadConstraints: [{}]", "topology spread"},
		{"", "containers: [{ports: [{hostPort: 80}]}]", "host ports"},
		{"", "containers: [{}, {}]", "more than one container"},
		{"", "containers: [{env: [{name: NVIDIA_VISIBLE_DEVICES, value: all}]}]", "NVIDIA_VISIBLE_DEVICES cannot be set"},
		{"", "containers: [{envFrom: [{prefix: NVIDIA_}]}]", "envFrom could set"},
		{"", "containers: [{resources: {limits: {nvidia.com/gpu: 8}}}]", "come from the annotations"},
		{"", "initContainers: [{resources: {limits: {nvidia.com/gpu: 1}}}]", "come from the annotations"},
		{"", "volumes: [{name: t, projected: {sources: [{serviceAccountToken: {}}]}}]", "service account token"},
		{"", "volumes: [{secret: {secretName: " + keys.PrivateName("bob", "env") + "}}]", "belongs to someone else"},
	} {
		if _, err := Admit(request(t, test.annotations, test.spec), facts()); err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%s%s gave %v, want %q", test.annotations, test.spec, err, test.want)
		}
	}
}

func TestAdmittingTwiceChangesNothing(t *testing.T) {
	for _, annotations := range []string{"", "gpus=16 guests=bob", "gpu-type=cpu-x86 cpus=4", "until=2030-01-01T18:00:00Z jupyter=true"} {
		once := admitted(t, facts(), annotations, "{containers: [{command: [python], args: [a.py]}], initContainers: [{name: mine}]}")
		twice := once.DeepCopy()
		warnings, err := Admit(twice, facts())
		if diff := cmp.Diff(once, twice); err != nil || warnings != nil || diff != "" {
			t.Errorf("%s: %v %v\n%s", annotations, err, warnings, diff)
		}
	}
}

func env(c corev1.Container, name string) string {
	if i := slices.IndexFunc(c.Env, func(e corev1.EnvVar) bool { return e.Name == name }); i >= 0 {
		return c.Env[i].Value
	}
	return "unset"
}

func TestAGrowingTypeRefusesSpotNodesOnceAndKeepsTheUsersSelector(t *testing.T) {
	f := facts()
	f.Policy.Grow = map[string]int{"h100": 4}
	for _, spec := range []string{"", "affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: a, operator: Exists}]}]}}}"} {
		once, asked := admitted(t, f, "", spec), admitted(t, f, "spot=true", spec)
		twice := once.DeepCopy()
		_, err := Admit(twice, f)
		if diff := cmp.Diff(once, twice); err != nil || diff != "" || cmp.Equal(once.Spec.Affinity, asked.Spec.Affinity) {
			t.Errorf("%v %v\n%s", once.Spec.Affinity, err, diff)
		}
		both := reservation.Group([]corev1.Pod{*once})
		both = append(both, reservation.Group([]corev1.Pod{*asked})...)
		if diff := cmp.Diff(both[1].Options().NodeAffinity, both[0].Options().NodeAffinity); diff != "" {
			t.Error(diff)
		}
	}
}

func TestBoxGetsExactlyItsShare(t *testing.T) {
	pod := admitted(t, facts(), "gpus=2", "")
	requests, workspace := podresource.PodRequests(pod, podresource.PodResourcesOptions{}), pod.Spec.Containers[0]
	got := []string{requests.Cpu().String(), requests.Memory().String(), requests.Name("nvidia.com/gpu", "").String(), workspace.Resources.Limits.Cpu().String(), env(workspace, "MAX_JOBS"), workspace.Image}
	if diff := cmp.Diff([]string{"40", "400Gi", "2", "0", "40", facts().Policy.ImageFor("")}, got); diff != "" || len(requests) != 3 {
		t.Errorf("%v\n%s", requests, diff)
	}
	if whole := admitted(t, facts(), "gpus=16", "").Spec.Containers[0].Resources.Limits; whole.Name("vpc.amazonaws.com/efa", "").Value() != 32 {
		t.Errorf("a whole node gets %v, with no EFA", whole)
	}
}

func TestOnlyAWorkspaceWithGPUsSeesAny(t *testing.T) {
	gpu, cpu := admitted(t, facts(), "", "initContainers: [{name: mine}]"), admitted(t, facts(), "gpu-type=cpu-x86", "")
	var got []string
	for _, c := range append(allContainers(gpu), cpu.Spec.Containers[0]) {
		got = append(got, env(c, visibleDevices))
	}
	if want := []string{"void", "void", "unset", "void"}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestProfilingIsOnlyOnRequest(t *testing.T) {
	f := facts()
	f.Namespace.Labels, f.Policy.ProfilingNodeSelector = map[string]string{podSecurityLabel: "privileged"}, map[string]string{"dcgm": "off"}
	if plain := admitted(t, f, "", ""); plain.Spec.Containers[0].SecurityContext.Capabilities != nil || plain.Spec.NodeSelector["dcgm"] != "" {
		t.Errorf("a plain box got %+v", plain.Spec)
	}
	pod := admitted(t, f, "profiling=true", "")
	if added := pod.Spec.Containers[0].SecurityContext.Capabilities.Add; !slices.Contains(added, "SYS_PTRACE") || pod.Spec.NodeSelector["dcgm"] != "off" {
		t.Errorf("got %v on %v", added, pod.Spec.NodeSelector)
	}
}

func FuzzAdmit(f *testing.F) {
	f.Add("train", "h100", "16", "4h", "2030-01-02T00:00:00Z", "bob")
	f.Fuzz(func(t *testing.T, name, gpuType, gpus, duration, at, guests string) {
		pod := request(t, "", "")
		pod.Labels[keys.Reservation] = name
		for key, value := range map[string]string{keys.Type: gpuType, keys.GPUs: gpus, keys.Duration: duration, keys.At: at, keys.Guests: guests} {
			if value != "" {
				pod.Annotations[key] = value
			}
		}
		if _, err := Admit(pod, facts()); err != nil {
			return
		}
		if live, err := reservation.From([]*corev1.Pod{pod}); err != nil || live.GPUs > 32 || live.Terms.Duration.D() > 24*time.Hour {
			t.Errorf("admitted %+v, %v", live, err)
		}
	})
}
