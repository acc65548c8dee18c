package sandbox

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

func supervisorAttributes(simulated bool) *syscall.SysProcAttr {
	if simulated {
		return &syscall.SysProcAttr{Setsid: true}
	}
	return &syscall.SysProcAttr{Setsid: true, Cloneflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWNS | syscall.CLONE_NEWPID}
}

func mount(source, target, kind string, flags uintptr) error {
	if err := syscall.Mount(source, target, kind, flags, ""); err != nil {
		return fmt.Errorf("mounting %s: %w", target, err)
	}
	return nil
}

// Init is the first process of a real cluster. It runs argv and reaps orphans.
// When it exits, the kernel ends every other process and unmounts everything.
func Init(argv []string) error {
	if os.Getpid() != 1 {
		return errors.New("init runs only in the sandbox's own namespaces")
	}
	if err := mount("", "/", "", syscall.MS_REC|syscall.MS_PRIVATE); err != nil {
		return err
	}
	if err := mount("proc", "/proc", "proc", 0); err != nil {
		return err
	}
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGTERM)
	child, err := syscall.ForkExec(argv[0], argv, &syscall.ProcAttr{Env: os.Environ(), Files: []uintptr{0, 1, 2, lockFD, tetherFD, listenerFD}})
	if err != nil {
		return err
	}
	go func() {
		for {
			if pid, _ := syscall.Wait4(-1, nil, 0, nil); pid == child {
				stop <- syscall.SIGTERM
				return
			}
		}
	}()
	<-stop
	return nil
}

// setUpNodeMounts hides the machine's own state from a node, and keeps the
// kubelet from changing its kernel settings.
func setUpNodeMounts(name, dir string) error {
	private := []string{"/run", "/var/lib", "/var/log"}
	if slices.ContainsFunc(private, func(hidden string) bool { return strings.HasPrefix(dir, hidden+"/") }) {
		return fmt.Errorf("the checkout must not be under any of %s", strings.Join(private, ", "))
	}
	err := syscall.Sethostname([]byte(name))
	for _, target := range private {
		err = errors.Join(err, mount("tmpfs", target, "tmpfs", 0))
	}
	for source, target := range map[string]string{dir: nodeDir, dir + "/kubelet": "/var/lib/kubelet", dir + "/logs": "/var/log/pods"} {
		err = errors.Join(err, os.MkdirAll(source, 0o700), os.MkdirAll(target, 0o700), mount(source, target, "", syscall.MS_BIND))
	}
	for _, setting := range []string{"vm/overcommit_memory", "vm/panic_on_oom", "kernel/panic", "kernel/panic_on_oops", "kernel/keys/root_maxkeys", "kernel/keys/root_maxbytes"} {
		decoy := "/run/" + filepath.Base(setting)
		if value, readErr := os.ReadFile("/proc/sys/" + setting); readErr == nil {
			err = errors.Join(err, os.WriteFile(decoy, value, 0o600), mount(decoy, "/proc/sys/"+setting, "", syscall.MS_BIND))
		}
	}
	return errors.Join(err, mount("", "/", "", syscall.MS_REC|syscall.MS_SHARED))
}

const cgroupMount = "/sys/fs/cgroup"

// hierarchies returns the one cgroup v2 tree, or each of those of v1.
func hierarchies() (dirs []string, unified bool) {
	if _, err := os.Stat(cgroupMount + "/cgroup.controllers"); err == nil {
		return []string{cgroupMount}, true
	}
	entries, _ := os.ReadDir(cgroupMount)
	for _, entry := range entries {
		if entry.IsDir() {
			dirs = append(dirs, filepath.Join(cgroupMount, entry.Name()))
		}
	}
	return dirs, false
}

// makeCgroup makes a node's cgroup root, which the kubelet wants to find ready.
func makeCgroup(path string) error {
	dirs, unified := hierarchies()
	for _, parent := range dirs {
		for part := range strings.SplitSeq(strings.Trim(path, "/"), "/") {
			dir := filepath.Join(parent, part)
			err := os.MkdirAll(dir, 0o755)
			if unified {
				available, readErr := os.ReadFile(parent + "/cgroup.controllers")
				err = errors.Join(err, readErr, os.WriteFile(parent+"/cgroup.subtree_control", []byte("+"+strings.Join(strings.Fields(string(available)), " +")), 0o644))
			}
			for _, file := range []string{"/cpuset.cpus", "/cpuset.mems"} {
				if inherited, readErr := os.ReadFile(parent + file); readErr == nil && !unified {
					err = errors.Join(err, os.WriteFile(dir+file, inherited, 0o644))
				}
			}
			if parent = dir; err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *Cluster) removeCgroups() error {
	dirs, _ := hierarchies()
	var all []string
	for _, dir := range dirs {
		_ = filepath.WalkDir(dir+c.cgroupRoot(), func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.IsDir() {
				all = append(all, path)
			}
			return nil
		})
	}
	var err error
	for _, dir := range slices.Backward(all) {
		err = errors.Join(err, os.Remove(dir))
	}
	return err
}
