package v1alpha1

import (
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Disk is a user's home. Its object's name is a permanent id, which is also the
// name of its PersistentVolumeClaim. The claim and the snapshots hold the data
// and are not owned by this object, so deleting it, or its definition, loses
// nothing: the controller makes it again from them.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:validation:XValidation:rule="!oldSelf.?status.?purging.orValue(false) || self.spec.?deleted.orValue(false)",message="it is too late to undelete this disk: its time is up, and it is being destroyed"
// +kubebuilder:printcolumn:name=Disk,type=string,JSONPath=`.spec.name`
// +kubebuilder:printcolumn:name=Owner,type=string,JSONPath=`.spec.owner`
// +kubebuilder:printcolumn:name=Size,type=string,JSONPath=`.status.size`
// +kubebuilder:printcolumn:name=Zone,type=string,JSONPath=`.status.zone`
// +kubebuilder:printcolumn:name=Deleted,type=boolean,JSONPath=`.spec.deleted`
type Disk struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec DiskSpec `json:"spec"`
	// +optional
	Status DiskStatus `json:"status,omitzero"`
}

// DiskSpec is what the owner wants.
// +kubebuilder:validation:XValidation:rule="has(self.source) == has(oldSelf.source) && (!has(self.source) || self.source == oldSelf.source)",message="a disk's source cannot change"
type DiskSpec struct {
	// Name is what the owner calls it.
	// +kubebuilder:validation:Pattern=`^[a-z]([a-z0-9-]{0,38}[a-z0-9])?$`
	Name string `json:"name"`
	// Owner is a Kubernetes user name. Only an admin can change it.
	// +kubebuilder:validation:MinLength=1
	Owner string `json:"owner"`
	// Size can only grow. Unset, it is the policy's or the source's.
	// +optional
	// +kubebuilder:validation:XIntOrString
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="type(self) == int ? self >= 0 : self.matches('^[0-9.]+([KMGTP]i|[mkMGTP])?$')",message="write a size like 100Gi"
	Size *resource.Quantity `json:"size,omitempty"`
	// Keep is how many automatic snapshots to keep. Unset, it is the policy's.
	// +optional
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=50
	Keep *int `json:"keep,omitempty"`
	// Source is what the disk begins as a copy of. Unset, it begins empty.
	// +optional
	Source *DiskSource `json:"source,omitempty"`
	// Deleted disks are destroyed after the policy's keepDeleted.
	// +optional
	Deleted bool `json:"deleted,omitempty"`
	// Request is carried out once for each new id.
	// +optional
	Request *DiskRequest `json:"request,omitempty"`
}

// DiskSource names one thing in the disk's namespace.
// +kubebuilder:validation:Optional
type DiskSource struct {
	// Disk is the id of another disk of the same owner.
	// +kubebuilder:validation:MaxLength=253
	Disk string `json:"disk,omitempty"`
	// Claim is a PersistentVolumeClaim. Only an admin can name one.
	// +kubebuilder:validation:MaxLength=253
	Claim string `json:"claim,omitempty"`
	// Snapshot is a VolumeSnapshot. Only an admin can name one.
	// +kubebuilder:validation:MaxLength=253
	Snapshot string `json:"snapshot,omitempty"`
}

// DiskAction is something that is done to a disk.
// +kubebuilder:validation:Enum=Snapshot;DeleteSnapshot;Restore;Move;Archive
type DiskAction string

// The actions. The last three replace the disk's volume.
const (
	TakeSnapshot   DiskAction = "Snapshot"
	DeleteSnapshot DiskAction = "DeleteSnapshot"
	Restore        DiskAction = "Restore"
	Move           DiskAction = "Move"
	Archive        DiskAction = "Archive"
)

// DiskRequest asks for an action.
type DiskRequest struct {
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=64
	ID     string     `json:"id"`
	Action DiskAction `json:"action"`
	// Snapshot is the one to restore or delete.
	// +optional
	// +kubebuilder:validation:MaxLength=253
	Snapshot string `json:"snapshot,omitempty"`
	// Zone is where to move to.
	// +optional
	// +kubebuilder:validation:MaxLength=63
	Zone string `json:"zone,omitempty"`
}

// DiskStatus is the controller's account of a disk, and its notes for resuming
// after a crash.
// +kubebuilder:validation:Optional
type DiskStatus struct {
	// ObservedGeneration is the version of the spec that this answers.
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
	// Message is set while the disk cannot be used, and reads on from "the disk".
	Message string `json:"message,omitempty"`
	// Warning is a fault that does not stop the disk from being used.
	Warning string            `json:"warning,omitempty"`
	Size    resource.Quantity `json:"size,omitzero"`
	// Zone is unset while there is no volume, or it can be used anywhere.
	Zone string `json:"zone,omitempty"`
	// HasData is set once the disk has had a volume or a source.
	HasData bool `json:"hasData,omitempty"`
	// Holder names the reservation that has the disk.
	Holder    string       `json:"holder,omitempty"`
	LastUsed  *metav1.Time `json:"lastUsed,omitempty"`
	DeletedAt *metav1.Time `json:"deletedAt,omitempty"`
	// Purging is set before anything of a deleted disk is destroyed. From then on
	// it cannot be undeleted.
	Purging bool `json:"purging,omitempty"`
	// Archived disks have only their snapshots, until they are next asked for.
	Archived  bool       `json:"archived,omitempty"`
	Snapshots []Snapshot `json:"snapshots,omitempty"`

	// Answered is the id of the last request that was finished, and Refusal why
	// it was not carried out.
	Answered string `json:"answered,omitempty"`
	Refusal  string `json:"refusal,omitempty"`

	// Operation is the replacement of the volume that is under way.
	Operation *DiskOperation `json:"operation,omitempty"`
	// Base is the VolumeSnapshot that the claim is made from, and BaseZone where.
	// They stay until a box has mounted the new volume.
	Base     string `json:"base,omitempty"`
	BaseZone string `json:"baseZone,omitempty"`
	// OldVolumes are the PersistentVolumes that are kept until then too.
	OldVolumes []string `json:"oldVolumes,omitempty"`
	// LastSaved is the last reservation after which a snapshot was taken.
	LastSaved types.UID `json:"lastSaved,omitempty"`
}

// DiskOperation is a request in progress.
type DiskOperation struct {
	DiskRequest `json:",inline"`
	// Automatic ones are the controller's own idea.
	// +optional
	Automatic bool `json:"automatic,omitempty"`
	// Claim is the one being replaced.
	// +optional
	Claim types.UID `json:"claim,omitempty"`
	// After is the last reservation that had the disk when this began.
	// +optional
	After types.UID `json:"after,omitempty"`
	// Attempt names the snapshot that this takes, so that it never relies on one
	// that was cut earlier. Unset, the request's id does.
	// +optional
	Attempt string `json:"attempt,omitempty"`
}

// Snapshot is one of a disk's VolumeSnapshots.
type Snapshot struct {
	// Name is short. The object's name is the disk's id, a hyphen and this.
	Name      string      `json:"name"`
	CreatedAt metav1.Time `json:"createdAt"`
	Reason    string      `json:"reason"`
	Ready     bool        `json:"ready"`
	// KeptUntil is set while this holds what a restore replaced. It is not pruned before then.
	// +optional
	KeptUntil *metav1.Time `json:"keptUntil,omitempty"`
}

// DiskList is a list of Disks.
// +kubebuilder:object:root=true
type DiskList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []Disk `json:"items"`
}
