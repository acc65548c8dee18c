package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"time"

	"al.essio.dev/pkg/shellescape"
	"k8s.io/apimachinery/pkg/util/wait"
)

// Up starts the cluster, in place of any that was in its folder, and returns
// when a box can be reserved.
func (c *Cluster) Up(ctx context.Context) error {
	if err := Down(ctx, c.Dir); err != nil {
		return err
	}
	steps := []struct {
		title string
		do    func(context.Context) error
	}{
		{"Starting etcd and the API server", c.startControlPlane},
		{"Starting the nodes", c.startNodes},
		{"Starting storage", c.StartStorage},
		{"Loading images", c.loadImages},
		{"Installing kubectl gpu from manifests/", c.install},
		{"Waiting until a box can be reserved", c.WaitUntilReady},
	}
	if c.Bare {
		steps = steps[:len(steps)-2]
	}
	for _, s := range steps {
		if err := c.step(s.title, func() error { return s.do(ctx) }); err != nil {
			// The folder stays, for its logs.
			return errors.Join(err, c.Stop(context.WithoutCancel(ctx)))
		}
	}
	return c.writeEnv()
}

func (c *Cluster) writeEnv() error {
	script := "# Source this file to use the sandbox.\n"
	for _, variable := range c.Env() {
		name, value, _ := strings.Cut(variable, "=")
		if name == "PATH" {
			script += "export PATH=" + shellescape.Quote(strings.TrimSuffix(value, os.Getenv("PATH"))) + "\"$PATH\"\n"
		} else {
			script += "export " + name + "=" + shellescape.Quote(value) + "\n"
		}
	}
	return errors.Join(c.write("env", script), os.MkdirAll(c.Path("bin"), 0o700), os.Symlink(c.Tool("kubectl"), c.Path("bin", "kubectl")))
}

// Files that the supervisor inherits.
const (
	lockFD = 3 + iota
	tetherFD
	listenerFD
)

// startSupervisor starts the process that all others descend from. In a real
// cluster it is the first of new namespaces, and listener is their one way in.
func (c *Cluster) startSupervisor(listener *net.TCPListener) error {
	if err := errors.Join(os.MkdirAll(string(c.Programs()), 0o700), c.save()); err != nil {
		return err
	}
	log, err := os.Create(c.Programs().Log("supervisor"))
	if err != nil {
		return err
	}
	defer log.Close()
	lock, err := os.Create(c.Path("lock"))
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		return err
	}
	socket, err := listener.File()
	if err != nil {
		return err
	}
	defer socket.Close()
	cmd := exec.Command(c.Tool("sandbox"), "init", c.Dir)
	cmd.ExtraFiles = []*os.File{lock, nil, socket}
	if c.Simulated {
		cmd.Args[1], cmd.ExtraFiles[2] = "supervise", nil
	}
	if c.Tethered {
		cmd.Args = append(cmd.Args, "tethered")
		if cmd.ExtraFiles[1], c.tether, err = os.Pipe(); err != nil {
			return err
		}
		defer cmd.ExtraFiles[1].Close()
	}
	// The build's GOGC would swell every program, and a proxy must not see sandbox traffic.
	cmd.Env = []string{"PATH=" + c.Tool("") + ":" + os.Getenv("PATH") + ":/usr/sbin:/sbin", "HOME=" + c.Dir, "AWS_EC2_METADATA_DISABLED=true"}
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = log, log, supervisorAttributes(c.Simulated)
	if err := cmd.Start(); err != nil {
		return err
	}
	go func() { _ = cmd.Wait() }() // Only so that it leaves no zombie.
	c.PID = cmd.Process.Pid
	return c.save()
}

// Supervise is the body of the supervisor process.
func (c *Cluster) Supervise(ctx context.Context, tethered bool) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	for _, fd := range []int{lockFD, tetherFD, listenerFD} {
		syscall.CloseOnExec(fd)
	}
	if tethered {
		go func() {
			_, _ = io.Copy(io.Discard, os.NewFile(tetherFD, "tether"))
			stop()
		}()
	}
	if !c.Simulated {
		listener, err := net.FileListener(os.NewFile(listenerFD, "api"))
		if err := errors.Join(err, setUpNetwork()); err != nil {
			return err
		}
		go forward(listener, "tcp", "127.0.0.1:"+strconv.Itoa(apiPort))
	}
	c.Programs().Run(ctx)
	return nil
}

func forward(listener net.Listener, network, target string) {
	pass := func(to, from net.Conn) {
		_, _ = io.Copy(to, from)
		to.Close()
	}
	for {
		outer, err := listener.Accept()
		if err != nil {
			return
		}
		inner, err := net.Dial(network, target)
		if err != nil {
			outer.Close()
			continue
		}
		go pass(inner, outer)
		go pass(outer, inner)
	}
}

// Running reports whether the supervisor is. It holds a lock for as long as it
// lives, so a process id that has been reused is never taken for it.
func (c *Cluster) Running() bool {
	lock, err := os.Open(c.Path("lock"))
	if err != nil {
		return false
	}
	defer lock.Close()
	return syscall.Flock(int(lock.Fd()), syscall.LOCK_SH|syscall.LOCK_NB) != nil
}

// Stop ends every process, and leaves the folder.
func (c *Cluster) Stop(ctx context.Context) error {
	if c.Running() && c.PID > 1 {
		if err := syscall.Kill(c.PID, syscall.SIGTERM); err != nil {
			return fmt.Errorf("stopping the sandbox: %w", err)
		}
	}
	if err := wait.PollUntilContextTimeout(ctx, 20*time.Millisecond, time.Minute, true, func(context.Context) (bool, error) { return !c.Running(), nil }); err != nil {
		return fmt.Errorf("waiting for the sandbox to stop: %w", err)
	}
	if c.Simulated {
		return nil
	}
	return until(ctx, func(context.Context) error { return c.removeCgroups() })
}

// Down stops the sandbox in dir, if there is one, and removes every trace of it.
func Down(ctx context.Context, dir string) error {
	c, err := Open(dir)
	if c == nil || err != nil {
		return err
	}
	if err := c.Stop(ctx); err != nil {
		return err
	}
	return os.RemoveAll(dir)
}
