//go:build bench

package bench

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	. "github.com/kubectl-gpu/kubectl-gpu/e2e/harness"
)

// BenchmarkSchedulers fills a cluster from pods that already wait, and then frees
// one place at a time with 500 pods queued. Each side has a new cluster of its own.
func BenchmarkSchedulers(b *testing.B) {
	const gate = "--feature-gates=GenericWorkload=true"
	for _, work := range []struct {
		name               string
		nodes, count, gpus int
	}{{"Boxes", 1000, 4000, 2}, {"Gangs", 2000, 500, 32}} {
		members := max(work.gpus/8, 1)
		measure := func(r *rig, program string, add func(from, to int), begin func() error) {
			add(0, work.count)
			r.settle()
			r.fill(work.count*members, begin)
			add(work.count, work.count+500/members)
			r.settle()
			r.handOver(program, members)
		}
		b.Run(work.name+"/Ours", func(b *testing.B) {
			r := newRig(b, work.nodes)
			measure(r, "scheduler", func(from, to int) { r.reserve(from, to, work.gpus) }, func() error { return r.Programs().Start("scheduler") })
		})
		b.Run(work.name+"/Peer", func(b *testing.B) {
			var apiFlags, flags []string
			if members > 1 {
				apiFlags, flags = []string{gate, "--runtime-config=scheduling.k8s.io/v1beta1=true"}, []string{gate}
			}
			r := newRig(b, work.nodes, apiFlags...)
			measure(r, "kube-scheduler", r.forPeer(work.gpus), func() error { return r.startPeer(flags...) })
		})
	}
	b.Run("Boxes/Limit", func(b *testing.B) {
		r := newRig(b, 1000)
		r.forPeer(2)(0, 4000)
		r.settle()
		config, err := r.Config("admin")
		Check(b, err)
		pods := kubernetes.NewForConfigOrDie(config).CoreV1().Pods(namespace)
		r.fill(4000, func() error {
			inParallel(b, 0, 4000, func(i int) error {
				return pods.Bind(b.Context(), &corev1.Binding{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("r", i, "-0")}, Target: corev1.ObjectReference{Name: fmt.Sprint("node-", i/4)}}, metav1.CreateOptions{})
			})
			return nil
		})
	})
}

var programs = []string{"kube-apiserver", "etcd", "kube-controller-manager", "kube-scheduler", "scheduler", "controller", "webhook"}

// fill returns the time from a scheduler's start until it has bound some pods.
func (r *rig) fill(pods int, begin func() error) time.Duration {
	r.watchBinds()
	before := map[string]time.Duration{}
	for _, name := range programs {
		before[name] = r.cpu(name)
	}
	began := time.Now()
	Check(r.b, begin())
	first, last := r.await(pods)
	shares := ""
	for _, name := range programs {
		if used := r.cpu(name) - before[name]; used > 0 {
			shares += fmt.Sprintf(" %s %.1f", name, used.Seconds())
		}
	}
	fmt.Printf("%s: %.0f pods/s from the first bind, %.0f from the program's start; CPU seconds:%s\n",
		r.b.Name(), float64(pods-1)/last.Sub(first).Seconds(), float64(pods)/last.Sub(began).Seconds(), shares)
	return last.Sub(began)
}

func (r *rig) handOver(program string, members int) {
	var waits, costs samples
	for i := range 7 {
		var pods corev1.PodList
		Check(r.b, r.Admin.List(r.b.Context(), &pods, client.MatchingLabels{keys.Reservation: fmt.Sprint("r", i)}))
		before, began := r.cpu(program), time.Now()
		inParallel(r.b, 0, members, func(rank int) error {
			return client.IgnoreNotFound(r.Admin.Delete(r.b.Context(), &pods.Items[rank], client.GracePeriodSeconds(0)))
		})
		_, bound := r.await(members)
		r.settle()
		waits, costs = append(waits, bound.Sub(began)), append(costs, r.cpu(program)-before)
	}
	fmt.Printf("%s: freed to successor bound %v; scheduler CPU for each %v\n", r.b.Name(), waits, costs)
}
