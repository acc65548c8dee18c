package v1alpha1

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
)

// AnyType stands for all types, as a key of a Quota's maps.
const AnyType = "*"

// Quota limits some users. A user has the first that names them, and also every
// one that names them and is held together.
// +kubebuilder:validation:XValidation:rule="!has(self.together) || !self.together || !(has(self.queued) || has(self.bookingHorizon) || has(self.disks) || has(self.diskSize) || has(self.maxDuration) || has(self.maxTotalDuration))",message="a quota that is held together can limit only gpus"
type Quota struct {
	// Name appears in refusals.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=63
	Name string `json:"name"`
	// Users are those whom it names. With no users and no groups, it names everyone.
	// +optional
	Users []string `json:"users,omitempty"`
	// Groups are Kubernetes groups whose members it names.
	// +optional
	Groups []string `json:"groups,omitempty"`
	// Together makes GPUs a limit on all of them at once, not on each.
	// +optional
	Together bool `json:"together,omitempty"`
	// GPUs is the most that can be held at once, by type or "*". A slice counts as
	// its share of its GPU. A request that would pass it waits.
	// +optional
	GPUs map[string]int32 `json:"gpus,omitempty"`
	// Queued is the most reservations that can wait.
	// +optional
	Queued *int `json:"queued,omitempty"`
	// BookingHorizon replaces the policy's.
	// +optional
	BookingHorizon Duration `json:"bookingHorizon,omitempty"`
	// Disks is the most disks, not counting deleted ones.
	// +optional
	Disks *int `json:"disks,omitempty"`
	// DiskSize is the most that those disks can add up to.
	// +optional
	DiskSize *resource.Quantity `json:"diskSize,omitempty"`
	// MaxDuration replaces the policy's, by type or "*".
	// +optional
	MaxDuration map[string]Duration `json:"maxDuration,omitempty"`
	// MaxTotalDuration replaces the policy's, by type or "*".
	// +optional
	MaxTotalDuration map[string]Duration `json:"maxTotalDuration,omitempty"`
}

// QuotasOf returns a user's own quota, which is empty if none names them, and
// all that limit their GPUs.
func (s GPUPolicySpec) QuotasOf(user string, groups []string) (own Quota, all []Quota) {
	for _, q := range s.Quotas {
		named := len(q.Users)+len(q.Groups) == 0 || slices.Contains(q.Users, user) || slices.ContainsFunc(q.Groups, func(g string) bool { return slices.Contains(groups, g) })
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

// UserNames turns long or changing login names into short, stable ones, by
// cutting off both ends. A login that does not begin with Prefix is left as it is.
// +kubebuilder:validation:Optional
type UserNames struct {
	// Prefix is a regular expression, such as `arn:aws:sts::123456789012:assumed-role/`.
	// +kubebuilder:validation:MaxLength=500
	// +kubebuilder:validation:XValidation:rule="''.find(self) == ''",message="it must be a regular expression"
	Prefix string `json:"prefix,omitempty"`
	// Suffix is a regular expression, such as `/[^/]*`.
	// +kubebuilder:validation:MaxLength=500
	// +kubebuilder:validation:XValidation:rule="''.find(self) == ''",message="it must be a regular expression"
	Suffix string `json:"suffix,omitempty"`
}

// Short returns the name by which a login owns things. The pod guard in the
// manifests does the same in CEL.
func (u UserNames) Short(login string) string {
	find := func(pattern, text string) string {
		if compiled, err := regexp.Compile(pattern); err == nil {
			return compiled.FindString(text)
		}
		return ""
	}
	if u.Prefix == "" {
		return login
	}
	rest := strings.TrimPrefix(login, find("^(?:"+u.Prefix+")", login))
	if rest == login {
		return login
	}
	return cmp.Or(strings.TrimSuffix(rest, find("(?:"+u.Suffix+")$", rest)), login)
}
