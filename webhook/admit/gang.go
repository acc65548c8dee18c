package admit

import (
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/reservation"
)

const masterPort = "29500"

// setGang gives a gang its names, its key and the variables that launchers
// read. Every rank has this spec, so whatever differs by rank
// is read from the rank label.
func (b *box) setGang(sidecar *corev1.Container) {
	if b.terms.Members == 1 {
		return
	}
	workspace := b.workspace()
	b.spec.Subdomain = b.id
	// Launchers such as mpirun cut a host name at its first dot.
	b.spec.DNSConfig = &corev1.PodDNSConfig{Searches: []string{b.id + "." + b.Namespace.Name + ".svc." + b.Policy.ClusterDomain}}

	b.mount(corev1.VolumeMount{Name: "gang", MountPath: keys.GangDir, ReadOnly: true},
		corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: reservation.GangSecret(b.Owner, b.id)}}, sidecar, workspace)

	hosts := make([]string, b.terms.Members)
	for rank := range hosts {
		hosts[rank] = keys.Hostname(b.name, rank)
	}
	size := strconv.Itoa(b.terms.Members)
	for _, prefix := range []string{"", "PET_"} {
		defaultEnv(workspace, prefix+"MASTER_ADDR", hosts[0])
		defaultEnv(workspace, prefix+"MASTER_PORT", masterPort)
		defaultEnv(workspace, prefix+"NNODES", size)
		defaultEnv(workspace, prefix+"NPROC_PER_NODE", strconv.Itoa(b.terms.Count/b.terms.Members))
	}
	defaultEnv(workspace, "MULTINODE_HOSTS", strings.Join(hosts, ","))
	defaultEnv(workspace, "MULTINODE_SIZE", size)
	defaultEnv(workspace, "HOSTFILE", keys.Hostfile)
	defaultEnv(workspace, "OMPI_MCA_orte_default_hostfile", keys.Hostfile)
	defaultEnv(workspace, "PRTE_MCA_prte_default_hostfile", keys.Hostfile)
	if b.terms.UID == 0 {
		defaultEnv(workspace, "OMPI_ALLOW_RUN_AS_ROOT", "1")
		defaultEnv(workspace, "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1")
	}
	for _, name := range []string{"NODE_RANK", "PET_NODE_RANK", "MULTINODE_RANK"} {
		setEnv(workspace, corev1.EnvVar{Name: name, ValueFrom: &corev1.EnvVarSource{
			FieldRef: &corev1.ObjectFieldSelector{APIVersion: "v1", FieldPath: "metadata.labels['" + keys.Rank + "']"},
		}})
	}
}
