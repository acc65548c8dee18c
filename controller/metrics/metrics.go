// Package metrics exports the fleet's figures to Prometheus, from the leading controller.
package metrics

import (
	"context"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/kubectl-gpu/kubectl-gpu/api/clientset"
	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/reservation"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
)

func histogram(name, help string, first, factor float64, count int) *prometheus.HistogramVec {
	return prometheus.NewHistogramVec(prometheus.HistogramOpts{Name: "kubectl_gpu_" + name, Help: help, Buckets: prometheus.ExponentialBuckets(first, factor, count)}, []string{"type"})
}

func counter(name, help string, labels ...string) *prometheus.CounterVec {
	return prometheus.NewCounterVec(prometheus.CounterOpts{Name: "kubectl_gpu_" + name, Help: help}, append([]string{"type"}, labels...))
}

func gauge(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("kubectl_gpu_"+name, help, append([]string{"type"}, labels...), nil)
}

var (
	wait      = histogram("wait_seconds", "Time in the queue.", 1, 3, 13)
	start     = histogram("start_seconds", "Time from the bind until the box is up.", 0.5, 2, 12)
	expiryLag = histogram("expiry_lag_seconds", "Time past its end and grace that an expired box kept its GPUs.", 0.5, 2, 12)
	missed    = counter("promises_missed_total", "Reservations that started after their promise.")
	ended     = counter("ended_total", "Reservations that ended, by outcome.", "state")

	units     = gauge("units", "GPUs, slices or CPUs, by state.", "state")
	queued    = gauge("queued", "Reservations that wait.")
	delayed   = gauge("promises_delayed", "Waiting reservations whose promise cannot be kept.")
	box       = gauge("box_info", "A box that holds a node, to join with DCGM's figures.", "box_namespace", "box_pod", "reservation", "owner")
	scheduler = prometheus.NewDesc("kubectl_gpu_scheduler_up", "1 while a scheduler holds the lease.", nil, nil)
)

// Changed counts a reservation's move from one recorded state to another.
func Changed(before v1alpha1.State, r *v1alpha1.Reservation, now time.Time) {
	if r.StartedAt != nil && !before.Up() && (r.State.Up() || r.State.Final()) {
		if wait.WithLabelValues(r.Type).Observe(r.Wait().Seconds()); r.PromiseMissed() {
			missed.WithLabelValues(r.Type).Inc()
		}
		if r.State.Up() {
			start.WithLabelValues(r.Type).Observe(now.Sub(r.StartedAt.Time).Seconds())
		}
	}
	if r.State.Final() {
		ended.WithLabelValues(r.Type, string(r.State)).Inc()
	}
}

// Freed counts the clearing away of an expired box.
func Freed(live *reservation.Live, now time.Time) {
	if live.State == v1alpha1.Expired && live.ExpiresAt != nil {
		allowed := live.Terms.Grace.D() + live.Terms.Collect.D()
		expiryLag.WithLabelValues(live.Type).Observe(max(now.Sub(live.ExpiresAt.Time)-allowed, 0).Seconds())
	}
}

// Setup registers the metrics once this replica leads, so that none is counted twice.
func Setup(m ctrl.Manager) error {
	return m.Add(manager.RunnableFunc(func(ctx context.Context) error {
		metrics.Registry.MustRegister(wait, start, expiryLag, missed, ended, &fleet{ctx, m.GetClient(), m.GetAPIReader()})
		<-ctx.Done()
		return nil
	}))
}

// fleet reads the cache at each scrape.
type fleet struct {
	ctx        context.Context
	cache, api client.Reader
}

func (*fleet) Describe(descriptions chan<- *prometheus.Desc) {
	for _, description := range []*prometheus.Desc{units, queued, delayed, box, scheduler} {
		descriptions <- description
	}
}

func (f *fleet) Collect(samples chan<- prometheus.Metric) {
	var types v1alpha1.GPUTypeList
	var plans v1alpha1.GPUPlanList
	var pods corev1.PodList
	for _, list := range []client.ObjectList{&types, &plans, &pods} {
		if err := f.cache.List(f.ctx, list, client.UnsafeDisableDeepCopy); err != nil {
			samples <- prometheus.NewInvalidMetric(units, err)
			return
		}
	}
	set := func(description *prometheus.Desc, value int, labels ...string) {
		samples <- prometheus.MustNewConstMetric(description, prometheus.GaugeValue, float64(value), labels...)
	}
	var lease coordinationv1.Lease
	err := f.api.Get(f.ctx, client.ObjectKey{Namespace: keys.SystemNamespace, Name: keys.SchedulerLease}, &lease)
	set(scheduler, map[bool]int{true: 1}[err == nil && clientset.IsHeld(&lease, time.Now())])
	for _, t := range types.Items {
		if s := t.Status; t.Name != v1alpha1.ReaderType {
			set(units, s.Free, t.Name, "free")
			set(units, s.Unavailable, t.Name, "unavailable")
			set(units, s.Total-s.Free-s.Unavailable, t.Name, "used")
			set(queued, s.Queued, t.Name)
			// An alert on a rise needs the counter to be there at zero first.
			missed.WithLabelValues(t.Name)
			ended.WithLabelValues(t.Name, string(v1alpha1.Failed))
		}
	}
	for _, plan := range plans.Items {
		count := 0
		for _, booking := range plan.Bookings {
			if strings.HasPrefix(booking.Reason, v1alpha1.Delayed) {
				count++
			}
		}
		set(delayed, count, plan.Name)
	}
	for i := range pods.Items {
		pod := &pods.Items[i]
		if terms, err := keys.ParseTerms(pod.Annotations[keys.TermsKey]); err == nil && pod.Spec.NodeName != "" && !reservation.Stopped(pod) {
			set(box, 1, terms.Type, pod.Namespace, pod.Name, pod.Labels[keys.Reservation], pod.Annotations[keys.Owner])
		}
	}
}
