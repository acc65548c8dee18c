// Package aws tells the cluster what only EC2 knows: when a node's Capacity Block
// ends, where it is in the network, and what an instance type with no node is like.
package aws

import (
	"context"
	"errors"
	"path"
	"strconv"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/events"
	"k8s.io/client-go/util/workqueue"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/kubectl-gpu/kubectl-gpu/api/hardware"
	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
	"github.com/kubectl-gpu/kubectl-gpu/controller/boxes"
)

const (
	refresh = 5 * time.Minute
	// EC2 can take a moment to know the block of an instance that has just been launched.
	retryUnknown = 10 * time.Second
	callTimeout  = 2 * time.Minute
)

// Controller reconciles every node at once, which takes few calls.
type Controller struct {
	Client client.Client
	Events events.EventRecorder
	// Described is given a node like those that each of the policy's instance types would make.
	Described func([]*corev1.Node)

	region string
	ec2    *ec2.Client
}

// Setup registers the controller.
func (c *Controller) Setup(manager ctrl.Manager) error {
	return ctrl.NewControllerManagedBy(manager).Named("aws").
		WithOptions(controller.Options{RateLimiter: workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](time.Second, refresh)}).
		Watches(&v1alpha1.GPUPolicy{}, boxes.EnqueueAll).
		Watches(&corev1.Node{}, boxes.EnqueueAll, boxes.OnChange(func(a, b *corev1.Node) bool { return instanceOf(a) == instanceOf(b) })).
		Complete(c)
}

// instanceOf returns a GPU node's instance id, or "". A provider id is aws:///ZONE/ID.
func instanceOf(node *corev1.Node) string {
	if id := path.Base(node.Spec.ProviderID); strings.HasPrefix(node.Spec.ProviderID, "aws:") && strings.HasPrefix(id, "i-") &&
		(hardware.HasGPUs(node) || hardware.InCapacityBlock(node)) {
		return id
	}
	return ""
}

// Reconcile implements reconcile.Reconciler. Each kind of call stands alone, so
// that one that is denied does not stop the others.
func (c *Controller) Reconcile(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
	var policies v1alpha1.GPUPolicyList
	var nodes corev1.NodeList
	if err := errors.Join(c.Client.List(ctx, &policies), c.Client.List(ctx, &nodes, client.UnsafeDisableDeepCopy)); err != nil {
		return reconcile.Result{}, err
	}
	policy := policies.Settings()
	if policy.AWS == nil {
		c.Described(nil)
		return reconcile.Result{}, nil
	}
	if policy.AWS.Region != c.region {
		loaded, err := config.LoadDefaultConfig(ctx, config.WithRegion(policy.AWS.Region), config.WithRetryMaxAttempts(5))
		if err != nil {
			return reconcile.Result{}, err
		}
		c.region, c.ec2 = policy.AWS.Region, ec2.NewFromConfig(loaded)
	}
	byInstance := map[string]*corev1.Node{}
	var all, unplaced []string
	for i := range nodes.Items {
		if node, id := &nodes.Items[i], instanceOf(&nodes.Items[i]); id != "" {
			if byInstance[id], all = node, append(all, id); node.Labels[hardware.LayerLabel+"1"] == "" {
				unplaced = append(unplaced, id)
			}
		}
	}
	calls, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	ends, endsErr := c.ends(calls, all)
	layers, layersErr := c.layers(calls, unplaced)
	described, typesErr := c.describe(calls, policy.AWS.InstanceTypes)
	if typesErr == nil || len(described) > 0 {
		c.Described(described)
	}
	err := errors.Join(endsErr, layersErr, typesErr)
	if err != nil {
		c.Events.Eventf(&policies.Items[0], nil, corev1.EventTypeWarning, "EC2Failed", "Describing", "%.900s", err.Error())
	}
	next := refresh
	for id, node := range byInstance {
		changed := node.DeepCopy()
		if end, known := ends[id]; known {
			metav1.SetMetaDataAnnotation(&changed.ObjectMeta, keys.NodeEnd, keys.FormatTime(end))
		}
		for i, name := range layers[id] {
			metav1.SetMetaDataLabel(&changed.ObjectMeta, hardware.LayerLabel+strconv.Itoa(i+1), name)
		}
		if hardware.AwaitsEnd(changed, &policy) {
			next = retryUnknown
		}
		err = errors.Join(err, boxes.PatchNode(ctx, c.Client, node, changed))
	}
	if err != nil {
		return reconcile.Result{}, err
	}
	return reconcile.Result{RequeueAfter: next}, nil
}
