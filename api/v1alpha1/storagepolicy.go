package v1alpha1

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/api/resource"
)

// The sizes that a disk can have.
var (
	SmallestDisk = resource.MustParse("1Gi")
	LargestDisk  = resource.MustParse("1Pi")
)

// DiskPolicy holds the settings of users' disks.
// +kubebuilder:validation:Optional
type DiskPolicy struct {
	// StorageClass makes the volumes. The default is the cluster's.
	StorageClass string `json:"storageClass,omitempty"`
	// SnapshotClass makes the snapshots. The default is the driver's.
	SnapshotClass string `json:"snapshotClass,omitempty"`
	// Size is that of a disk that names none. The default is 100Gi.
	// +kubebuilder:validation:XIntOrString
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="type(self) == int ? self >= 0 : self.matches('^[0-9.]+([KMGTP]i|[mkMGTP])?$')",message="write a size like 100Gi"
	Size *resource.Quantity `json:"size,omitempty"`
	// PerUser is the most disks that one user can have, unless their quota says
	// otherwise. The default is 50.
	// +kubebuilder:validation:Minimum=0
	PerUser *int `json:"perUser,omitempty"`
	// SizePerUser is the most that those disks can add up to, unless their quota
	// says otherwise. The default is 10Ti, or size if that is more.
	// +kubebuilder:validation:XIntOrString
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="type(self) == int ? self >= 0 : self.matches('^[0-9.]+([KMGTP]i|[mkMGTP])?$')",message="write a size like 100Gi"
	SizePerUser *resource.Quantity `json:"sizePerUser,omitempty"`
	// KeepSnapshots is how many automatic snapshots a disk keeps, unless it says
	// otherwise. With 0, none is taken after a reservation. The default is 5.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=50
	KeepSnapshots *int `json:"keepSnapshots,omitempty"`
	// ArchiveAfter is how long a disk may sit idle before only its snapshot is
	// kept. Unset, disks are never archived.
	ArchiveAfter Duration `json:"archiveAfter,omitempty"`
	// KeepDeleted is how long a deleted disk can be brought back, and how long
	// what a restore replaced is kept. The default is 720h, which is 30 days.
	KeepDeleted Duration `json:"keepDeleted,omitempty"`
}

func (p DiskPolicy) withDefaults() DiskPolicy {
	p.Size = cmp.Or(p.Size, resource.NewQuantity(100<<30, resource.BinarySI))
	p.PerUser = cmp.Or(p.PerUser, new(50))
	p.SizePerUser = cmp.Or(p.SizePerUser, resource.NewQuantity(max(10<<40, p.Size.Value()), resource.BinarySI))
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
	// +kubebuilder:validation:XIntOrString
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="type(self) == int ? self >= 0 : self.matches('^[0-9.]+([KMGTP]i|[mkMGTP])?$')",message="write a size like 100Gi"
	CompilerCacheSize *resource.Quantity `json:"compilerCacheSize,omitempty"`
	// DatasetClaims are each mounted read-only, at /datasets/CLAIM.
	// +kubebuilder:validation:MaxItems=32
	DatasetClaims []string `json:"datasetClaims,omitempty"`
	Git           GitCache `json:"git,omitzero"`
}

// Claims returns the name of each claim that is set.
func (s SharedStorage) Claims() []string {
	claims := append([]string{s.PersonalClaim, s.CompilerCacheClaim, s.Git.Claim}, s.DatasetClaims...)
	return slices.DeleteFunc(claims, func(name string) bool { return name == "" })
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
