package harness

import (
	"path/filepath"

	"github.com/kubectl-gpu/kubectl-gpu/e2e/images"
	"github.com/kubectl-gpu/kubectl-gpu/e2e/sandbox"
)

// ToolsImage is the default image, with this machine's git, rsync, tmux, Open
// MPI and sshd.
func ToolsImage() images.Spec {
	spec := sandbox.Workspace()
	spec.Name = sandbox.ImageName("tools")
	spec.Programs = append(spec.Programs, "git", "git-upload-pack", "git-receive-pack", "rsync", "tmux", "mpirun", "orted",
		"ssh-add", "ssh-keygen", "/usr/sbin/sshd", "/usr/lib/openssh/sftp-server", "/usr/lib/git-core/git-http-backend", "/usr/lib/git-core/git-remote-http")
	spec.Copies = map[string]string{}
	for _, script := range []string{"git-submodule", "git-sh-setup", "git-sh-i18n"} {
		spec.Copies["/usr/lib/git-core/"+script] = "/usr/lib/git-core/" + script
	}
	plugins, _ := filepath.Glob("/usr/lib/*/openmpi/lib/openmpi3") // The patterns are well formed.
	pmix, _ := filepath.Glob("/usr/lib/*/pmix2")
	spec.Folders = append(append(plugins, pmix...), "/usr/share/openmpi", "/etc/openmpi", "/usr/lib/locale/C.utf8", "/lib/terminfo")
	spec.Files["/etc/passwd"] += "sshd:x:100:65534::/run/sshd:/bin/false\n"
	return spec
}
