// Package extender lets the cluster's own scheduler keep other GPU pods off the
// nodes that a promise needs.
package extender

import (
	"context"
	"encoding/json"
	"net/http"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/component-helpers/resource"
	extenderv1 "k8s.io/kube-scheduler/extender/v1"

	"github.com/kubectl-gpu/kubectl-gpu/api/clientset"
	"github.com/kubectl-gpu/kubectl-gpu/api/hardware"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
)

// maxBody is far above a pod and the names of 5,000 nodes.
const maxBody = 16 << 20

// Extender answers from the plan checkpoint.
type Extender struct {
	held atomic.Pointer[map[string]bool]
}

// Serve follows the plans, and answers on address until ctx ends.
func Serve(ctx context.Context, custom *clientset.Clientset, address string) error {
	e := &Extender{}
	e.held.Store(&map[string]bool{})
	plans := clientset.Informer(custom.Plans, &v1alpha1.GPUPlan{})
	refresh := func(any) {
		var list v1alpha1.GPUPlanList
		for _, object := range plans.GetStore().List() {
			if plan, ok := object.(*v1alpha1.GPUPlan); ok {
				list.Items = append(list.Items, *plan)
			}
		}
		e.held.Store(new(list.HeldNodes()))
	}
	registration, err := plans.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc: refresh, DeleteFunc: refresh, UpdateFunc: func(_, plan any) { refresh(plan) },
	})
	if err != nil {
		return err
	}
	go plans.RunWithContext(ctx)
	if !cache.WaitForCacheSync(ctx.Done(), registration.HasSynced) {
		return ctx.Err()
	}
	mux := http.NewServeMux()
	mux.Handle("POST /filter", handler(e.filter))
	mux.Handle("POST /prioritize", handler(e.prioritize))
	mux.HandleFunc("GET /healthz", func(http.ResponseWriter, *http.Request) {})
	server := &http.Server{Addr: address, Handler: mux, ReadHeaderTimeout: 10 * time.Second}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	if err := server.ListenAndServe(); ctx.Err() == nil {
		return err
	}
	return nil
}

func handler[T any](answer func(pod *corev1.Pod, nodes []string) T) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var args extenderv1.ExtenderArgs
		if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxBody)).Decode(&args); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		if args.Pod == nil || args.NodeNames == nil {
			http.Error(w, "a pod and node names are needed; set nodeCacheCapable: true", http.StatusBadRequest)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(answer(args.Pod, *args.NodeNames)) // The caller has gone.
	}
}

// filter refuses held nodes to pods that ask for GPUs.
func (e *Extender) filter(pod *corev1.Pod, nodes []string) extenderv1.ExtenderFilterResult {
	wantsGPUs := false
	for name := range resource.PodRequests(pod, resource.PodResourcesOptions{}) {
		wantsGPUs = wantsGPUs || hardware.IsDevice(name)
	}
	held, allowed := *e.held.Load(), []string{}
	result := extenderv1.ExtenderFilterResult{NodeNames: &allowed, FailedAndUnresolvableNodes: extenderv1.FailedNodesMap{}}
	for _, node := range nodes {
		if wantsGPUs && held[node] {
			result.FailedAndUnresolvableNodes[node] = "node is held for a kubectl gpu reservation"
		} else {
			allowed = append(allowed, node)
		}
	}
	return result
}

// prioritize steers every pod away from held nodes, whose CPU and memory a box needs too.
func (e *Extender) prioritize(_ *corev1.Pod, nodes []string) extenderv1.HostPriorityList {
	held := *e.held.Load()
	scores := make(extenderv1.HostPriorityList, len(nodes))
	for i, node := range nodes {
		if scores[i].Host = node; !held[node] {
			scores[i].Score = extenderv1.MaxExtenderPriority
		}
	}
	return scores
}
