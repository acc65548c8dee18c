// Package clientset is a typed client for the custom resources. Unlike a
// generic client it makes no discovery calls.
package clientset

import (
	"context"
	"encoding/json"
	"net/http"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/gentype"
	"k8s.io/client-go/rest"

	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
)

// Clientset reaches the custom resources.
type Clientset struct {
	Types    *gentype.ClientWithList[*v1alpha1.GPUType, *v1alpha1.GPUTypeList]
	Policies *gentype.ClientWithList[*v1alpha1.GPUPolicy, *v1alpha1.GPUPolicyList]
	Plans    *gentype.ClientWithList[*v1alpha1.GPUPlan, *v1alpha1.GPUPlanList]

	rest   rest.Interface
	params runtime.ParameterCodec
}

// New returns a Clientset that shares httpClient's connections.
func New(config *rest.Config, httpClient *http.Client) (*Clientset, error) {
	scheme := runtime.NewScheme()
	v1alpha1.AddToScheme(scheme)
	metav1.AddToGroupVersion(scheme, metav1.Unversioned)
	config = rest.CopyConfig(config)
	config.APIPath = "/apis"
	config.ContentConfig = rest.ContentConfig{
		GroupVersion:         &v1alpha1.GroupVersion,
		NegotiatedSerializer: serializer.NewCodecFactory(scheme).WithoutConversion(),
	}
	client, err := rest.RESTClientForConfigAndClient(config, httpClient)
	if err != nil {
		return nil, err
	}
	c := &Clientset{rest: client, params: runtime.NewParameterCodec(scheme)}
	c.Types = gentype.NewClientWithList("gputypes", client, c.params, "", empty[v1alpha1.GPUType], empty[v1alpha1.GPUTypeList])
	c.Policies = gentype.NewClientWithList("gpupolicies", client, c.params, "", empty[v1alpha1.GPUPolicy], empty[v1alpha1.GPUPolicyList])
	c.Plans = gentype.NewClientWithList("gpuplans", client, c.params, "", empty[v1alpha1.GPUPlan], empty[v1alpha1.GPUPlanList])
	return c, nil
}

// NewForConfig returns a Clientset with connections of its own.
func NewForConfig(config *rest.Config) (*Clientset, error) {
	httpClient, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, err
	}
	return New(config, httpClient)
}

// StorePlan creates or updates a plan, and gives it its new version. Only that is read back.
func (c *Clientset) StorePlan(ctx context.Context, plan *v1alpha1.GPUPlan) error {
	request := c.rest.Post().Resource("gpuplans")
	if plan.ResourceVersion != "" {
		request = c.rest.Put().Resource("gpuplans").Name(plan.Name)
	}
	result := request.SetHeader("Accept", "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1").Body(plan).Do(ctx)
	if err := result.Error(); err != nil {
		return err
	}
	var stored metav1.PartialObjectMetadata
	body, _ := result.Raw() // Its error is the one above.
	err := json.Unmarshal(body, &stored)
	plan.ResourceVersion = stored.ResourceVersion
	return err
}

// Records returns the client for one namespace's records.
func (c *Clientset) Records(namespace string) *gentype.ClientWithList[*v1alpha1.ReservationRecord, *v1alpha1.ReservationRecordList] {
	return gentype.NewClientWithList("reservationrecords", c.rest, c.params, namespace,
		empty[v1alpha1.ReservationRecord], empty[v1alpha1.ReservationRecordList])
}

// Disks returns the client for one namespace's disks, or with "" for all.
func (c *Clientset) Disks(namespace string) *gentype.ClientWithList[*v1alpha1.Disk, *v1alpha1.DiskList] {
	return gentype.NewClientWithList("disks", c.rest, c.params, namespace, empty[v1alpha1.Disk], empty[v1alpha1.DiskList])
}

func empty[T any]() *T { return new(T) }
