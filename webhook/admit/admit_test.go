package admit

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	podresource "k8s.io/component-helpers/resource"
	"pgregory.net/rapid"
	"sigs.k8s.io/yaml"

	"github.com/kubectl-gpu/kubectl-gpu/api/build"
	"github.com/kubectl-gpu/kubectl-gpu/api/human"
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

// podOf returns a pod with annotations such as "gpus=2", and a spec in YAML.
func podOf(t rapid.TB, annotations, spec string) *corev1.Pod {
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
	pod, _, err := Admit(podOf(t, annotations, spec), f)
	if err != nil {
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
		{"profiling=true", "", "only for the groups in the policy's profilingGroups"},
		{"disk=default", "", "the cluster has no default StorageClass; an admin must"},
		{"disk=non", "", "did you mean none?"},
		{"ref=main", "", "--ref needs --repo"},
		{"repo=https://token@example.com/a.git", "", "cannot hold credentials"},
		{"", "securityContext: {fsGroup: 5}", "cannot set spec.securityContext"},
		{"gpu=2", "", "did you mean kubectl-gpu.dev/gpus?"},
		{"expires-at=2040-01-01T00:00:00Z", "", "not part of a request"},
		{"owner=bob", "", `takes you for "ann"`},
		{"ssh-keys=hello", "", "not an OpenSSH public key"},
		{"", "nodeName: node1", "cannot set spec.nodeName; narrow"},
		{"", "nodeSelector: {model: t4}", "no node can have both"},
		{"", "serviceAccountName: admin", "spec.serviceAccountName"},
		{"", "priorityClassName: high", "spec.priorityClassName"},
		{"", "affinity: {podAffinity: {}}", "spec.affinity.podAffinity"},
		{"", "topologySpreadConstraints: [{}]", "spec.topologySpreadConstraints"},
		{"", "containers: [{ports: [{hostPort: 80}]}]", "spec.containers[0].ports[0].hostPort"},
		{"", "containers: [{}, {}]", "more than one container"},
		{"", "containers: [{env: [{name: NVIDIA_VISIBLE_DEVICES, value: all}]}]", "NVIDIA_VISIBLE_DEVICES cannot be set"},
		{"", "containers: [{envFrom: [{prefix: NVIDIA_}]}]", "envFrom could set"},
		{"", "containers: [{resources: {limits: {nvidia.com/gpu: 8}}}]", "come from the annotations"},
		{"", "initContainers: [{resources: {limits: {nvidia.com/gpu: 1}}}]", "come from the annotations"},
		{"", "volumes: [{name: t, projected: {sources: [{serviceAccountToken: {}}]}}]", "spec.volumes[0].projected.sources[0].serviceAccountToken"},
		{"", "volumes: [{secret: {secretName: " + keys.PrivateName("bob", "env") + "}}]", "belongs to someone else"},
		{"", "tolerations: [{operator: Exists}]", "spec.tolerations"},
		{"", "volumes: [{name: v, ephemeral: {}}]", "spec.volumes[0].ephemeral"},
		{"", "volumes: [{name: v, emptyDir: {medium: HugePages}}]", "must be Memory"},
		{"", "volumes: [{name: v, emptyDir: {sizeLimit: '1e9999999'}}]", "out of range"},
		{"", "volumes: [{name: kubectl-gpu-home, emptyDir: {}}]", "kept for the box's own"},
		{"", "initContainers: [{volumeMounts: [{name: kubectl-gpu-private, mountPath: /a}]}]", "not one of the pod's own volumes"},
		{"", "initContainers: [{name: kubectl-gpu}]", "kept for the SSH sidecar"},
		{"", "initContainers: [{lifecycle: {preStop: {sleep: {seconds: 900}}}}]", "spec.initContainers[0].lifecycle"},
		{"", "initContainers: [{startupProbe: {httpGet: {host: elsewhere.example, port: 80}}}]", "httpGet.host"},
		{"", "initContainers: [{restartPolicy: Always, resources: {requests: {memory: 150Gi}}}]", "helpers can have half"},
		{"", "initContainers: [{restartPolicy: Always, resources: {limits: {memory: 8Ei}}}]", "helpers can have half"},
		{"", "initContainers: [{restartPolicy: Always, resources: {requests: {cpu: 6}}}, {restartPolicy: Always, resources: {requests: {cpu: 6}}}]", "helpers can have half"},
		{"", "initContainers: [{resources: {requests: {memory: 201Gi}}}]", "asks for more memory"},
		{"", "initContainers: [{resources: {requests: {cpu: '1e9999999'}}}]", "asks for more cpu"},
		{"", "initContainers: [{resources: {requests: {cpu: -1}}}]", "asks for more cpu"},
		{"", "initContainers: [{resources: {limits: {hugepages-2Mi: 1Gi}}}]", "asks for hugepages-2Mi"},
		{"", "initContainers: [{resources: {limits: {amd.com/cpx_nps4: 1}}}]", "asks for amd.com/cpx_nps4"},
		{"", "containers: [{resources: {limits: {deviceclass.resource.kubernetes.io/gpu.nvidia.com: 1}}}]", "come from the annotations"},
		{"", "containers: [{env: [{name: NVIDIA_IMEX_CHANNELS, value: '0'}]}]", "NVIDIA_IMEX_CHANNELS cannot be set"},
		{"", "containers: [{image: 'sha256:3fa2'}]", "named by its repository"},
		{"", mountedAt("/.kubectl-gpu/shared/bin"), "nothing can be mounted"},
		{"", mountedAt("/a/../.kubectl-gpu/pod/"), "nothing can be mounted"},
		{"", mountedAt("/dev/termination-log"), "nothing can be mounted"},
		{"", mountedAt("home"), "a box has its own /home/dev"},
		{"", mountedAt("/"), "nothing can be mounted"},
	} {
		if _, _, err := Admit(podOf(t, test.annotations, test.spec), facts()); err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%s%s gave %v, want %q", test.annotations, test.spec, err, test.want)
		}
	}
}

func mountedAt(path string) string {
	return "{volumes: [{name: v, emptyDir: {}}], containers: [{volumeMounts: [{name: v, mountPath: '" + path + "'}]}]}"
}

func TestWhatIsAllowed(t *testing.T) {
	for _, spec := range []string{
		mountedAt("/home/dev/data"), mountedAt("/data"), mountedAt(keys.JobInputDir),
		"{restartPolicy: Never, tolerations: [{key: nvidia.com/gpu, operator: Exists}], containers: [{resources: {limits: {nvidia.com/gpu: 1}}}]}",
		"initContainers: [{resources: {requests: {memory: 150Gi}}}]",
		"volumes: [{name: v, secret: {secretName: " + reservation.EnvSecret("ann", "a") + "}}]",
	} {
		if _, _, err := Admit(podOf(t, "", spec), facts()); err != nil {
			t.Errorf("%s: %v", spec, err)
		}
	}
}

func TestABuiltPodCannotBeSentAgain(t *testing.T) {
	if _, _, err := Admit(admitted(t, facts(), "", ""), facts()); err == nil {
		t.Error("what a server dry run prints was taken for a request")
	}
}

func TestABuiltImageIsItsOwnersAlone(t *testing.T) {
	f := facts()
	f.Policy.Images.Repository = "http://registry.example.com/boxes"
	const digest = "@sha256:0123"
	for image, want := range map[string]string{
		build.Repository("registry.example.com/boxes", keys.Hash("ann")) + digest:     "",
		"registry.example.com/boxes:tagged-by-an-admin":                               "",
		"registry.example.com/boxes/base" + digest:                                    "",
		build.Repository("registry.example.com/boxes", keys.Hash("bob")) + digest:     "built for someone else",
		build.Repository("REGISTRY.example.com:443/boxes", keys.Hash("bob")) + digest: "built for someone else",
		"registry.example.com/boxes" + digest:                                         "build it again",
		"registry.example.com/boxes:a" + digest:                                       "build it again",
	} {
		for _, list := range []string{"containers", "initContainers"} {
			_, _, err := Admit(podOf(t, "", list+": [{image: '"+image+"'}]"), f)
			if (err == nil) != (want == "") || !strings.Contains(fmt.Sprint(err), want) {
				t.Errorf("%s in %s gave %v, want %q", image, list, err, want)
			}
		}
	}
}

func TestHelpersComeOutOfTheShare(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		f := facts()
		pod := podOf(t, "gpu-type="+rapid.SampledFrom([]string{"h100", "cpu-x86"}).Draw(t, "type"), "")
		for i := range rapid.IntRange(1, maxHelpers).Draw(t, "helpers") {
			helper := corev1.Container{Name: fmt.Sprint("h", i), Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{}, Limits: corev1.ResourceList{}}}
			if rapid.Bool().Draw(t, "runs beside") {
				helper.RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
			}
			for _, list := range []corev1.ResourceList{helper.Resources.Requests, helper.Resources.Limits} {
				if rapid.Bool().Draw(t, "asks") {
					list["cpu"] = milli(rapid.Int64Range(0, 21000).Draw(t, "cpu"))
					list["memory"] = bytes(rapid.Int64Range(0, 201).Draw(t, "memory") << 30)
				}
			}
			pod.Spec.InitContainers = append(pod.Spec.InitContainers, helper)
		}
		built, _, err := Admit(pod, f)
		if err != nil {
			if !strings.Contains(err.Error(), "container h") {
				t.Fatal(err)
			}
			return
		}
		requests := podresource.PodRequests(built, podresource.PodResourcesOptions{})
		limits := podresource.PodLimits(built, podresource.PodResourcesOptions{})
		if requests.Cpu().String() != "20" || requests.Memory().String() != "200Gi" || limits.Memory().Value() > 200<<30+sidecarMemoryLimit {
			t.Fatalf("the box requests %v, with the limits %v", requests, limits)
		}
	})
}

func TestAHelpersOwnGraceIsBooked(t *testing.T) {
	for spec, want := range map[string]keys.Seconds{"": 30, "initContainers: [{}]": 30, "initContainers: [{restartPolicy: Always}]": 30 + 122} {
		terms, err := keys.ParseTerms(admitted(t, facts(), "", spec).Annotations[keys.TermsKey])
		if err != nil || terms.Teardown != want {
			t.Errorf("%q books %d s, want %d: %v", spec, terms.Teardown, want, err)
		}
	}
}

func TestScratchSpaceIsLimited(t *testing.T) {
	for _, test := range []struct{ disk, annotations, want string }{
		{"0", "gpus=2", "200Gi"},
		{"0", "gpu-type=cpu-x86 cpus=8", "100Gi"},
		{"8000Gi", "gpus=2", "1600Gi"},
		{"8000Gi", "gpus=16", "6400Gi"},
		{"100Gi", "", "20Gi"},
		{"16Gi", "", "4Gi"},
		{"100Gi", "gpu-type=h100-mig-1g", "20Gi"},
	} {
		f := facts()
		for i := range f.Types {
			f.Types[i].Spec.NodeDisk = resource.MustParse(test.disk)
		}
		pod := admitted(t, f, test.annotations, "")
		got := []string{human.Size(pod.Spec.Containers[0].Resources.Limits.StorageEphemeral().Value())}
		for _, volume := range pod.Spec.Volumes {
			if volume.Name == volumePrefix+"home" || volume.Name == volumePrefix+"scratch" {
				got = append(got, human.Size(volume.EmptyDir.SizeLimit.Value()))
			}
		}
		if want := human.Size(new(resource.MustParse(test.want)).Value()); !slices.Equal(got, []string{want, want, want}) {
			t.Errorf("%+v got %v", test, got)
		}
	}
}

func TestDiskLimitsWithNoPolicy(t *testing.T) {
	disks := func(count int, size string, deleted bool) (made []v1alpha1.Disk) {
		for i := range count {
			made = append(made, v1alpha1.Disk{
				ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("disk", i)},
				Spec:       v1alpha1.DiskSpec{Owner: "ann", Size: new(resource.MustParse(size)), Deleted: deleted},
			})
		}
		return made
	}
	cloneOf := func(id string) v1alpha1.Disk {
		return v1alpha1.Disk{ObjectMeta: metav1.ObjectMeta{Name: id + "-copy"}, Spec: v1alpha1.DiskSpec{Owner: "ann", Source: &v1alpha1.DiskSource{Disk: id}}}
	}
	for _, test := range []struct {
		has  []v1alpha1.Disk
		adds v1alpha1.Disk
		want string
	}{
		{has: disks(49, "1Gi", false)},
		{has: disks(50, "1Gi", false), want: "the policy allows 50 disks"},
		{has: disks(1, "10Ti", false), want: "disks of 10Ti in all"},
		{has: disks(2, "10Ti", true)},
		{has: disks(3, "10Ti", true), want: "3 deleted disks of 30Ti"},
		{has: disks(150, "1Gi", true), want: "150 deleted disks"},
		{has: append(disks(1, "4Ti", false), cloneOf("disk0")), adds: cloneOf("disk0-copy"), want: "this would make 12Ti"},
	} {
		f := facts()
		f.Disks = test.has
		if err := checkDiskQuota(f, &test.adds); (err == nil) != (test.want == "") || !strings.Contains(fmt.Sprint(err), test.want) {
			t.Errorf("beside %d disks: got %v, want %q", len(test.has), err, test.want)
		}
	}
}

func TestOneUserCannotFillTheQueue(t *testing.T) {
	waiting := func(count int, annotations string) (pods []corev1.Pod) {
		for i := range count {
			pod := admitted(t, facts(), annotations, "")
			pod.Name, pod.UID, pod.Labels[keys.Reservation] = fmt.Sprint("p", i), types.UID(fmt.Sprint(i)), fmt.Sprint("r", i)
			pods = append(pods, *pod)
		}
		return pods
	}
	one, gang := admitted(t, facts(), "", ""), admitted(t, facts(), "gpus=32", "")
	singles := waiting(defaultQueued, "")
	if err := conflict(facts(), one, singles[1:]); err != nil {
		t.Error(err)
	}
	if err := conflict(facts(), one, singles); !strings.Contains(fmt.Sprint(err), "1000 reservations waiting") {
		t.Error(err)
	}
	large := facts()
	large.Types[0].Status.MaxSize = 2048
	gangs := waiting(16, "")
	for i := range gangs {
		gangs[i].Annotations = admitted(t, large, "gpus=2000", "").Annotations
	}
	if err := conflict(facts(), gang, gangs); !strings.Contains(fmt.Sprint(err), "4004 nodes in all") {
		t.Error(err)
	}
}

func env(c corev1.Container, name string) string {
	if i := slices.IndexFunc(c.Env, func(e corev1.EnvVar) bool { return e.Name == name }); i >= 0 {
		return c.Env[i].Value
	}
	return "unset"
}

func TestAGrowingTypeRefusesSpotNodesAndKeepsTheUsersSelector(t *testing.T) {
	f := facts()
	f.Policy.Grow = map[string]int{"h100": 4}
	for _, spec := range []string{"", "affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: a, operator: Exists}]}]}}}"} {
		once, asked := admitted(t, f, "", spec), admitted(t, f, "spot=true", spec)
		if cmp.Equal(once.Spec.Affinity, asked.Spec.Affinity) {
			t.Errorf("%v allows spot nodes", once.Spec.Affinity)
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
	if diff := cmp.Diff([]string{"40", "400Gi", "2", "0", "40", facts().Policy.ImageFor("")}, got); diff != "" || len(requests) != 4 {
		t.Errorf("%v\n%s", requests, diff)
	}
	if whole := admitted(t, facts(), "gpus=16", "").Spec.Containers[0].Resources.Limits; whole.Name("vpc.amazonaws.com/efa", "").Value() != 32 {
		t.Errorf("a whole node gets %v, with no EFA", whole)
	}
}

func TestOnlyAWorkspaceWithGPUsSeesAny(t *testing.T) {
	gpu, cpu := admitted(t, facts(), "", "initContainers: [{name: mine}]"), admitted(t, facts(), "gpu-type=cpu-x86", "")
	var got []string
	for _, c := range slices.Concat(gpu.Spec.InitContainers, gpu.Spec.Containers, cpu.Spec.Containers) {
		got = append(got, env(c, visibleDevices))
	}
	if want := []string{"void", "void", "unset", "void"}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestProfilingIsOnlyOnRequest(t *testing.T) {
	f := facts()
	f.Policy.ProfilingNodeSelector, f.Policy.ProfilingGroups, f.User.Groups = map[string]string{"dcgm": "off"}, []string{"kernels"}, []string{"kernels"}
	if _, _, err := Admit(podOf(t, "profiling=true", ""), f); !strings.Contains(fmt.Sprint(err), "namespace boxes does not allow") {
		t.Error(err)
	}
	f.Namespace.Labels = map[string]string{"pod-security.kubernetes.io/enforce": "privileged"}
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
		pod := podOf(t, "", "")
		pod.Labels[keys.Reservation] = name
		for key, value := range map[string]string{keys.Type: gpuType, keys.GPUs: gpus, keys.Duration: duration, keys.At: at, keys.Guests: guests} {
			if value != "" {
				pod.Annotations[key] = value
			}
		}
		pod, _, err := Admit(pod, facts())
		if err != nil {
			return
		}
		if live, err := reservation.From([]*corev1.Pod{pod}); err != nil || live.GPUs > 32 || live.Terms.Duration.D() > 24*time.Hour {
			t.Errorf("admitted %+v, %v", live, err)
		}
	})
}
