package runner

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
)

// account is the user that shells run as.
type account struct {
	name     string
	uid, gid int
	// shell is empty when the image has none.
	shell string
}

// findAccount returns the account for uid, and the text of /etc/passwd with
// that account's home set. ssh and git read the home from there, not from $HOME.
func findAccount(uid int, passwd string, runnable func(path string) bool) (account, string) {
	lines := keys.Lines(passwd)
	id := strconv.Itoa(uid)
	i := slices.IndexFunc(lines, func(line string) bool {
		fields := strings.Split(line, ":")
		return len(fields) == 7 && fields[2] == id
	})
	if i < 0 {
		name := "root"
		if uid != 0 {
			name = "dev"
		}
		if slices.ContainsFunc(lines, func(line string) bool { return strings.HasPrefix(line, name+":") }) {
			name += id
		}
		i, lines = len(lines), append(lines, strings.Join([]string{name, "x", id, id, "", "", ""}, ":"))
	}
	fields := strings.Split(lines[i], ":")
	a := account{name: fields[0], uid: uid}
	a.gid, _ = strconv.Atoi(fields[3])
	for _, shell := range []string{os.Getenv("SHELL"), fields[6], "/bin/bash", "/bin/sh"} {
		if a.shell == "" && !strings.HasSuffix(shell, "nologin") && !strings.HasSuffix(shell, "false") && !strings.ContainsAny(shell, ":\n") && runnable(shell) {
			a.shell = shell
		}
	}
	fields[5], fields[6] = keys.Home, a.shell
	lines[i] = strings.Join(fields, ":")
	return a, strings.Join(lines, "\n") + "\n"
}

// setUpAccount also sets the runner's own environment, which every process inherits.
func (r *runner) setUpAccount() error {
	// Shells need an account even if the file cannot be read, so that error waits.
	passwd, readErr := readImageFile("/etc/passwd")
	var updated string
	r.account, updated = findAccount(r.info.Load().Terms.UID, passwd, func(path string) bool {
		_, err := exec.LookPath(path)
		return err == nil
	})
	path := cmp.Or(os.Getenv("PATH"), "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin") + ":" + keys.BinDir
	var err error
	for name, value := range map[string]string{
		"USER": r.account.name, "LOGNAME": r.account.name, "SHELL": r.account.shell, "PATH": path, "KUBECTL_GPU_PATH": path,
	} {
		err = errors.Join(err, os.Setenv(name, value))
	}
	// A login shell's /etc/profile resets PATH, which would lose the image's CUDA and conda.
	err = errors.Join(err, writeFile("/etc/profile.d/00-kubectl-gpu.sh", `PATH="${KUBECTL_GPU_PATH:-$PATH}"`+"\n", 0o644))
	if readErr != nil {
		// Writing it now would drop the image's other accounts.
		return errors.Join(err, fmt.Errorf("reading the image's accounts: %w", readErr))
	}
	return errors.Join(err, writeFile("/etc/passwd", updated, 0o644))
}

func (a *account) credential() *syscall.Credential {
	if a.uid == 0 {
		return nil
	}
	return &syscall.Credential{Uid: uint32(a.uid), Gid: uint32(a.gid)}
}
