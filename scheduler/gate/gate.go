// Package gate is the scheduler framework plugin. It holds every box out of
// the scheduling queue until the engine opens its gate, steers it to the
// planned node, where the stock filters still run, and binds gangs whole.
package gate

import (
	"context"
	"errors"
	"maps"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/kubectl-gpu/kubectl-gpu/api/reservation"
)

// Name is the plugin's name in the scheduler's configuration.
const Name = "KubectlGPU"

// Gate is the plugin.
type Gate struct {
	handle fwk.Handle

	// mu guards attempts and their fields. PreEnqueue takes it under the queue's
	// lock, so it is never held across Activate.
	mu       sync.Mutex
	attempts map[types.UID]*attempt
}

var (
	_ fwk.PreEnqueuePlugin  = (*Gate)(nil)
	_ fwk.EnqueueExtensions = (*Gate)(nil)
	_ fwk.PreFilterPlugin   = (*Gate)(nil)
	_ fwk.FilterPlugin      = (*Gate)(nil)
	_ fwk.PostFilterPlugin  = (*Gate)(nil)
	_ fwk.BindPlugin        = (*Gate)(nil)
)

// Start is a reservation whose time has come.
type Start struct {
	UID types.UID
	// Pods are the members that are still to be bound.
	Pods []*corev1.Pod
	// Nodes are in order of rank.
	Nodes []string
	// Annotations is called at the moment of binding, once for a whole gang.
	Annotations func() map[string]string
}

// Refusal is a stock filter's objection to a planned node.
type Refusal struct {
	Node, Reason string
}

type attempt struct {
	Start
	// arrived holds the members that have passed PreBind. When all have, the
	// attempt is committed, and done is closed. Close also closes done.
	arrived     sets.Set[types.UID]
	committed   bool
	done        chan struct{}
	annotations map[string]string
	refusals    map[types.UID]Refusal
}

// New returns the plugin.
func New(handle fwk.Handle) *Gate {
	return &Gate{handle: handle, attempts: map[types.UID]*attempt{}}
}

// Open lets a reservation's pods through. Calling it again has them try again.
func (g *Gate) Open(start Start) {
	g.mu.Lock()
	if g.attempts[start.UID] == nil {
		g.attempts[start.UID] = &attempt{Start: start, arrived: sets.New[types.UID](), done: make(chan struct{}), refusals: map[types.UID]Refusal{}}
	}
	g.mu.Unlock()
	pods := map[string]*corev1.Pod{}
	for _, pod := range start.Pods {
		pods[pod.Name] = pod
	}
	// Activate drops a pod that the queue has not seen yet, but then the pod's
	// own PreEnqueue finds the gate open.
	g.handle.Activate(klog.Background(), pods)
}

// Close stops a reservation's pods from being bound. It returns false, and
// does nothing, if a Binding may be on its way already.
func (g *Gate) Close(uid types.UID) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if a := g.attempts[uid]; a != nil && a.committed {
		return false
	}
	g.forget(uid)
	return true
}

// Forget drops a reservation that is bound or gone.
func (g *Gate) Forget(uid types.UID) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.forget(uid)
}

func (g *Gate) forget(uid types.UID) {
	if a := g.attempts[uid]; a != nil && !a.committed {
		close(a.done)
		// A pod that waits for its volume would hold its node for ten minutes.
		for _, pod := range a.Pods {
			if binding := g.handle.GetPodInPreBind(pod.UID); binding != nil {
				binding.CancelPod(errWithdrawn.Error())
			}
		}
	}
	delete(g.attempts, uid)
}

// Refused returns an objection that still stands against one of a reservation's pods.
func (g *Gate) Refused(uid types.UID) (Refusal, bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if a := g.attempts[uid]; a != nil {
		for _, refusal := range a.refusals {
			return refusal, true
		}
	}
	return Refusal{}, false
}

// lookup returns the attempt that pod is part of, and its node.
func (g *Gate) lookup(pod *corev1.Pod) (*attempt, string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if a := g.attempts[reservation.UID(pod)]; a != nil {
		for _, member := range a.Pods {
			if member.UID == pod.UID {
				return a, a.Nodes[reservation.Rank(member)]
			}
		}
	}
	return nil, ""
}

// Name implements fwk.Plugin.
func (*Gate) Name() string { return Name }

// PreEnqueue holds a pod until its time. A held pod gets no Unschedulable
// condition, so no autoscaler buys a node for it.
func (g *Gate) PreEnqueue(_ context.Context, pod *corev1.Pod) *fwk.Status {
	if a, _ := g.lookup(pod); a == nil {
		return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, "waiting for its planned start")
	}
	return nil
}

// EventsToRegister registers none. Only Open wakes a held pod, so the cost of a
// cluster event does not grow with the queue.
func (*Gate) EventsToRegister(context.Context) ([]fwk.ClusterEventWithHint, error) {
	return []fwk.ClusterEventWithHint{}, nil
}

// PreFilter narrows the search to the planned node.
func (g *Gate) PreFilter(_ context.Context, _ fwk.CycleState, pod *corev1.Pod, _ []fwk.NodeInfo) (*fwk.PreFilterResult, *fwk.Status) {
	a, node := g.lookup(pod)
	if a == nil {
		return nil, fwk.AsStatus(errWithdrawn)
	}
	return &fwk.PreFilterResult{NodeNames: sets.New(node)}, nil
}

// PreFilterExtensions implements fwk.PreFilterPlugin.
func (*Gate) PreFilterExtensions() fwk.PreFilterExtensions { return nil }

// Filter enforces the planned node too, because a nominated node is tried
// before PreFilter's choice applies.
func (g *Gate) Filter(_ context.Context, _ fwk.CycleState, pod *corev1.Pod, info fwk.NodeInfo) *fwk.Status {
	if _, node := g.lookup(pod); node != info.Node().Name {
		return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, "not the planned node")
	}
	return nil
}

// PostFilter notes why the planned node was refused. It never preempts.
func (g *Gate) PostFilter(_ context.Context, _ fwk.CycleState, pod *corev1.Pod, statuses fwk.NodeToStatusReader) (*fwk.PostFilterResult, *fwk.Status) {
	if a, node := g.lookup(pod); a != nil {
		g.mu.Lock()
		a.refusals[pod.UID] = Refusal{Node: node, Reason: statuses.Get(node).Message()}
		g.mu.Unlock()
	}
	return nil, fwk.NewStatus(fwk.Unschedulable)
}

// errWithdrawn is an error rather than a rejection, which autoscalers act on.
var errWithdrawn = errors.New("the planned start was withdrawn")

// Bind is the gang's barrier: nobody binds until all have passed PreBind. The
// Binding carries the times, so a start is one write.
func (g *Gate) Bind(ctx context.Context, _ fwk.CycleState, pod *corev1.Pod, nodeName string) *fwk.Status {
	a, planned := g.lookup(pod)
	if a == nil || planned != nodeName {
		return fwk.AsStatus(errWithdrawn)
	}
	g.arrive(a, pod)
	select {
	case <-a.done:
	case <-ctx.Done():
		return fwk.AsStatus(ctx.Err())
	}
	g.mu.Lock()
	committed, annotations := a.committed, maps.Clone(a.annotations)
	g.mu.Unlock()
	if !committed {
		return fwk.AsStatus(errWithdrawn)
	}
	return fwk.AsStatus(g.handle.ClientSet().CoreV1().Pods(pod.Namespace).Bind(ctx, &corev1.Binding{
		ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID, Annotations: annotations},
		Target:     corev1.ObjectReference{Kind: "Node", Name: nodeName},
	}, metav1.CreateOptions{}))
}

func (g *Gate) arrive(a *attempt, pod *corev1.Pod) {
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(a.refusals, pod.UID)
	if a.arrived.Insert(pod.UID).Len() < len(a.Pods) || g.attempts[a.UID] != a {
		return
	}
	// A lone pod that tries again after an error gets fresh times.
	if !a.committed || len(a.Nodes) == 1 {
		a.annotations = a.Annotations()
	}
	if !a.committed {
		a.committed = true
		close(a.done)
	}
}
