package admit

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-gpu/kubectl-gpu/api/hardware"
	"github.com/kubectl-gpu/kubectl-gpu/api/human"
	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/reservation"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
)

func (f *Facts) quota() v1alpha1.Quota {
	own, _ := f.Policy.QuotasOf(f.Owner, f.User.Groups)
	return own
}

// readQuotas notes which quotas the planner must hold the request to. One that
// is over a quota all by itself could never start.
func readQuotas(facts *Facts, terms *keys.Terms) error {
	_, all := facts.Policy.QuotasOf(facts.Owner, facts.User.Groups)
	for _, quota := range all {
		for _, key := range []string{hardware.Family(terms.Type), v1alpha1.AnyType} {
			most, limited := quota.GPUs[key]
			if !limited || terms.CPUOnly {
				continue
			}
			if terms.Count*hardware.Sevenths(terms.Type) > 7*int(most) {
				return fmt.Errorf("the quota %s allows %s of %s at once; ask for fewer, or ask an admin", quota.Name, human.Count(int(most), "GPU"), hardware.Family(terms.Type))
			}
			terms.Quotas = upsert(terms.Quotas, quota.Name, func(name string) string { return name })
		}
	}
	return nil
}

func checkQueued(facts *Facts, pod *corev1.Pod, others []*reservation.Live) error {
	quota := facts.quota()
	queued := len(slices.DeleteFunc(slices.Clone(others), func(other *reservation.Live) bool {
		return other.State != v1alpha1.Queued || other.First().Name == pod.Name
	}))
	if quota.Queued != nil && queued >= max(*quota.Queued, 1) {
		return fmt.Errorf("you have %s waiting, which is all that the quota %s allows; cancel one, or wait until one starts", human.Count(queued, "reservation"), quota.Name)
	}
	return nil
}

// checkDiskQuota checks a disk that is new, growing or coming back, beside the owner's others.
func checkDiskQuota(facts *Facts, disk *v1alpha1.Disk) error {
	sizeOf := func(d *v1alpha1.Disk) int64 {
		size := max(cmp.Or(d.Spec.Size, &d.Status.Size).Value(), d.Status.Size.Value())
		for _, original := range facts.Disks {
			if d.Spec.Source != nil && d.Spec.Source.Disk == original.Name && d.Status.Size.IsZero() {
				size = max(size, original.Status.Size.Value())
			}
		}
		return cmp.Or(size, facts.Policy.Disks.Size.Value())
	}
	count, total := 1, sizeOf(disk)
	for _, other := range facts.ownDisks() {
		if other.Name != disk.Name && !other.Spec.Deleted {
			count, total = count+1, total+sizeOf(&other)
		}
	}
	switch quota := facts.quota(); {
	case quota.Disks != nil && count > *quota.Disks:
		return fmt.Errorf("the quota %s allows %s; delete one, or use --disk none", quota.Name, human.Count(*quota.Disks, "disk"))
	case quota.DiskSize != nil && total > quota.DiskSize.Value():
		return fmt.Errorf("the quota %s allows disks of %s in all, and this would make %s", quota.Name, human.Size(quota.DiskSize.Value()), human.Size(total))
	}
	return nil
}
