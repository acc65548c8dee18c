// Package v1alpha1 holds the custom resources of kubectl gpu.
//
// +kubebuilder:object:generate=true
// +groupName=kubectl-gpu.dev
package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
)

// GroupVersion identifies this API.
var GroupVersion = schema.GroupVersion{Group: keys.Group, Version: "v1alpha1"}

// AddToScheme registers the types of this API.
func AddToScheme(scheme *runtime.Scheme) {
	scheme.AddKnownTypes(GroupVersion,
		&GPUType{}, &GPUTypeList{}, &GPUPolicy{}, &GPUPolicyList{},
		&GPUPlan{}, &GPUPlanList{}, &ReservationRecord{}, &ReservationRecordList{}, &Disk{}, &DiskList{})
	metav1.AddToGroupVersion(scheme, GroupVersion)
}
