// Package policy finds what a GPUPolicy says and cannot mean. The webhook refuses
// it, and `doctor` names it in a policy that is already stored.
package policy

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/kubectl-gpu/kubectl-gpu/api/hardware"
	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/reservation"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
)

// review collects the problems of one policy.
type review struct {
	// written is the policy as the admin wrote it, and inForce has its defaults.
	written, inForce v1alpha1.GPUPolicySpec
	types            []v1alpha1.GPUType
	problems         []string
}

// Problems returns a sentence for each, given the spec as written and the cluster's types.
func Problems(written v1alpha1.GPUPolicySpec, types []v1alpha1.GPUType) []string {
	r := &review{written: written, inForce: written.WithDefaults(), types: types}
	r.checkTimes()
	r.checkQuotas()
	r.checkSizes()
	r.checkSharedStorage()
	r.checkFleet()
	r.checkUserNames()
	return r.problems
}

func (r *review) add(format string, args ...any) {
	r.problems = append(r.problems, fmt.Sprintf(format, args...))
}

// atMost notes a time that is above one that bounds it. A time that is unset is never at fault.
func (r *review) atMost(name string, value v1alpha1.Duration, boundName string, bound v1alpha1.Duration) {
	if value != "" && bound != "" && value.D() > bound.D() {
		r.add("%s is %s, which is more than %s, %s", name, value, boundName, bound)
	}
}

func (r *review) checkTimes() {
	written, inForce := r.written, r.inForce
	r.atMost("minDuration", inForce.MinDuration, "maxDuration", inForce.MaxDuration)
	r.atMost("minDuration", inForce.MinDuration, "maxTotalDuration", inForce.MaxTotalDuration)
	r.atMost("minDuration", inForce.MinDuration, "maxCPUDuration", inForce.MaxCPUDuration)
	r.atMost("minDuration", inForce.MinDuration, "defaultDuration", written.DefaultDuration)
	r.atMost("defaultDuration", written.DefaultDuration, "maxDuration", inForce.MaxDuration)
	r.atMost("defaultDuration", written.DefaultDuration, "maxTotalDuration", inForce.MaxTotalDuration)
	r.atMost("maxDuration", written.MaxDuration, "maxTotalDuration", inForce.MaxTotalDuration)
	r.atMost("maxTotalDuration", inForce.MaxTotalDuration, "maxAhead", written.MaxAhead)
}

func (r *review) checkQuotas() {
	catchAll := ""
	for i, quota := range r.written.Quotas {
		where := "quota " + quota.Name + ": "
		if !quota.Together && catchAll != "" {
			r.add("%sit can never apply, because a user has the first quota that names them and %s names everyone; move it above that one", where, catchAll)
		}
		if !quota.Together && catchAll == "" && quota.NamesEveryone() {
			catchAll = quota.Name
		}
		r.checkGPUKeys(where+"gpus", slices.Sorted(maps.Keys(quota.GPUs)))
		r.checkTypeKeys(where+"maxDuration", slices.Sorted(maps.Keys(quota.MaxDuration)))
		r.checkTypeKeys(where+"maxTotalDuration", slices.Sorted(maps.Keys(quota.MaxTotalDuration)))

		first, total := r.inForce.Quotas[i].MaxDuration, r.inForce.Quotas[i].MaxTotalDuration
		for _, key := range slices.Sorted(maps.Keys(first)) {
			r.atMost(where+"minDuration", r.inForce.MinDuration, "maxDuration of "+key, first[key])
			r.atMost(where+"maxDuration of "+key, first[key], "its maxTotalDuration", total[key])
		}
		for _, key := range slices.Sorted(maps.Keys(total)) {
			r.atMost(where+"minDuration", r.inForce.MinDuration, "maxTotalDuration of "+key, total[key])
		}
	}
}

// checkGPUKeys checks the keys of a limit on GPUs, which counts whole ones.
func (r *review) checkGPUKeys(where string, typed []string) {
	var whole []string
	for _, key := range typed {
		name := v1alpha1.TypeKey(key)
		isCPU := slices.ContainsFunc(r.types, func(t v1alpha1.GPUType) bool { return t.Name == name && t.Spec.Class == v1alpha1.ClassCPU })
		switch family := hardware.Family(name); {
		case family != name:
			r.add("%s names the slice %s, and a slice counts as its share of a GPU; limit %s", where, key, family)
		case isCPU:
			r.add("%s names %s, which has no GPUs", where, key)
		default:
			whole = append(whole, key)
		}
	}
	r.checkTypeKeys(where, whole)
}

// checkTypeKeys checks keys that are each a type, a family of slices, or "*".
func (r *review) checkTypeKeys(where string, typed []string) {
	seen := map[string]bool{}
	for _, key := range typed {
		name := v1alpha1.TypeKey(key)
		if seen[name] {
			r.add("%s names %s twice", where, name)
		}
		seen[name] = true
		isFamily := slices.ContainsFunc(r.types, func(t v1alpha1.GPUType) bool { return hardware.Family(t.Name) == name })
		if name != v1alpha1.AnyType && !isFamily {
			r.checkType(where, name)
		}
	}
}

// checkType notes a name that is no type. It cannot tell before the cluster has
// any GPUs, or when the policy itself asks for types to be made.
func (r *review) checkType(where, name string) {
	hasGPUs := slices.ContainsFunc(r.types, func(t v1alpha1.GPUType) bool { return t.Spec.Class != v1alpha1.ClassCPU })
	if !hasGPUs || r.written.AWS != nil && len(r.written.AWS.InstanceTypes) > 0 {
		return
	}
	if !slices.ContainsFunc(r.types, func(t v1alpha1.GPUType) bool { return t.Name == name }) {
		r.add("%s names %q, which is not a type; use a name from `kubectl get gputypes`, or create that GPUType first", where, name)
	}
}

func (r *review) checkSizes() {
	disks := r.inForce.Disks
	if disks.Size.Cmp(v1alpha1.SmallestDisk) < 0 || disks.Size.Cmp(v1alpha1.LargestDisk) > 0 {
		r.add("disks.size is %s, and a disk is from %s to %s", disks.Size, &v1alpha1.SmallestDisk, &v1alpha1.LargestDisk)
	} else if disks.Size.Cmp(*disks.SizePerUser) > 0 {
		r.add("disks.size is %s, which is more than disks.sizePerUser, %s", disks.Size, disks.SizePerUser)
	}
	if scratch := r.inForce.Scratch; scratch != nil && (scratch.Cmp(v1alpha1.SmallestDisk) < 0 || scratch.Cmp(v1alpha1.LargestDisk) > 0) {
		r.add("scratch is %s, and must be from %s to %s", scratch, &v1alpha1.SmallestDisk, &v1alpha1.LargestDisk)
	}
	if size := r.inForce.Shared.CompilerCacheSize; size.CmpInt64(1<<20) < 0 {
		r.add("shared.compilerCacheSize is %s, and must be at least 1Mi", size)
	}
}

func (r *review) checkSharedStorage() {
	shared := r.inForce.Shared
	if shared.PersonalClaim != "" && slices.Contains(shared.DatasetClaims, shared.PersonalClaim) {
		r.add("shared.datasetClaims names %s, which would show everyone's personal folder to everyone", shared.PersonalClaim)
	}
	for _, claim := range shared.Claims() {
		if strings.HasPrefix(claim, keys.PrivatePrefix) {
			r.add("shared names the claim %s, and names that begin with %s are users' own disks", claim, keys.PrivatePrefix)
		}
	}
	if len(shared.Git.Repositories) > 0 && shared.Git.Claim == "" {
		r.add("shared.git.repositories needs shared.git.claim to keep the mirrors in")
	}
	if shared.Git.Refresh.D() == 0 {
		r.add("shared.git.refresh must be more than 0s")
	}
	for _, name := range slices.Sorted(maps.Keys(shared.Git.Repositories)) {
		if reservation.MayHoldCredential(shared.Git.Repositories[name]) {
			r.add("the address of the repository %s has a place for a credential, and every user can read the policy", name)
		}
	}
}

func (r *review) checkFleet() {
	for _, name := range slices.Sorted(maps.Keys(r.written.Grow)) {
		r.checkType("grow", name)
		if r.written.Grow[name] < 0 {
			r.add("grow of %s cannot be negative", name)
		}
	}
	for _, window := range r.written.Maintenance {
		if window.Type != "" {
			r.checkType("maintenance", strings.ToLower(window.Type))
		}
	}
}

func (r *review) checkUserNames() {
	if names := r.written.UserNames; names.Prefix == "" && names.Suffix+names.Personal != "" {
		r.add("userNames does nothing without a prefix")
	}
}
