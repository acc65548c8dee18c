//go:build bench

package bench

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	admissionv1 "k8s.io/api/admission/v1"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
	. "github.com/kubectl-gpu/kubectl-gpu/e2e/harness"
	plugin "github.com/kubectl-gpu/kubectl-gpu/plugin/client"
)

// BenchmarkScale runs 20,000 boxes and queues 5,000 on 5,000 nodes, and a tenth of that.
func BenchmarkScale(b *testing.B) {
	for _, nodes := range []int{500, 5000} {
		b.Run(strconv.Itoa(nodes), func(b *testing.B) {
			r := newRig(b, nodes)
			r.reserve(0, 5*nodes, 2)
			r.settle()
			r.watch("", func(pod *metav1.PartialObjectMetadata) bool { return pod.Annotations[keys.StartBy] != "" })
			began := time.Now()
			Check(b, r.Programs().Start("scheduler"))
			_, last := r.await(5 * nodes)
			r.settle()
			fmt.Printf("%s: all bound or promised in %.1f s; peak MiB: scheduler %.0f, controller %.0f, webhook %.0f\n",
				b.Name(), last.Sub(began).Seconds(), r.peakMemory("scheduler"), r.peakMemory("controller"), r.peakMemory("webhook"))

			const idle = 35 * time.Second // The figures are worked out again every 30 s.
			writes, used := r.writes(), r.cpu("scheduler", "controller", "webhook")
			time.Sleep(idle)
			fmt.Printf("%s: idle, %d writes other than leases, and %.1f%% of a core\n",
				b.Name(), r.writes()-writes, 100*(r.cpu("scheduler", "controller", "webhook")-used).Seconds()/idle.Seconds())

			// Both start on the cluster as it now is. The peer has no queue, which favours it.
			r.kill("scheduler")
			Check(b, cmp.Or(r.Programs().Start("scheduler"), r.startPeer()))
			time.Sleep(3 * time.Second)
			r.settle()
			fmt.Printf("%s: peak MiB after a restart: %.0f against the peer's %.0f\n", b.Name(), r.peakMemory("scheduler"), r.peakMemory("kube-scheduler"))
		})
	}
}

var writeCount = regexp.MustCompile(`(?m)^apiserver_request_total\{.*resource="(\w+)".*verb="(?:POST|PUT|PATCH|APPLY|DELETE)".*\} (\d+)$`)

// writes returns how many the API server has had, other than of leases.
func (r *rig) writes() (total int) {
	metrics, err := r.Kubectl(r.b.Context(), "", "get", "--raw=/metrics")
	Check(r.b, err)
	for _, line := range writeCount.FindAllStringSubmatch(metrics, -1) {
		if count, _ := strconv.Atoi(line[2]); line[1] != "leases" {
			total += count
		}
	}
	return total
}

// BenchmarkBursts times many things that happen at one moment.
func BenchmarkBursts(b *testing.B) {
	started := func(b *testing.B, nodes int) *rig {
		r := newRig(b, nodes)
		Check(b, cmp.Or(r.Programs().Start("scheduler"), r.WaitUntilReady(b.Context())))
		return r
	}
	b.Run("Reserve", func(b *testing.B) {
		r := started(b, 25)
		r.watch("", func(pod *metav1.PartialObjectMetadata) bool { return pod.Annotations[keys.StartBy] != "" })
		var times samples
		for range 5 {
			r.settle()
			began := time.Now()
			var all errgroup.Group
			for i := range 200 {
				all.Go(func() error { return r.create(i, r.request(i, 2)) })
			}
			Check(b, all.Wait())
			_, last := r.await(200)
			times = append(times, last.Sub(began))
			Check(b, r.Admin.DeleteAllOf(b.Context(), &corev1.Pod{}, client.InNamespace(namespace), client.GracePeriodSeconds(0)))
		}
		fmt.Printf("%s: 200 people, half of whom must wait, all have a box or a promise in %v\n", b.Name(), times)
	})
	b.Run("Webhook", func(b *testing.B) {
		r := started(b, 250)
		r.reserve(0, 1000, 2)
		r.settle()
		times := r.callWebhook(1000, 10*time.Millisecond)
		fmt.Printf("%s: at 100 requests a second %v, 99th percentile %v\n", b.Name(), times, slices.Sorted(slices.Values(times))[len(times)*99/100])
	})
	b.Run("Expire", func(b *testing.B) {
		r := started(b, 250)
		Check(b, r.Programs().Start("kwok"))
		// Simulated boxes never stop themselves, so with the sandbox's short grace their deletion would be timed too.
		r.SetPolicy(b, func(policy *v1alpha1.GPUPolicySpec) { policy.Grace = "2m" })
		end := time.Now().Add(40 * time.Second).Truncate(time.Second)
		inParallel(b, 0, 1000, func(i int) error {
			return r.create(i, plugin.Request{Name: fmt.Sprint("r", i), Type: "h100", Until: end, Disk: "none"})
		})
		r.watch("spec.nodeName!=", func(pod *metav1.PartialObjectMetadata) bool { return pod.Annotations[keys.EndReason] != "" })
		_, last := r.await(1000)
		fmt.Printf("%s: the last of 1,000 was told to stop %.1f s after its time\n", b.Name(), last.Sub(end).Seconds())
	})
}

// callWebhook sends requests at a steady rate as the API server would, and returns their times.
func (r *rig) callWebhook(count int, interval time.Duration) samples {
	var config admissionregistrationv1.MutatingWebhookConfiguration
	Check(r.b, r.Admin.Get(r.b.Context(), client.ObjectKey{Name: "0-kubectl-gpu"}, &config))
	hook := config.Webhooks[0].ClientConfig
	caller, err := rest.HTTPClientFor(&rest.Config{TLSClientConfig: rest.TLSClientConfig{CAData: hook.CABundle}})
	Check(r.b, err)
	times, tick := make(samples, count), time.Tick(interval)
	var all errgroup.Group
	for i := range count {
		pod, err := r.user.Pod(r.request(100_000+i, 2))
		Check(r.b, err)
		body, err := json.Marshal(admissionv1.AdmissionReview{Request: &admissionv1.AdmissionRequest{
			Namespace: namespace, Object: runtime.RawExtension{Object: pod}, UserInfo: authenticationv1.UserInfo{Username: fmt.Sprint("person", i%1000)},
		}})
		Check(r.b, err)
		<-tick
		all.Go(func() error {
			began := time.Now()
			response, err := caller.Post(*hook.URL, "application/json", bytes.NewReader(body))
			if err != nil {
				return err
			}
			defer response.Body.Close()
			answer, err := io.ReadAll(response.Body)
			times[i] = time.Since(began)
			return cmp.Or(err, Want(bytes.Contains(answer, []byte(`"allowed":true`)), "the webhook said %s", answer))
		})
	}
	Check(r.b, all.Wait())
	return times
}
