// Package reslice drives NVIDIA's mig-manager to the layouts that the scheduler
// asks for. All that it needs to resume is in an annotation on the node.
package reslice

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/events"
	"k8s.io/component-helpers/resource"
	"k8s.io/utils/clock"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/kubectl-gpu/kubectl-gpu/api/hardware"
	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/mig"
	"github.com/kubectl-gpu/kubectl-gpu/api/reservation"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
	"github.com/kubectl-gpu/kubectl-gpu/controller/boxes"
)

// Controller reconciles one node's layout.
type Controller struct {
	Client client.Client
	API    client.Reader
	Events events.EventRecorder
	Clock  clock.PassiveClock
}

// Setup registers the controller.
func (c *Controller) Setup(manager ctrl.Manager) error {
	named := func(name string) reconcile.Request {
		return reconcile.Request{NamespacedName: client.ObjectKey{Name: name}}
	}
	return ctrl.NewControllerManagedBy(manager).Named("reslice").
		For(&corev1.Node{}, builder.WithPredicates(predicate.NewPredicateFuncs(func(node client.Object) bool { return node.GetAnnotations()[keys.Reslicing] != "" }))).
		Watches(&v1alpha1.GPUPlan{}, handler.EnqueueRequestsFromMapFunc(func(_ context.Context, object client.Object) (requests []reconcile.Request) {
			plan, _ := object.(*v1alpha1.GPUPlan)
			for _, layout := range plan.Layouts {
				requests = append(requests, named(layout.Node))
			}
			return requests
		})).
		Complete(c)
}

// Reconcile implements reconcile.Reconciler.
func (c *Controller) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	var node corev1.Node
	var policies v1alpha1.GPUPolicyList
	var plans v1alpha1.GPUPlanList
	if err := cmp.Or(c.Client.Get(ctx, request.NamespacedName, &node), c.Client.List(ctx, &policies), c.Client.List(ctx, &plans, client.UnsafeDisableDeepCopy)); err != nil {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	s := &step{Controller: c, node: node.DeepCopy(), note: hardware.ReslicingOf(&node), policy: policies.Settings().MIG, now: c.Clock.Now()}
	var result reconcile.Result
	if s.note.UnderWay() {
		next, err := s.advance(ctx)
		if result.RequeueAfter = max(next.Sub(s.now), 0); err != nil {
			return reconcile.Result{}, err
		}
	} else {
		s.begin(plans.Items)
	}
	if !s.note.Began.IsZero() {
		note, _ := json.Marshal(s.note) // Times and numbers always encode.
		metav1.SetMetaDataAnnotation(&s.node.ObjectMeta, keys.Reslicing, string(note))
	}
	return result, boxes.PatchNode(ctx, c.Client, &node, s.node)
}

// step edits a node and its note.
type step struct {
	*Controller
	node   *corev1.Node
	note   hardware.Reslicing
	policy v1alpha1.MIGPolicy
	now    time.Time
}

// begin takes up a new request. It cordons the node, since a taint would also
// keep away the DaemonSets that mig-manager restarts.
func (s *step) begin(plans []v1alpha1.GPUPlan) {
	if s.node.Spec.Unschedulable {
		return
	}
	s.note.Failure = "" // An admin has put the node back.
	for _, plan := range plans {
		for _, asked := range plan.Layouts {
			if asked.Node == s.node.Name && asked.Asked.After(s.note.Asked) && s.now.Sub(asked.Asked.Time) < v1alpha1.LayoutPatience {
				s.note, s.node.Spec.Unschedulable = hardware.Reslicing{Sliced: asked.Sliced, Asked: asked.Asked.Time, Began: s.now}, true
			}
		}
	}
}

// advance takes a change on, and returns when to look again.
func (s *step) advance(ctx context.Context) (time.Time, error) {
	deadline := s.note.Began.Add(s.policy.ConfigDelay.D() + s.policy.Timeout.D())
	model := mig.ModelOf(s.node.Labels[hardware.ProductLabel])
	if s.note.Config == "" {
		if model == nil {
			return s.fail("its product label has changed"), nil
		}
		layout, err := model.Parse(hardware.GPUCount(s.node, hardware.NVIDIAGPU), s.note.Sliced)
		if err != nil {
			return s.fail(err.Error()), nil
		}
		return s.ask(ctx, layout, deadline)
	}
	state, has := s.node.Labels[hardware.MIGStateLabel], hardware.Devices(s.node.Status.Allocatable)
	switch {
	case state == "failed":
		return s.fail("mig-manager could not apply " + s.note.Config + "; its log says why"), nil
	case state == "success" && maps.Equal(has, s.note.Devices):
		s.Events.Eventf(s.node, nil, corev1.EventTypeNormal, "Resliced", "Reslicing", "It now has %v", has)
		return s.finish(), nil
	case s.now.Before(deadline):
		return deadline, nil
	case state == "":
		return s.fail("mig-manager did not answer; check that it runs on the node"), nil
	}
	return s.fail(fmt.Sprintf("mig-manager says %s, but the node offers %v and not %v", state, has, s.note.Devices)), nil
}

// ask gives mig-manager the layout's name, once it can know that name.
func (s *step) ask(ctx context.Context, layout mig.Layout, deadline time.Time) (time.Time, error) {
	// It acts only when the label changes, so a second try needs a second name.
	name := layout.Name()
	if s.node.Labels[hardware.MIGConfigLabel] == name {
		name += "-again"
	}
	added, err := s.ensureConfig(ctx, name, layout)
	switch known := added.Add(s.policy.ConfigDelay.D()); {
	case errors.Is(err, errConfig), err != nil && !s.now.Before(deadline):
		return s.fail(err.Error()), nil
	case err != nil:
		return time.Time{}, err
	case s.now.Before(known):
		return known, nil
	}
	// mig-manager destroys slices under their pods, so this is asked past the cache, at the last moment.
	var pods corev1.PodList
	if err := s.API.List(ctx, &pods, client.MatchingFields{"spec.nodeName": s.node.Name}); err != nil {
		return time.Time{}, err
	}
	inUse := slices.ContainsFunc(pods.Items, func(pod corev1.Pod) bool {
		return !reservation.Stopped(&pod) && len(pod.Spec.ResourceClaims)+len(hardware.Devices(resource.PodRequests(&pod, resource.PodResourcesOptions{}))) > 0
	})
	if inUse || !s.node.Spec.Unschedulable {
		return s.finish(), nil
	}
	// The state does not say which layout it is for, so the old one must go.
	delete(s.node.Labels, hardware.MIGStateLabel)
	s.node.Labels[hardware.MIGConfigLabel], s.note.Config, s.note.Devices = name, name, layout.Devices()
	return deadline, nil
}

func (s *step) finish() (never time.Time) {
	s.note.Ended, s.node.Spec.Unschedulable = s.now, false
	return never
}

// fail leaves the node cordoned, until an admin has looked at it.
func (s *step) fail(why string) (never time.Time) {
	s.note.Ended, s.note.Failure, s.node.Spec.Unschedulable = s.now, why, true
	s.Events.Eventf(s.node, nil, corev1.EventTypeWarning, "ReslicingFailed", "Reslicing", "%.800s. Uncordon the node to put it back.", why)
	return never
}
