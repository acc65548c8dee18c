package admit

import (
	"cmp"
	"fmt"
	"slices"

	"k8s.io/utils/ptr"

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

// Limits on what one user can have waiting, so that nobody can fill the queue or the API server.
const (
	defaultQueued = 1000
	// maxQueuedPods binds gangs, unless a quota allows more reservations than this.
	maxQueuedPods = 4000
)

// limitName says where a limit comes from, and reads on to "allows".
func limitName(quota v1alpha1.Quota, isQuotas bool) string {
	if isQuotas {
		return "the quota " + quota.Name
	}
	return "the policy"
}

func checkQueued(facts *Facts, own *reservation.Live, others []*reservation.Live) error {
	queued, pods := 0, own.Terms.Members
	for _, other := range others {
		if other.State == v1alpha1.Queued && other.Owner == own.Owner && other.First().Name != own.First().Name {
			queued, pods = queued+1, pods+other.Terms.Members
		}
	}
	quota := facts.quota()
	most := max(ptr.Deref(quota.Queued, defaultQueued), 1)
	if queued >= most {
		return fmt.Errorf("you have %s waiting, which is all that %s allows; cancel one, or wait until one starts",
			human.Count(queued, "reservation"), limitName(quota, quota.Queued != nil))
	}
	if limit := max(maxQueuedPods, most); pods > limit {
		return fmt.Errorf("your waiting reservations would ask for %d nodes in all, and the limit is %d; cancel one, or wait until one starts", pods, limit)
	}
	return nil
}

// deletedFactor is how many times the limits a user's disks can come to, with the
// deleted ones. Those keep their storage until they are destroyed.
const deletedFactor = 3

// checkDiskQuota checks a disk that is new, growing or coming back, beside the owner's others.
func checkDiskQuota(facts *Facts, disk *v1alpha1.Disk) error {
	count, total := 1, facts.sizeOf(disk)
	countDeleted, totalDeleted := 0, int64(0)
	for _, other := range facts.ownDisks() {
		switch {
		case other.Name == disk.Name:
		case other.Spec.Deleted:
			countDeleted, totalDeleted = countDeleted+1, totalDeleted+facts.sizeOf(&other)
		default:
			count, total = count+1, total+facts.sizeOf(&other)
		}
	}
	quota, usual := facts.quota(), facts.Policy.Disks
	mostDisks, mostBytes := *cmp.Or(quota.Disks, usual.PerUser), cmp.Or(quota.DiskSize, usual.SizePerUser).Value()
	switch {
	case count > mostDisks:
		return fmt.Errorf("%s allows %s; delete one, or use --disk none", limitName(quota, quota.Disks != nil), human.Count(mostDisks, "disk"))
	case total > mostBytes:
		return fmt.Errorf("%s allows disks of %s in all, and this would make %s", limitName(quota, quota.DiskSize != nil), human.Size(mostBytes), human.Size(total))
	case count+countDeleted > deletedFactor*max(mostDisks, *usual.PerUser), (total+totalDeleted)/deletedFactor > max(mostBytes, usual.SizePerUser.Value()):
		return fmt.Errorf("your %s of %s in all are still stored, and leave no room for this; undelete one and use that, or ask an admin",
			human.Count(countDeleted, "deleted disk"), human.Size(totalDeleted))
	}
	return nil
}

// sizeOf returns the size that a disk has or will have. A clone is at least as large as what it copies.
func (f *Facts) sizeOf(disk *v1alpha1.Disk) int64 {
	size := int64(0)
	for range len(f.Disks) + 1 {
		size = max(size, cmp.Or(disk.Spec.Size, &disk.Status.Size).Value(), disk.Status.Size.Value())
		if disk.Spec.Source == nil || !disk.Status.Size.IsZero() {
			break
		}
		original := slices.IndexFunc(f.Disks, func(other v1alpha1.Disk) bool { return other.Name == disk.Spec.Source.Disk })
		if original < 0 {
			break
		}
		disk = &f.Disks[original]
	}
	return cmp.Or(size, f.Policy.Disks.Size.Value())
}
