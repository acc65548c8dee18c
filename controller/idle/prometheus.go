package idle

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/prometheus/client_golang/api"
	prometheus "github.com/prometheus/client_golang/api/prometheus/v1"
	"github.com/prometheus/common/model"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/reservation"
)

const (
	// quietPercent is the most that a GPU shows with nothing running on it.
	quietPercent = 1
	queryTimeout = 20 * time.Second
	// Slices have only the second metric. Unless the scrape honours the exporter's
	// labels, the pod that has the GPU is in those that begin with exported_.
	query = `max by (namespace, pod, exported_namespace, exported_pod) (` +
		`max_over_time(DCGM_FI_DEV_GPU_UTIL[%[1]ds]) or 100 * max_over_time(DCGM_FI_PROF_GR_ENGINE_ACTIVE[%[1]ds]))`
)

// usage holds each pod's highest GPU utilisation over some time, in percent.
type usage map[types.NamespacedName]float64

// quiet reports whether the GPUs of every member are known not to have been used.
func (u usage) quiet(live *reservation.Live) bool {
	return !slices.ContainsFunc(live.Members(), func(pod *corev1.Pod) bool {
		percent, known := u[client.ObjectKeyFromObject(pod)]
		return !known || math.IsNaN(percent) || percent > quietPercent
	})
}

func queryUsage(ctx context.Context, address string, window time.Duration) (usage, error) {
	if address == "" {
		return nil, nil
	}
	server, err := api.NewClient(api.Config{Address: address})
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	value, _, _, err := prometheus.NewAPI(server).Query(ctx, fmt.Sprintf(query, keys.SecondsOf(window)), time.Time{})
	samples, _ := value.(model.Vector)
	use := usage{}
	for _, sample := range samples {
		labels := sample.Metric
		pod := types.NamespacedName{Namespace: string(cmp.Or(labels["exported_namespace"], labels["namespace"])), Name: string(cmp.Or(labels["exported_pod"], labels["pod"]))}
		use[pod] = max(use[pod], float64(sample.Value))
	}
	return use, err
}
