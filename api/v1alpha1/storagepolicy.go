package v1alpha1

import (
	"cmp"

	"k8s.io/apimachinery/pkg/api/resource"
)

// DiskPolicy holds the settings of users' disks.
// +kubebuilder:validation:Optional
type DiskPolicy struct {
	// StorageClass makes the volumes. The default is the cluster's.
	StorageClass string `json:"storageClass,omitempty"`
	// SnapshotClass makes the snapshots. The default is the driver's.
	SnapshotClass string `json:"snapshotClass,omitempty"`
	// Size is that of a disk that names none. The default is 100Gi.
	Size *resource.Quantity `json:"size,omitempty"`
	// KeepSnapshots is how many automatic snapshots a disk keeps, unless it says
	// otherwise. With 0, none is taken after a reservation. The default is 5.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=50
	KeepSnapshots *int `json:"keepSnapshots,omitempty"`
	// ArchiveAfter is how long a disk may sit idle before only its snapshot is
	// kept. Unset, disks are never archived.
	ArchiveAfter Duration `json:"archiveAfter,omitempty"`
	// KeepDeleted is how long a deleted disk can be brought back. The default is
	// 720h, which is 30 days.
	KeepDeleted Duration `json:"keepDeleted,omitempty"`
}

func (p DiskPolicy) withDefaults() DiskPolicy {
	p.Size = cmp.Or(p.Size, resource.NewQuantity(100<<30, resource.BinarySI))
	p.KeepSnapshots = cmp.Or(p.KeepSnapshots, new(5))
	p.KeepDeleted = cmp.Or(p.KeepDeleted, "720h")
	return p
}

// SharedStorage names ReadWriteMany claims. A box gets those that its namespace has.
// +kubebuilder:validation:Optional
type SharedStorage struct {
	// PersonalClaim holds a private folder for each user, at /shared-personal.
	PersonalClaim string `json:"personalClaim,omitempty"`
	// CompilerCacheClaim holds the team's ccache, at /ccache.
	CompilerCacheClaim string `json:"compilerCacheClaim,omitempty"`
	// CompilerCacheSize is its limit. The default is 100Gi.
	CompilerCacheSize *resource.Quantity `json:"compilerCacheSize,omitempty"`
	// DatasetClaims are each mounted read-only, at /datasets/CLAIM.
	// +kubebuilder:validation:MaxItems=32
	DatasetClaims []string `json:"datasetClaims,omitempty"`
	Git           GitCache `json:"git,omitzero"`
}

// GitCache keeps mirrors that make clones fast.
// +kubebuilder:validation:Optional
type GitCache struct {
	// Claim holds the mirrors, and is read-only to boxes.
	Claim string `json:"claim,omitempty"`
	// Repositories maps a short name to a URL that needs no credentials. Their
	// submodules are mirrored too.
	// +kubebuilder:validation:MaxProperties=100
	Repositories map[string]string `json:"repositories,omitempty"`
	// Refresh is the time between updates. The default is 1h.
	Refresh Duration `json:"refresh,omitempty"`
	// Image has git, for the pod that updates them. The default is Docker Hub's buildpack-deps:bookworm-scm.
	Image string `json:"image,omitempty"`
}

func (s SharedStorage) withDefaults() SharedStorage {
	s.CompilerCacheSize = cmp.Or(s.CompilerCacheSize, resource.NewQuantity(100<<30, resource.BinarySI))
	s.Git.Refresh = cmp.Or(s.Git.Refresh, "1h")
	s.Git.Image = cmp.Or(s.Git.Image, "docker.io/library/buildpack-deps:bookworm-scm")
	return s
}
