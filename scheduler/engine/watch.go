package engine

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/kubectl-gpu/kubectl-gpu/api/clientset"
	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/reservation"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
)

// Start has the engine follow the framework's informers, and plan once they
// have filled. The framework starts them only in the leader, so a standby
// neither plans nor writes.
func (e *Engine) Start(ctx context.Context) error {
	core := e.Informers.Core().V1()
	var w watches
	follow(&w, core.Pods().Informer(), e.onPod)
	follow(&w, core.Nodes().Informer(), func(node *corev1.Node, exists bool) { e.post(func() { e.setNode(node, exists) }) })
	follow(&w, core.Namespaces().Informer(), func(ns *corev1.Namespace, _ bool) { e.post(func() { e.recheckNamespace(ns.Name) }) })
	follow(&w, core.PersistentVolumeClaims().Informer(), func(claim *corev1.PersistentVolumeClaim, _ bool) { e.post(func() { e.recheckClaim(claim.Name) }) })
	follow(&w, core.PersistentVolumes().Informer(), func(volume *corev1.PersistentVolume, _ bool) {
		if claim := volume.Spec.ClaimRef; claim != nil {
			e.post(func() { e.recheckClaim(claim.Name) })
		}
	})
	frameworkSynced := w.synced

	gpuTypes := clientset.Informer(e.Custom.Types, &v1alpha1.GPUType{})
	policies := clientset.Informer(e.Custom.Policies, &v1alpha1.GPUPolicy{})
	disks := clientset.Informer(e.Custom.Disks(""), &v1alpha1.Disk{})
	follow(&w, disks, func(disk *v1alpha1.Disk, exists bool) { e.post(func() { e.setDisk(disk, exists) }) })
	follow(&w, gpuTypes, func(t *v1alpha1.GPUType, exists bool) { e.post(func() { e.setType(t, exists) }) })
	follow(&w, policies, func(policy *v1alpha1.GPUPolicy, exists bool) {
		if !exists {
			policy = &v1alpha1.GPUPolicy{}
		}
		e.post(func() { e.setPolicy(policy.Spec) })
	})
	if w.err != nil {
		return w.err
	}
	go func() {
		if !cache.WaitForCacheSync(ctx.Done(), frameworkSynced...) {
			return
		}
		go gpuTypes.RunWithContext(ctx)
		go disks.RunWithContext(ctx)
		go policies.RunWithContext(ctx)
		err := wait.PollUntilContextCancel(ctx, retryAfter, true, func(ctx context.Context) (bool, error) {
			err := e.loadCheckpoint(ctx)
			if err != nil {
				klog.ErrorS(err, "Cannot read the plan")
			}
			return err == nil, nil
		})
		if err == nil && cache.WaitForCacheSync(ctx.Done(), w.synced...) {
			e.run(ctx)
		}
	}()
	return nil
}

type watches struct {
	synced []cache.InformerSynced
	err    error
}

// follow calls changed for every version of an informer's objects.
func follow[T metav1.Object](w *watches, informer cache.SharedIndexInformer, changed func(object T, exists bool)) {
	registration, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc: func(added any) { notify(added, true, changed) },
		UpdateFunc: func(before, after any) {
			// After a gap in the watch, one update can hide a delete and a create.
			if old, updated := before.(T), after.(T); old.GetUID() != updated.GetUID() { //nolint:forcetypeassert // The informer holds only T.
				changed(old, false)
			}
			notify(after, true, changed)
		},
		DeleteFunc: func(deleted any) { notify(deleted, false, changed) },
	})
	if w.err = errors.Join(w.err, err); err == nil {
		w.synced = append(w.synced, registration.HasSynced)
	}
}

func notify[T any](object any, exists bool, changed func(T, bool)) {
	if tombstone, ok := object.(cache.DeletedFinalStateUnknown); ok {
		object = tombstone.Obj
	}
	if typed, ok := object.(T); ok {
		changed(typed, exists)
	}
}

// onPod runs on the informer's goroutine. That informer drops a pod when it
// stops, which is also when its GPUs come free.
func (e *Engine) onPod(pod *corev1.Pod, exists bool) {
	if !exists && pod.Spec.NodeName != "" {
		// A successor that set off before the framework saw this would be refused its node.
		for tries := 0; e.InCache(pod) && tries < 1000; tries++ {
			time.Sleep(200 * time.Microsecond)
		}
	}
	e.post(func() { e.setPod(pod, exists) })
}

// setPod files a pod as a reservation's member, or as a stranger on its node.
func (e *Engine) setPod(pod *corev1.Pod, exists bool) {
	ours := exists && e.isOurs(pod)
	e.setStranger(pod, exists && !ours)
	uid := reservation.UID(pod)
	found := e.entries[uid]
	switch {
	case ours && found == nil:
		found = newEntry(uid)
		e.entries[uid] = found
		fallthrough
	case ours:
		found.pods[pod.UID] = pod
	case found != nil && found.pods[pod.UID] != nil:
		delete(found.pods, pod.UID)
	default:
		return
	}
	e.stale.Insert(found)
}

// isOurs reports whether the plan can rely on pod's terms. Only in an enabled
// namespace has the webhook checked them.
func (e *Engine) isOurs(pod *corev1.Pod) bool {
	if !reservation.IsBox(pod) || !e.enabled(pod.Namespace) {
		return false
	}
	live, err := reservation.From([]*corev1.Pod{pod})
	return err == nil && (pod.Spec.NodeName == "" || live.StartedAt != nil && live.ExpiresAt != nil)
}

func (e *Engine) enabled(namespace string) bool {
	ns, err := e.Informers.Core().V1().Namespaces().Lister().Get(namespace)
	return err == nil && ns.Labels[keys.Enabled] == "true"
}

func (e *Engine) recheckNamespace(name string) {
	pods, _ := e.Informers.Core().V1().Pods().Lister().Pods(name).List(labels.Everything()) // A cache cannot fail.
	for _, pod := range pods {
		found := e.entries[reservation.UID(pod)]
		if known := found != nil && found.pods[pod.UID] != nil; reservation.IsBox(pod) && known != e.enabled(name) {
			e.setPod(pod, true)
		}
	}
}

func (e *Engine) setType(t *v1alpha1.GPUType, exists bool) {
	old := e.types[t.Name]
	if e.types[t.Name] = t; !exists {
		delete(e.types, t.Name)
	}
	if !exists || old == nil || !equality.Semantic.DeepEqual(old.Spec, t.Spec) {
		e.staleNodes.Insert(slices.Collect(maps.Keys(e.nodes))...)
		clear(e.status.counts)
		e.status.stale = true
	}
}
