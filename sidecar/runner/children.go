package runner

import (
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"
)

// children is the only party that waits for processes. With os/exec beside a
// reaper of orphans, either could take the other's exit status.
type children struct {
	// mu is held from fork until the child is in waiting, and while reaping.
	mu      sync.Mutex
	waiting map[int]chan<- int
	// reporting counts the exits that have yet to reach the sidecar.
	reporting sync.WaitGroup
}

func reapChildren() *children {
	c := &children{waiting: map[int]chan<- int{}}
	exited := make(chan os.Signal, 1)
	signal.Notify(exited, syscall.SIGCHLD)
	go func() {
		for range exited {
			c.reap()
		}
	}()
	return c
}

func (c *children) reap() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, syscall.WNOHANG, nil)
		if err != nil || pid <= 0 {
			return
		}
		if waiter := c.waiting[pid]; waiter != nil {
			delete(c.waiting, pid)
			if status.Signaled() {
				waiter <- 128 + int(status.Signal())
			} else {
				waiter <- status.ExitStatus()
			}
		}
	}
}

// start runs a program, and returns its id and where its exit status will come.
func (c *children) start(path string, argv []string, attributes *syscall.ProcAttr) (int, <-chan int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	pid, err := syscall.ForkExec(path, argv, attributes)
	if err != nil {
		return 0, nil, err
	}
	status := make(chan int, 1)
	c.waiting[pid] = status
	return pid, status, nil
}

// signal sends a signal to a child's group, unless its id may be another's by now.
func (c *children) signal(pid int, number syscall.Signal) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.waiting[pid] != nil {
		_ = syscall.Kill(-pid, number) // It has just exited.
	}
}

// drain gives the last exit statuses a moment to be sent.
func (c *children) drain() {
	done := make(chan struct{})
	go func() {
		c.reporting.Wait()
		close(done)
	}()
	select {
	case <-done:
	case <-time.After(200 * time.Millisecond):
	}
}
