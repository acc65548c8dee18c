package admit

import (
	"fmt"
	"path"
	"strconv"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
)

func claim(name string) corev1.VolumeSource {
	return corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: name}}
}

func (b *box) setStorage() {
	workspace := b.workspace()
	scratch := corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{SizeLimit: workspace.Resources.Limits.StorageEphemeral()}}
	home := scratch
	if b.terms.DiskID != "" {
		home = claim(b.terms.DiskID)
	}
	if b.terms.Reader {
		b.setReaderStorage(home)
		return
	}
	b.mount(corev1.VolumeMount{Name: "home", MountPath: keys.Home}, home, workspace)
	b.mount(corev1.VolumeMount{Name: "scratch", MountPath: keys.Scratch}, scratch, workspace)

	// One claim can serve several purposes, each from a folder of its own.
	shared := b.Policy.Shared
	mount := func(name string, mount corev1.VolumeMount) bool {
		if name != "" && !b.HasClaim(name) {
			b.warnings = append(b.warnings, fmt.Sprintf("%s is not mounted, because namespace %s has no claim %s", mount.MountPath, b.Namespace.Name, name))
		} else if name != "" {
			mount.Name = "claim-" + keys.Hash(name)[:8]
			b.mount(mount, claim(name), workspace)
			return true
		}
		return false
	}
	mount(shared.PersonalClaim, b.personalMount(keys.PersonalDir))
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

func (b *box) hasPersonalClaim() bool {
	name := b.Policy.Shared.PersonalClaim
	return name != "" && b.HasClaim(name)
}

func (b *box) personalMount(at string) corev1.VolumeMount {
	return corev1.VolumeMount{Name: "personal", MountPath: at, SubPath: "personal/" + keys.Hash(b.Owner), ReadOnly: b.terms.Reader}
}

// setReaderStorage shows a disk, and the shared storage in which its jobs' folders
// may be. With no disk, that storage stands in for the home, so that jobs/ is in the same place.
func (b *box) setReaderStorage(home corev1.VolumeSource) {
	personal := b.Policy.Shared.PersonalClaim
	if b.hasPersonalClaim() {
		b.mount(b.personalMount(keys.PersonalDir), claim(personal), b.workspace())
	}
	if b.hasPersonalClaim() && b.terms.DiskID == "" {
		b.mount(b.personalMount(keys.Home), claim(personal), b.workspace())
		return
	}
	b.mount(corev1.VolumeMount{Name: "home", MountPath: keys.Home, ReadOnly: true}, home, b.workspace())
}
