package v1alpha1

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
)

// AnyType stands for all types, as a key of a Quota's maps.
const AnyType = "*"

// Quota limits some users. A user has the first that names them, and also every
// one that names them and is held together.
// +kubebuilder:validation:XValidation:rule="!has(self.together) || !self.together || !(has(self.queued) || has(self.bookingHorizon) || has(self.maxAhead) || has(self.disks) || has(self.diskSize) || has(self.maxDuration) || has(self.maxTotalDuration))",message="a quota that is held together can limit only gpus"
type Quota struct {
	// Name appears in refusals.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=63
	Name string `json:"name"`
	// Users are those whom it names, by login or short name. With no users and no groups, it names everyone.
	// +optional
	Users []string `json:"users,omitempty"`
	// Groups are Kubernetes groups whose members it names.
	// +optional
	Groups []string `json:"groups,omitempty"`
	// Together makes GPUs a limit on all of them at once, not on each.
	// +optional
	Together bool `json:"together,omitempty"`
	// GPUs is the most that can be held at once, by type, or with "*" in all. A slice counts as
	// its share of its GPU, so a slice's type cannot be a key. A request that would
	// pass it waits.
	// +optional
	// +kubebuilder:validation:MaxProperties=100
	// +kubebuilder:validation:XValidation:rule="self.all(key, self[key] >= 0)",message="a quota cannot be negative"
	GPUs map[string]int32 `json:"gpus,omitempty"`
	// Queued is the most reservations that can wait. The default is 1000.
	// +optional
	// +kubebuilder:validation:Minimum=1
	Queued *int `json:"queued,omitempty"`
	// BookingHorizon replaces the policy's.
	// +optional
	BookingHorizon Duration `json:"bookingHorizon,omitempty"`
	// MaxAhead replaces the policy's.
	// +optional
	MaxAhead Duration `json:"maxAhead,omitempty"`
	// Disks is the most disks, not counting deleted ones. It replaces disks.perUser.
	// +optional
	// +kubebuilder:validation:Minimum=0
	Disks *int `json:"disks,omitempty"`
	// DiskSize is the most that those disks can add up to. It replaces disks.sizePerUser.
	// +optional
	// +kubebuilder:validation:XIntOrString
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="type(self) == int ? self >= 0 : self.matches('^[0-9.]+([KMGTP]i|[mkMGTP])?$')",message="write a size like 100Gi"
	DiskSize *resource.Quantity `json:"diskSize,omitempty"`
	// MaxDuration replaces the policy's, by type or "*".
	// +optional
	MaxDuration map[string]Duration `json:"maxDuration,omitempty"`
	// MaxTotalDuration replaces the policy's, by type or "*".
	// +optional
	MaxTotalDuration map[string]Duration `json:"maxTotalDuration,omitempty"`
}

// TypeKey returns the name of the type that an admin means by a key of a policy's map.
func TypeKey(typed string) string { return strings.ToLower(strings.TrimSpace(typed)) }

// withPlainKeys returns a copy of quotas in which H100 has become h100.
func withPlainKeys(quotas []Quota) []Quota {
	quotas = slices.Clone(quotas)
	for i := range quotas {
		q := &quotas[i]
		q.GPUs = plainKeys(q.GPUs)
		q.MaxDuration = plainKeys(q.MaxDuration)
		q.MaxTotalDuration = plainKeys(q.MaxTotalDuration)
	}
	return quotas
}

func plainKeys[V int32 | Duration](byType map[string]V) map[string]V {
	if byType == nil {
		return nil
	}
	plain := map[string]V{}
	for _, key := range slices.Sorted(maps.Keys(byType)) {
		plain[TypeKey(key)] = byType[key]
	}
	return plain
}

// NamesEveryone reports whether the quota lists nobody, or the group that every login is in.
func (q Quota) NamesEveryone() bool {
	return len(q.Users)+len(q.Groups) == 0 || slices.Contains(q.Groups, "system:authenticated")
}

// QuotasOf returns a user's own quota, which is empty if none names them, and
// all that limit their GPUs.
func (s GPUPolicySpec) QuotasOf(user string, groups []string) (own Quota, all []Quota) {
	isUser := func(listed string) bool {
		return strings.Contains(listed, user) && (listed == user || s.UserNames.Short(listed) == user)
	}
	for _, q := range s.Quotas {
		named := q.NamesEveryone() || slices.ContainsFunc(q.Users, isUser) || slices.ContainsFunc(q.Groups, func(g string) bool { return slices.Contains(groups, g) })
		if !named || !q.Together && own.Name != "" {
			continue
		}
		if !q.Together {
			own = q
		}
		if len(q.GPUs) > 0 {
			all = append(all, q)
		}
	}
	return own, all
}

// Under returns the policy with a quota's times for one type in place of its own.
func (s GPUPolicySpec) Under(q Quota, typeName, family string) GPUPolicySpec {
	pick := func(byType map[string]Duration) Duration {
		return cmp.Or(byType[typeName], byType[family], byType[AnyType])
	}
	first, total := pick(q.MaxDuration), pick(q.MaxTotalDuration)
	if first.D() > s.MaxTotalDuration.D() {
		total = cmp.Or(total, first)
	}
	s.MaxDuration, s.MaxTotalDuration = cmp.Or(first, s.MaxDuration), cmp.Or(total, s.MaxTotalDuration)
	s.MaxCPUDuration = cmp.Or(q.MaxTotalDuration[typeName], q.MaxDuration[typeName], s.MaxCPUDuration)
	s.BookingHorizon = cmp.Or(q.BookingHorizon, s.BookingHorizon)
	s.MaxAhead = cmp.Or(q.MaxAhead, s.MaxAhead)
	return s
}

// Longest returns the longest first request for a class that anyone may make.
func (s GPUPolicySpec) Longest(class Class) time.Duration {
	longest, _ := s.Limits(class)
	for _, q := range s.Quotas {
		for _, d := range q.MaxDuration {
			longest = max(longest, d.D())
		}
	}
	return longest
}
