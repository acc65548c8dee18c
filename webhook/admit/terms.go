package admit

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	podsecurity "k8s.io/pod-security-admission/api"

	"github.com/kubectl-gpu/kubectl-gpu/api/hardware"
	"github.com/kubectl-gpu/kubectl-gpu/api/human"
	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/reservation"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
)

// readTerms checks the request annotations against the type and the policy.
func readTerms(pod *corev1.Pod, facts *Facts) (*v1alpha1.GPUType, keys.Terms, error) {
	request, policy := pod.Annotations, facts.Policy
	if err := reservation.CheckName(pod.Labels[keys.Reservation]); err != nil {
		return nil, keys.Terms{}, err
	}
	if strings.TrimSpace(request[keys.Type]) == "" {
		return nil, keys.Terms{}, fmt.Errorf("the annotation %s must name a type; `kubectl gpu availability` lists them", keys.Type)
	}
	gpuType, err := hardware.FindType(facts.Types, request[keys.Type])
	if err != nil {
		return nil, keys.Terms{}, err
	}
	terms := keys.Terms{
		Type: gpuType.Name, CPUOnly: gpuType.Spec.Class == v1alpha1.ClassCPU, UID: policy.ShellUID,
		Startup: keys.SecondsOf(policy.Startup.D()), Grace: keys.SecondsOf(policy.Grace.D()), Teardown: keys.SecondsOf(policy.Teardown.D()),
	}
	for _, warning := range policy.Warnings {
		terms.Warnings = append(terms.Warnings, keys.SecondsOf(warning.D()))
	}
	for _, read := range []func() error{
		func() error { return readCount(request, gpuType, &terms) },
		func() error { return readTimes(request, gpuType.Spec.Class, facts, &terms) },
		func() error { return readOptions(request, facts, &terms) },
		func() error { return readDisk(request, facts, &terms) },
		func() error { return readQuotas(facts, &terms) },
		func() error { return readRepo(request, &terms) },
	} {
		if err := read(); err != nil {
			return nil, keys.Terms{}, err
		}
	}
	return gpuType, terms, nil
}

func readCount(request map[string]string, t *v1alpha1.GPUType, terms *keys.Terms) error {
	key, flag, otherKey, otherFlag := keys.GPUs, "--gpus", keys.CPUs, "--cpus"
	if terms.CPUOnly {
		key, flag, otherKey, otherFlag = otherKey, otherFlag, key, flag
	}
	noun := t.Spec.Class.Noun()
	if _, given := request[otherKey]; given {
		return fmt.Errorf("%s is counted in %ss, so use %s instead of %s", t.Name, noun, flag, otherFlag)
	}
	count, perNode := 1, t.Spec.PerNode
	if text, given := request[key]; given {
		var err error
		if count, err = strconv.Atoi(strings.TrimSpace(text)); err != nil || count < 1 {
			return fmt.Errorf("%q is not a number of %ss; give a whole number, 1 or more", text, noun)
		}
	}
	// Until the scheduler has described a type, only its shape can be checked.
	most := keys.MaxMembers * perNode
	if !t.Status.UpdatedAt.IsZero() {
		most = t.Status.MaxSize
	}
	switch {
	case most == 0:
		return fmt.Errorf("the cluster has no %s nodes; `kubectl gpu availability` shows what it has", t.Name)
	case count > perNode && t.Spec.Class == v1alpha1.ClassSlice:
		return fmt.Errorf("slices cannot span nodes, and a node has at most %d of %s; use %s %[1]d, or whole GPUs", min(most, perNode), t.Name, flag)
	case count > perNode && terms.CPUOnly, count > most && most <= perNode:
		return fmt.Errorf("the largest %s box has %s; use %s %d", t.Name, human.Count(min(most, perNode), noun), flag, min(most, perNode))
	case count > most:
		return fmt.Errorf("a gang stays in one zone, and the most %s GPUs in one zone is %d; use %s %[2]d", t.Name, most, flag)
	case count > perNode && count%perNode != 0:
		below := count / perNode * perNode
		return fmt.Errorf("more than %d %s GPUs means whole nodes, so %d is not possible; use %s %d or %[4]s %[6]d", perNode, t.Name, count, flag, below, below+perNode)
	case t.Status.Queued >= v1alpha1.MaxQueued:
		return fmt.Errorf("%d reservations already wait for %s, which is the limit", t.Status.Queued, t.Name)
	}
	terms.Count, terms.Members = count, max(count/perNode, 1)
	return nil
}

// clockSkew is how far in the past a start may be and still mean now.
const clockSkew = time.Minute

func readTimes(request map[string]string, class v1alpha1.Class, facts *Facts, terms *keys.Terms) error {
	policy := facts.Policy.Under(facts.quota(), terms.Type, hardware.Family(terms.Type))
	for key, into := range map[string]*time.Time{keys.At: &terms.At, keys.Until: &terms.Until} {
		if text, given := request[key]; given {
			if *into = keys.ParseTime(strings.TrimSpace(text)).UTC().Truncate(time.Second); into.Year() < 1970 || into.Year() > 9000 {
				return fmt.Errorf("%s is %q; it must be an RFC 3339 time such as 2030-01-31T18:00:00Z", key, text)
			}
		}
	}
	start := facts.Now
	if !terms.At.IsZero() {
		switch ahead := terms.At.Sub(facts.Now); {
		case ahead < -clockSkew:
			return fmt.Errorf("the start is %s in the past; leave out --at to start now", human.Rough(-ahead))
		case ahead > policy.BookingHorizon.D():
			return fmt.Errorf("bookings open %s ahead, and that start is in %s", human.Duration(policy.BookingHorizon.D()), human.Rough(ahead))
		case ahead > 0:
			start = terms.At
		}
	}
	duration := policy.DurationFor(class)
	text, hasDuration := request[keys.Duration]
	switch {
	case hasDuration && !terms.Until.IsZero():
		return errors.New("give a duration or an end time, not both")
	case hasDuration:
		var err error
		if duration, err = human.ParseDuration(text, 0); err != nil {
			return err
		}
	case !terms.Until.IsZero():
		if duration = terms.Until.Sub(start).Round(time.Second); duration <= 0 {
			return errors.New("the end time is not after the start")
		}
	}
	first, total := policy.Limits(class)
	if shortest := policy.MinDuration.D(); duration < shortest {
		return fmt.Errorf("%s is too short; the shortest reservation is --duration %s", human.Duration(duration), human.Duration(shortest))
	}
	if duration > first {
		err := fmt.Errorf("%s is too long; the longest reservation is --duration %s", human.Duration(duration), human.Duration(first))
		if total > first {
			err = fmt.Errorf("%w, which `kubectl gpu extend` can take to %s", err, human.Duration(total))
		}
		return err
	}
	terms.HardLimit, terms.MaxAhead = keys.SecondsOf(total), keys.SecondsOf(policy.MaxAhead.D())
	if terms.Until.IsZero() {
		terms.Duration = keys.SecondsOf(duration)
	}
	return nil
}

func readOptions(request map[string]string, facts *Facts, terms *keys.Terms) error {
	for key, into := range map[string]*bool{keys.Jupyter: &terms.Jupyter, keys.Profiling: &terms.Profiling, keys.Spot: &terms.Spot} {
		if text, given := request[key]; given {
			var err error
			if *into, err = strconv.ParseBool(strings.ToLower(strings.TrimSpace(text))); err != nil {
				return fmt.Errorf("%s is %q; it must be true or false", key, text)
			}
		}
	}
	if terms.Profiling {
		if err := checkProfiling(facts); err != nil {
			return err
		}
	}
	if _, err := reservation.ParseSSHKeys(request[keys.SSHKeys]); err != nil {
		return fmt.Errorf("%s: %w", keys.SSHKeys, err)
	}
	return reservation.CheckGuests(keys.Lines(request[keys.Guests]))
}

func checkProfiling(facts *Facts) error {
	granted := slices.ContainsFunc(facts.Policy.ProfilingGroups, func(group string) bool { return slices.Contains(facts.User.Groups, group) })
	if !granted {
		return errors.New("--profiling is only for the groups in the policy's profilingGroups, and you are in none of them; ask an admin")
	}
	if facts.Namespace.Labels[podsecurity.EnforceLevelLabel] != string(podsecurity.LevelPrivileged) {
		return fmt.Errorf("--profiling needs capabilities that namespace %s does not allow; ask an admin to label it %s=privileged, or name another with -n",
			facts.Namespace.Name, podsecurity.EnforceLevelLabel)
	}
	return nil
}

func diskName(request map[string]string) string {
	return cmp.Or(strings.ToLower(strings.TrimSpace(request[keys.Disk])), reservation.DefaultDisk)
}

// readDisk finds the disk that a request means.
func readDisk(request map[string]string, facts *Facts, terms *keys.Terms) error {
	if choice, given := request[keys.IfDiskBusy]; given && choice != "wait" && choice != "fail" {
		return fmt.Errorf("%s is %q; it must be wait or fail", keys.IfDiskBusy, choice)
	}
	name := diskName(request)
	terms.Reader = terms.Type == v1alpha1.ReaderType
	if name == reservation.NoDisk {
		return nil
	}
	disk, err := reservation.FindDisk(facts.ownDisks(), name)
	switch {
	case err == nil:
		terms.Disk, terms.DiskID = name, disk.Name
		return nil
	case name != reservation.DefaultDisk:
		return err
	}
	if _, err := reservation.StorageClass(facts.Policy.Disks, facts.StorageClasses); err != nil {
		return fmt.Errorf("your disk cannot be made: %w. Until then, --disk none gives a temporary home", err)
	}
	terms.Disk, terms.DiskID = name, reservation.NewDiskID(facts.Owner, name, facts.Disks)
	if err := checkDiskQuota(facts, &v1alpha1.Disk{}); err != nil {
		return fmt.Errorf("your disk cannot be made: %w. `kubectl gpu disk create default --size SIZE` makes one of another size", err)
	}
	return nil
}

func readRepo(request map[string]string, terms *keys.Terms) error {
	terms.Repo, terms.Ref = strings.TrimSpace(request[keys.Repo]), strings.TrimSpace(request[keys.Ref])
	switch both := terms.Repo + terms.Ref; {
	case terms.Repo == "" && terms.Ref != "":
		return errors.New("--ref needs --repo")
	case len(both) > 2000 || human.Plain(both) != both || strings.HasPrefix(terms.Repo, "-") || strings.HasPrefix(terms.Ref, "-"):
		return errors.New("--repo takes a URL or a mirror's name, and --ref a branch, tag, commit or pr/N")
	case reservation.MayHoldCredential(terms.Repo):
		return errors.New("--repo is visible to others, so it cannot hold credentials; clone from inside the box instead")
	}
	return nil
}
