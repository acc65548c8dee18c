package admit

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-gpu/kubectl-gpu/api/human"
	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/reservation"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
)

// readDisk finds the disk that a request means.
func readDisk(request map[string]string, facts *Facts, terms *keys.Terms) error {
	if choice, given := request[keys.IfDiskBusy]; given && choice != "wait" && choice != "fail" {
		return fmt.Errorf("%s is %q; it must be wait or fail", keys.IfDiskBusy, choice)
	}
	name := cmp.Or(strings.ToLower(strings.TrimSpace(request[keys.Disk])), reservation.DefaultDisk)
	if terms.Reader = terms.Type == v1alpha1.ReaderType; name == reservation.NoDisk {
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
	return checkDiskQuota(facts, &v1alpha1.Disk{})
}

func (f *Facts) ownDisks() []v1alpha1.Disk {
	return slices.DeleteFunc(slices.Clone(f.Disks), func(disk v1alpha1.Disk) bool { return disk.Spec.Owner != f.Owner })
}

func readRepo(request map[string]string, terms *keys.Terms) error {
	terms.Repo, terms.Ref = strings.TrimSpace(request[keys.Repo]), strings.TrimSpace(request[keys.Ref])
	address, err := url.Parse(terms.Repo)
	switch both := terms.Repo + terms.Ref; {
	case terms.Repo == "" && terms.Ref != "":
		return errors.New("--ref needs --repo")
	case len(both) > 2000 || human.Plain(both) != both || strings.HasPrefix(terms.Repo, "-") || strings.HasPrefix(terms.Ref, "-"):
		return errors.New("--repo takes a URL or a mirror's name, and --ref a branch, tag, commit or pr/N")
	case err == nil && address.User != nil && strings.HasPrefix(address.Scheme, "http"):
		return errors.New("--repo is visible to others, so it cannot hold credentials; clone from inside the box instead")
	}
	return nil
}

// checkVolumes keeps a pod from reaching disks and shared storage by itself.
// Those that build mounts have been taken off a box by now.
func checkVolumes(pod *corev1.Pod, shared v1alpha1.SharedStorage) error {
	managed := append([]string{shared.PersonalClaim, shared.Git.Claim}, shared.DatasetClaims...)
	for _, volume := range pod.Spec.Volumes {
		if claim := volume.PersistentVolumeClaim; claim != nil && (strings.HasPrefix(claim.ClaimName, keys.PrivatePrefix) || slices.Contains(managed, claim.ClaimName)) {
			return fmt.Errorf("the claim %s cannot be mounted by hand; a box gets its owner's disk and the shared storage by itself", claim.ClaimName)
		}
		if volume.Ephemeral == nil || volume.Ephemeral.VolumeClaimTemplate == nil {
			continue
		}
		spec := volume.Ephemeral.VolumeClaimTemplate.Spec
		if spec.DataSource != nil || spec.DataSourceRef != nil || spec.VolumeName != "" || spec.Selector != nil ||
			len(volume.Ephemeral.VolumeClaimTemplate.Labels) > 0 || strings.HasPrefix(pod.GenerateName+pod.Name+"-", keys.PrivatePrefix) {
			return errors.New("an ephemeral volume here must be new, empty and unlabelled; to copy a disk, use `kubectl gpu disk clone`")
		}
	}
	return nil
}

func claim(name string, readOnly bool) corev1.VolumeSource {
	return corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: name, ReadOnly: readOnly}}
}

func (b *box) setStorage() {
	workspace, home := b.workspace(), emptyDir
	if delete(b.pod.Labels, keys.DiskID); b.terms.DiskID != "" {
		home, b.pod.Labels[keys.DiskID] = claim(b.terms.DiskID, false), b.terms.DiskID
	}
	b.mount(corev1.VolumeMount{Name: "home", MountPath: keys.Home, ReadOnly: b.terms.Reader}, home, workspace)
	if b.terms.Reader {
		return
	}
	b.mount(corev1.VolumeMount{Name: "scratch", MountPath: keys.Scratch}, emptyDir, workspace)

	// One claim can serve several purposes, each from a folder of its own.
	shared := b.Policy.Shared
	mount := func(name string, mount corev1.VolumeMount) bool {
		if name != "" && !b.HasClaim(name) {
			b.warnings = append(b.warnings, fmt.Sprintf("%s is not mounted, because namespace %s has no claim %s", mount.MountPath, b.Namespace.Name, name))
		} else if name != "" {
			mount.Name = "claim-" + keys.Hash(name)[:8]
			b.mount(mount, claim(name, false), workspace)
			return true
		}
		return false
	}
	mount(shared.PersonalClaim, corev1.VolumeMount{MountPath: keys.PersonalDir, SubPath: "personal/" + keys.Hash(b.Owner)})
	mount(shared.Git.Claim, corev1.VolumeMount{MountPath: keys.GitCacheDir, SubPath: keys.GitCacheSubPath, ReadOnly: true})
	for _, name := range shared.DatasetClaims {
		mount(name, corev1.VolumeMount{MountPath: path.Join(keys.DatasetsDir, name), ReadOnly: true})
	}
	if mount(shared.CompilerCacheClaim, corev1.VolumeMount{MountPath: keys.CompilerCacheDir, SubPath: "ccache"}) {
		defaultEnv(workspace, "CCACHE_DIR", keys.CompilerCacheDir)
		defaultEnv(workspace, "CCACHE_MAXSIZE", strconv.FormatInt(shared.CompilerCacheSize.Value()>>20, 10)+"Mi")
		// The statistics file is a lock that every build would fight over.
		defaultEnv(workspace, "CCACHE_NOSTATS", "1")
		defaultEnv(workspace, "CCACHE_UMASK", "000")
	}
}
