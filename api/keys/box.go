package keys

import (
	"strconv"
	"time"
)

// The containers of a box.
const (
	WorkspaceContainer = "workspace"
	SidecarContainer   = "kubectl-gpu"
)

// Paths inside a box.
const (
	// OwnDir holds all that the product mounts for itself.
	OwnDir = "/.kubectl-gpu"
	Home   = "/home/dev"
	// Scratch is the node's own disk, and goes with the box.
	Scratch = "/workspace"
	// These are mounted where policy provides them.
	PersonalDir      = "/shared-personal"
	CompilerCacheDir = "/ccache"
	GitCacheDir      = "/git-cache"
	DatasetsDir      = "/datasets"
	// GitCacheSubPath is the git cache's folder in its claim.
	GitCacheSubPath = "git"
	// SharedDir is the volume that both containers write.
	SharedDir = OwnDir + "/shared"
	// BinDir is on every shell's PATH.
	BinDir = SharedDir + "/bin"
	// BoxBinary is the sidecar's copy of itself, which the workspace runs.
	BoxBinary = BinDir + "/kubectl-gpu-box"
	// SidecarBinary is where the sidecar's image holds its program.
	SidecarBinary = "/sidecar"
	// PodInfoDir holds the pod's "annotations" and "labels" files.
	PodInfoDir = OwnDir + "/pod"
	// PrivateDir is mounted in the sidecar alone, for its host key.
	PrivateDir = OwnDir + "/private"
	// GangDir holds GangKeyFile, in gangs only.
	GangDir     = OwnDir + "/gang"
	GangKeyFile = "id_ed25519"
	// Hostfile lists the gang's hosts in Open MPI's format.
	Hostfile = SharedDir + "/hostfile"
)

// Ports inside a box, chosen to stay clear of those that users' servers take.
const (
	// SSHPort listens on loopback, so only a port-forward reaches it.
	SSHPort = 22022
	// GangSSHPort listens on the pod's address and takes only the gang's key.
	GangSSHPort = 22023
)

// The plugin opens a tunnel with the line Hello, its public key, a tab and its
// user name. The sidecar answers HelloOK and its host key, or HelloRefused and
// a reason. SSH follows.
const (
	Hello        = "kubectl-gpu/1 "
	HelloOK      = "ok "
	HelloRefused = "refused "
)

// Hostname returns the name by which a gang's members know one rank.
func Hostname(reservation string, rank int) string {
	return reservation + "-" + strconv.Itoa(rank)
}

// Exit is the runner's termination message, as JSON.
type Exit struct {
	Cause ExitCause `json:"cause"`
	// Status is the exit status of the pod's command, when Cause is CommandEnded or Exited is set.
	Status int  `json:"status,omitempty"`
	Exited bool `json:"exited,omitempty"`
	Memory
}

// Memory counts the processes that were ended for want of memory. It is also
// what `kubectl-gpu-box memory` prints, as JSON.
type Memory struct {
	OOMKills    int       `json:"oomKills,omitempty"`
	LastOOMKill time.Time `json:"lastOOMKill,omitzero"`
}

// ExitCause says why the runner stopped.
type ExitCause string

// The runner's reasons to stop.
const (
	// TimeUp means that expires-at passed.
	TimeUp ExitCause = "TimeUp"
	// Released means that someone in the box ran `gpu release`.
	Released ExitCause = "Released"
	// CommandEnded means that the pod's own command exited.
	CommandEnded ExitCause = "CommandEnded"
	// Stopped means that end-reason appeared or the kubelet sent SIGTERM.
	Stopped ExitCause = "Stopped"
)

// JupyterServer is what `kubectl-gpu-box jupyter` prints, as JSON.
type JupyterServer struct {
	Port  int    `json:"port"`
	Token string `json:"token"`
}

// Listing is what `kubectl-gpu-box list` prints, as JSON.
type Listing struct {
	UsedBytes  int64  `json:"usedBytes"`
	TotalBytes int64  `json:"totalBytes"`
	Items      []File `json:"items"`
}

// File is one entry of a Listing.
type File struct {
	Name     string    `json:"name"`
	Mode     string    `json:"mode"`
	Bytes    int64     `json:"bytes"`
	Modified time.Time `json:"modified"`
}

// What the plugin adds to SSH sessions.
const (
	// ArgvRequest starts a program with no shell. Its payload is the arguments,
	// with a NUL byte between them.
	ArgvRequest = "argv@" + Group
	// NoRCRequest keeps the shell from reading its start-up files.
	NoRCRequest = "no-rc@" + Group
)
