package runner

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/crypto/ssh"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/sidecar/helper"
	"github.com/kubectl-gpu/kubectl-gpu/sidecar/podinfo"
	"github.com/kubectl-gpu/kubectl-gpu/sidecar/wire"
)

// startedMarker outlives a restart of the workspace container.
const startedMarker = keys.SharedDir + "/started"

// prepare makes the workspace ready for shells, and reports whether it has run
// before. A step that fails is reported and the box starts anyway, since a
// shell is what the user needs to put it right.
func (r *runner) prepare() (restarted bool) {
	_, err := os.Stat(startedMarker)
	if restarted = err == nil; restarted {
		notice(helper.OutOfMemory+"the workspace was killed, most likely for that, and has restarted. %s is intact.", keys.Home)
	}
	for _, step := range []func() error{
		func() error { return writeFile(startedMarker, "", 0o644) },
		r.setUpAccount, r.setUpHome, r.setUpGang, emptySharedMemory,
	} {
		if err := step(); err != nil {
			notice("Part of the box could not be set up: %v", err)
		}
	}
	return restarted
}

func writeFile(path, text string, mode os.FileMode) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return fmt.Errorf("making the folder for %s: %w", path, err)
	}
	return os.WriteFile(path, []byte(text), mode)
}

// readImageFile reads a file that an image need not have.
func readImageFile(path string) (string, error) {
	data, err := os.ReadFile(path)
	if errors.Is(err, os.ErrNotExist) {
		return "", nil
	}
	return string(data), err
}

// emptySharedMemory frees what dead processes left, which still counts against the pod.
func emptySharedMemory() error {
	entries, err := os.ReadDir("/dev/shm")
	for _, entry := range entries {
		err = errors.Join(err, os.RemoveAll(filepath.Join("/dev/shm", entry.Name())))
	}
	return err
}

// setUpGang lets the members reach each other by name with no prompt. It works
// through the system's ssh_config, and leaves the user's ~/.ssh alone.
func (r *runner) setUpGang() error {
	info := r.info.Load()
	if info.Terms.Members == 1 {
		return nil
	}
	key, pem, err := podinfo.GangKey()
	if err != nil {
		return err
	}
	var hosts, hostfile strings.Builder
	for rank := range info.Terms.Members {
		host := keys.Hostname(info.Name, rank)
		fmt.Fprintf(&hosts, " %s %[1]s.*", host)
		fmt.Fprintf(&hostfile, "%s slots=%d\n", host, info.Terms.Count/info.Terms.Members)
	}
	// ssh refuses a key that others can read, as a mounted one is.
	identity, knownHosts := filepath.Join(wire.UserDir, "gang-key"), filepath.Join(keys.SharedDir, "gang-known-hosts")
	if err := writeFile(keys.Hostfile, hostfile.String(), 0o644); err != nil {
		return fmt.Errorf("writing the gang's hostfile: %w", err)
	}
	if err := writeFile(knownHosts, "gang "+string(ssh.MarshalAuthorizedKey(key.PublicKey())), 0o644); err != nil {
		return fmt.Errorf("writing the gang's host key: %w", err)
	}
	if err := r.account.asUser(func() error { return writeFile(identity, string(pem), 0o600) }); err != nil {
		return fmt.Errorf("writing the gang's key: %w", err)
	}
	const systemConfig = "/etc/ssh/ssh_config"
	imageConfig, err := readImageFile(systemConfig)
	if err != nil {
		return fmt.Errorf("reading the image's ssh_config: %w", err)
	}
	config := fmt.Sprintf("Host%s\n  Port %d\n  IdentityFile %s\n  IdentitiesOnly yes\n  HostKeyAlias gang\n  GlobalKnownHostsFile %s\n"+
		"  UserKnownHostsFile /dev/null\n  StrictHostKeyChecking yes\n  ConnectionAttempts 10\nHost *\n%s",
		hosts.String(), keys.GangSSHPort, identity, knownHosts, imageConfig)
	if err := writeFile(systemConfig, config, 0o644); err != nil {
		return fmt.Errorf("adding the gang to ssh_config: %w", err)
	}
	return nil
}
