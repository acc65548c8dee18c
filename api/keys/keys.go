// Package keys names the labels, annotations and paths that the components
// share. It uses only the standard library, so that the sidecar stays small.
package keys

import (
	"crypto/sha256"
	"encoding/hex"
	"strings"
)

// Group is the API group, and the prefix of every key.
const Group = "kubectl-gpu.dev"

// Prefix begins every label and annotation with a fixed name.
const Prefix = Group + "/"

// Labels.
const (
	// Enabled, set to "true" on a namespace, lets it hold reservations.
	Enabled = Prefix + "enabled"
	// Reservation makes a pod a box. Its value is the name that the owner chose.
	Reservation = Prefix + "reservation"
	// ID tells reservations of the same name apart, and names their companions.
	ID = Prefix + "id"
	// Rank is a box's place in its gang, from 0.
	Rank = Prefix + "rank"
	// Lead is on ranks above 0, and holds the UID of rank 0.
	Lead = Prefix + "lead"
	// State is on records, so that they can be listed by outcome.
	State = Prefix + "state"
	// Discovered marks a GPUType that the controller keeps current.
	Discovered = Prefix + "discovered"
	// DiskID is on a disk's claim and snapshots, and on the boxes and records that use it.
	DiskID = Prefix + "disk-id"
	// UserPrefix begins the label that lists a box for its owner or a guest.
	UserPrefix = "user." + Prefix
)

// Values of the label that UserLabel names.
const (
	RoleOwner = "owner"
	RoleGuest = "guest"
)

// Annotations that the user writes: the request.
const (
	Type     = Prefix + "gpu-type"
	GPUs     = Prefix + "gpus"
	CPUs     = Prefix + "cpus"
	Duration = Prefix + "duration"
	At       = Prefix + "at"
	Until    = Prefix + "until"
	Disk     = Prefix + "disk"
	// IfDiskBusy, set to "wait", queues for a disk that another reservation has.
	IfDiskBusy = Prefix + "if-disk-busy"
	Repo       = Prefix + "repo"
	Ref        = Prefix + "ref"
	Jupyter    = Prefix + "jupyter"
	Profiling  = Prefix + "profiling"
	Spot       = Prefix + "spot"
	// SSHKeys holds the owner's public keys, one to a line.
	SSHKeys = Prefix + "ssh-keys"
	// Guests holds Kubernetes user names, one to a line.
	Guests = Prefix + "guests"
	// GuestKeyPrefix begins an annotation whose value is a guest's user name, a
	// newline and one public key.
	GuestKeyPrefix = "guest-key." + Prefix
	// LoginPrefix begins an annotation whose value is a login name of the owner or
	// a guest, where policy shortens names. Only that login can add it.
	LoginPrefix = "login." + Prefix
	// Extend asks for a later end: an RFC 3339 time, or ExtendMax.
	Extend = Prefix + "extend"
	// EndReason ends a reservation: a final state, then optionally ": " and text.
	EndReason = Prefix + "end-reason"
)

// ExtendMax asks for the longest extension that is possible.
const ExtendMax = "max"

// Annotations that only the components write.
const (
	Owner = Prefix + "owner"
	// NamePrefix and NameSuffix hold the policy's rule for shortening login names,
	// for the guards to use.
	NamePrefix = Prefix + "name-prefix"
	NameSuffix = Prefix + "name-suffix"
	// TermsKey holds Terms as JSON.
	TermsKey = Prefix + "terms"
	// Blueprint is on a gang's rank 0, and holds what every rank is made from.
	Blueprint = Prefix + "blueprint"
	StartBy   = Prefix + "start-by"
	// PromiseLapsed is set once StartBy no longer puts a request ahead of others.
	PromiseLapsed = Prefix + "promise-lapsed"
	// PlannedAt is when a box left the queue. Its volume is made between then and StartedAt.
	PlannedAt = Prefix + "planned-at"
	StartedAt = Prefix + "started-at"
	ExpiresAt = Prefix + "expires-at"
	// Nodes lists a gang's nodes by rank, so that a new scheduler can finish
	// binding it.
	Nodes = Prefix + "nodes"
	// Warm tells a box that its volume has just been made from a snapshot.
	Warm         = Prefix + "warm"
	ExtendAnswer = Prefix + "extend-answer"
	// NodeNotice holds warnings about a reservation's nodes, one to a line.
	NodeNotice = Prefix + "node-notice"
	// ResyncedAt is when the controller last had the kubelet pass on a box's annotations again.
	ResyncedAt = Prefix + "resynced-at"
	// IdleKey holds Idleness.
	IdleKey = Prefix + "idle"
)

// Annotations on nodes.
const (
	// NodeEnd is the RFC 3339 time by which a node's boxes must be gone.
	NodeEnd = Prefix + "ends-at"
	// Reslicing holds the last change of MIG layout.
	Reslicing = Prefix + "reslicing"
	// Pinned lists the autoscalers' annotations that were added to keep a node for a promise.
	Pinned = Prefix + "pinned"
)

// Where --dockerfile builds run.
const (
	BuildNamespace = "kubectl-gpu-build"
	BuilderPod     = "builder-0"
	// BuilderPort listens on loopback, so only a port-forward reaches it.
	BuilderPort = 22024
)

// Names in the cluster.
const (
	SchedulerName    = "kubectl-gpu"
	ControllerName   = "kubectl-gpu-controller"
	SystemNamespace  = "kubectl-gpu-system"
	SchedulerLease   = "kubectl-gpu-scheduler"
	DefaultNamespace = "gpu-boxes"
	// PodWebhook names the configuration that builds boxes. Webhooks are called in
	// order of name, and this one must see a pod as its author wrote it.
	PodWebhook = "0-kubectl-gpu"
	// Webhooks names the mutating and the validating configuration that hold all the others.
	Webhooks = "kubectl-gpu"
	// The ClusterRoles that admins bind, and the one that the controller binds to match.
	UserRole         = "kubectl-gpu-user"
	AdminRole        = "kubectl-gpu-admin"
	AvailabilityRole = "kubectl-gpu-availability"
	// VersionConfig is the ConfigMap that says which release is installed.
	VersionConfig = "kubectl-gpu-version"
	// MIGConfig is our own ConfigMap for mig-manager, since the GPU Operator reverts edits to its default one.
	MIGConfig = "kubectl-gpu-mig"
	// HeldTaint keeps other pods off a node that a promise needs.
	HeldTaint = Prefix + "held"
)

// IsOurs reports whether a label or annotation is in our domain.
func IsOurs(key string) bool {
	domain, _, _ := strings.Cut(key, "/")
	return domain == Group || strings.HasSuffix(domain, "."+Group)
}

// IsNote reports whether an annotation has no prefix. Kubernetes keeps such keys
// for people, so no tool should act on one.
func IsNote(key string) bool { return !strings.Contains(key, "/") }

// Hash returns a short, label-safe digest of its parts.
func Hash(parts ...string) string {
	sum := sha256.Sum256([]byte(strings.Join(parts, "\x00")))
	return hex.EncodeToString(sum[:12])
}

// UserLabel returns the label key for a user. It is a digest because user
// names can be long and hold any character.
func UserLabel(user string) string { return UserPrefix + Hash(user) }

// PrivatePrefix begins the name of every Secret and disk that belongs to one user.
const PrivatePrefix = "kubectl-gpu-"

// PrivateName returns the name of an object that only user's pods may use.
func PrivateName(user, suffix string) string { return PrivatePrefix + Hash(user) + "-" + suffix }

// Lines splits an annotation that holds a list.
func Lines(value string) []string {
	var lines []string
	for line := range strings.Lines(value) {
		if line = strings.TrimSpace(line); line != "" {
			lines = append(lines, line)
		}
	}
	return lines
}
