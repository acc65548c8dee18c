//go:build bench

package bench

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	schedulingv1beta1 "k8s.io/api/scheduling/v1beta1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/metadata/metadatainformer"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	. "github.com/kubectl-gpu/kubectl-gpu/e2e/harness"
	"github.com/kubectl-gpu/kubectl-gpu/e2e/sandbox"
	"github.com/kubectl-gpu/kubectl-gpu/e2e/supervise"
	plugin "github.com/kubectl-gpu/kubectl-gpu/plugin/client"
)

const namespace = keys.DefaultNamespace

// rig is a cluster of eight-GPU Node objects with no kubelets and, at first, no scheduler running.
type rig struct {
	*World
	b    *testing.B
	user *plugin.Client
	// people holds a client for each of 1,000 users.
	people []kubernetes.Interface
	// watched gets the time of each change that watch was asked for.
	watched chan time.Time
}

func newRig(b *testing.B, nodes int, apiFlags ...string) *rig {
	r := &rig{World: start(b, sandbox.Cluster{Simulated: true, Empty: true, APIFlags: apiFlags}), b: b}
	r.kill("kwok", "kube-scheduler")
	inParallel(b, 0, nodes, func(i int) error {
		return r.Admin.Create(b.Context(), sandbox.H100(fmt.Sprint("node-", i), "a").Object())
	})
	(&User{World: r.World, T: b, Namespace: namespace}).As("user1").Available("h100", func(a plugin.Availability) bool { return a.Total == 8*nodes })
	r.kill("scheduler")
	var err error
	r.user, err = r.Client(b.Context(), "user1")
	Check(b, err)
	r.people = people(b, r.World)
	return r
}

func people(b *testing.B, w *World) (all []kubernetes.Interface) {
	config, err := w.Config("admin")
	Check(b, err)
	for i := range 1000 {
		config.Impersonate = rest.ImpersonationConfig{UserName: fmt.Sprint("person", i), Groups: []string{sandbox.UserGroup}}
		all = append(all, kubernetes.NewForConfigOrDie(config))
	}
	return all
}

func (r *rig) kill(programs ...string) {
	for _, name := range programs {
		Check(r.b, r.Programs().Kill(r.b.Context(), name))
	}
	if slices.Contains(programs, "scheduler") {
		_, err := r.Kubectl(r.b.Context(), "", "delete", "lease", "--namespace="+keys.SystemNamespace, keys.SchedulerLease)
		Check(r.b, err)
	}
}

// request returns the i'th of a set of requests, which last from 1 to 8 hours.
func (r *rig) request(i, gpus int) plugin.Request {
	return plugin.Request{Name: fmt.Sprint("r", i), Type: "h100", GPUs: gpus, Duration: time.Duration(60+i*7919%420) * time.Minute, Disk: "none"}
}

func (r *rig) create(i int, request plugin.Request) error {
	pod, err := r.user.Pod(request)
	if err == nil {
		_, err = r.people[i%len(r.people)].CoreV1().Pods(namespace).Create(r.b.Context(), pod, metav1.CreateOptions{})
	}
	return err
}

func (r *rig) reserve(from, to, gpus int) {
	inParallel(r.b, from, to, func(i int) error { return r.create(i, r.request(i, gpus)) })
}

// forPeer stops our components, and returns a function that makes the same pods for the stock scheduler.
func (r *rig) forPeer(gpus int) func(from, to int) {
	model, err := r.user.Pod(r.request(0, gpus))
	Check(r.b, err)
	model, err = r.user.Admit(r.b.Context(), model)
	Check(r.b, err)
	r.kill("webhook", "controller")
	Update(r.b, r.World, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}}, func(ns *corev1.Namespace) { delete(ns.Labels, keys.Enabled) })
	r.settle()
	return func(from, to int) {
		inParallel(r.b, from, to, func(i int) (err error) {
			name, members := fmt.Sprint("r", i), max(gpus/8, 1)
			pod := model.DeepCopy()
			pod.UID, pod.Labels[keys.Reservation], pod.Spec.SchedulerName = "", name, corev1.DefaultSchedulerName
			if members > 1 {
				pod.Spec.SchedulingGroup = &corev1.PodSchedulingGroup{PodGroupName: &name}
				err = r.Admin.Create(r.b.Context(), &schedulingv1beta1.PodGroup{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}, Spec: schedulingv1beta1.PodGroupSpec{
					SchedulingPolicy: schedulingv1beta1.PodGroupSchedulingPolicy{Gang: &schedulingv1beta1.GangSchedulingPolicy{MinCount: int32(members)}},
				}})
			}
			for rank := range members {
				pod.Name = keys.Hostname(name, rank)
				err = errors.Join(err, r.Admin.Create(r.b.Context(), pod.DeepCopy()))
			}
			return err
		})
	}
}

// startPeer runs the stock scheduler with its client's rate limit lifted.
func (r *rig) startPeer(flags ...string) error {
	return r.Programs().Add("kube-scheduler", supervise.Program{Argv: append([]string{
		r.Tool("kube-scheduler"), "--kubeconfig=" + r.InnerKubeconfig("kube-scheduler"), "--leader-elect=false", "--secure-port=0", "--kube-api-qps=100000", "--kube-api-burst=100000",
	}, flags...)})
}

// watch notes the first time that each pod with some fields has some metadata.
func (r *rig) watch(fields string, holds func(*metav1.PartialObjectMetadata) bool) {
	config, err := r.Config("admin")
	Check(r.b, err)
	informer := metadatainformer.NewFilteredMetadataInformer(metadata.NewForConfigOrDie(config), corev1.SchemeGroupVersion.WithResource("pods"), namespace, 0, nil,
		func(options *metav1.ListOptions) { options.FieldSelector = fields }).Informer()
	watched, seen := make(chan time.Time, 100_000), map[string]bool{}
	see := func(object any) {
		if pod, _ := object.(*metav1.PartialObjectMetadata); !seen[pod.Name] && holds(pod) {
			seen[pod.Name] = true
			watched <- time.Now()
		}
	}
	_, err = informer.AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: see, UpdateFunc: func(_, after any) { see(after) }})
	Check(r.b, err)
	go informer.RunWithContext(r.b.Context())
	cache.WaitForCacheSync(r.b.Context().Done(), informer.HasSynced)
	r.watched = watched
}

func (r *rig) watchBinds() {
	r.watch("spec.nodeName!=", func(*metav1.PartialObjectMetadata) bool { return true })
}

// await returns the times of the first and last of the next changes.
func (r *rig) await(count int) (first, last time.Time) {
	for i := range count {
		select {
		case last = <-r.watched:
			first = cmp.Or(first, last)
		case <-time.After(3 * time.Minute):
			r.b.Fatalf("only %d of %d came", i, count)
		}
	}
	return first, last
}

// cpu returns the processor time that programs have used.
func (r *rig) cpu(programs ...string) (total time.Duration) {
	for _, name := range programs {
		threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", r.Programs().PID(name)))
		for _, thread := range threads {
			var nanoseconds time.Duration
			text, _ := os.ReadFile(thread)
			_, _ = fmt.Sscan(string(text), &nanoseconds) // A thread can end.
			total += nanoseconds
		}
	}
	return total
}

// peakMemory returns the most that a program has had resident, in MiB.
func (r *rig) peakMemory(program string) (mebibytes float64) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", r.Programs().PID(program)))
	_, line, _ := strings.Cut(string(status), "VmHWM:")
	_, scanErr := fmt.Sscan(line, &mebibytes)
	Check(r.b, cmp.Or(err, scanErr))
	return mebibytes / 1024
}

// settle waits until the cluster has had a second and a half with little to do.
func (r *rig) settle() {
	used := func() time.Duration { return r.cpu("kube-apiserver", "kube-scheduler", "scheduler", "controller") }
	for before := -time.Hour; used()-before > 150*time.Millisecond; time.Sleep(1500 * time.Millisecond) {
		before = used()
	}
}
