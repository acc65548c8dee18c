// Package runner is the workspace's first process. It starts what the sidecar
// asks for, reaps orphans, warns of the end, and ends the box on time.
package runner

import (
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/sidecar/helper"
	"github.com/kubectl-gpu/kubectl-gpu/sidecar/podinfo"
	"github.com/kubectl-gpu/kubectl-gpu/sidecar/wire"
)

const terminationLog = "/dev/termination-log"

// signalled is what terminals are told when the runner gets SIGTERM.
const signalled = "Kubernetes is stopping its pod."

type runner struct {
	info     atomic.Pointer[podinfo.Info]
	account  account
	home     home
	children *children
	// exit takes the first reason to stop that comes from inside the box.
	exit chan keys.Exit
	// command gets the exit status of the pod's own command. It is nil if there is none.
	command  chan int
	stopping sync.Mutex
}

// Run runs the workspace until its end. The pod's own command, if any, is argv.
func Run(argv []string) error {
	if os.Getpid() != 1 {
		// It signals every process that it can see.
		return errors.New("the runner must be the first process of its container")
	}
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGTERM)
	// Any other signal from a user's `kill` or `pkill` must not end the box.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGINT, syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGABRT, syscall.SIGPIPE)

	info, changes, err := podinfo.Watch(keys.PodInfoDir)
	if err != nil {
		return err
	}
	r := &runner{children: reapChildren(), exit: make(chan keys.Exit, 1)}
	r.info.Store(info)
	if info.EndReason == "" {
		_ = os.Remove(wire.EndingFile) // It is there only after a restart.
		restarted := r.prepare()
		defer r.closeHome()
		if err := r.listen(); err != nil {
			return err
		}
		go r.guardMemory()
		r.startUp(argv, restarted)
	}

	exit, why := r.waitForEnd(changes, stop)
	r.finish(exit, why)
	if why == signalled {
		// The kubelet forgets why it evicted a pod that then succeeds. And if the signal
		// came from inside the box, a failure brings the workspace back.
		return errors.New("stopped by SIGTERM")
	}
	// Status 0 keeps the kubelet from restarting the workspace, and frees the GPUs.
	return nil
}

// finish gives programs their grace, and a job the time to gather its files.
func (r *runner) finish(exit keys.Exit, why string) {
	info := r.info.Load()
	grace := info.Terms.Grace.D()
	deadline := time.Now().Add(grace + info.Terms.Collect.D())
	log.Printf("stopping: %s", printable(why))
	writeLastWords(exit)
	// A job reads this when its command ends, so it comes before any signal.
	if err := wire.WriteEnding(wire.Ending{Cause: exit.Cause, Why: printable(why), Deadline: deadline}); err != nil {
		log.Printf("telling the job: %v", err)
	}
	broadcast(fmt.Sprintf("%s is ending: %s", info.Name, why), fmt.Sprintf("Programs get SIGTERM now, and %s to save their work.", grace))
	r.stopPrograms(grace)
	if r.command != nil {
		select {
		case exit.Status = <-r.command:
			exit.Exited = true
			writeLastWords(exit)
		case <-time.After(time.Until(deadline)):
		}
	}
	hangUp()
	r.children.drain()
}

func writeLastWords(exit keys.Exit) {
	exit.Memory = helper.CountOOMKills()
	message, _ := json.Marshal(exit) // Only a year above 9999 fails.
	if err := os.WriteFile(terminationLog, message, 0o644); err != nil {
		log.Printf("writing the termination message: %v", err)
	}
}

func (r *runner) end(exit keys.Exit) {
	select {
	case r.exit <- exit:
	default:
	}
}

func (r *runner) waitForEnd(changes <-chan *podinfo.Info, stop <-chan os.Signal) (keys.Exit, string) {
	checked := time.Now()
	for {
		info, now := r.info.Load(), time.Now()
		switch {
		case !now.Before(info.ExpiresAt):
			return keys.Exit{Cause: keys.TimeUp}, "its time is up."
		case info.EndReason != "":
			return keys.Exit{Cause: keys.Stopped}, info.EndReason
		case !nextAlarm(info, checked).After(now):
			broadcast(info.Left(now)+".", info.ExtendHint())
		}
		checked = now
		// Timers do not follow a step of the wall clock, so look again every so often.
		timer := time.After(min(nextAlarm(info, now).Sub(now), 10*time.Second))
		select {
		case changed := <-changes:
			r.info.Store(changed)
			announce(info, changed)
		case exit := <-r.exit:
			if exit.Cause == keys.Released {
				return exit, "it was released."
			}
			return exit, fmt.Sprintf("its command exited with status %d.", exit.Status)
		case <-stop:
			return keys.Exit{Cause: keys.Stopped}, signalled
		case <-timer:
		}
	}
}

// announce tells every terminal what is new on the pod.
func announce(before, after *podinfo.Info) {
	switch moved := after.ExpiresAt.Sub(before.ExpiresAt); {
	case after.EndReason != "":
		return
	case moved >= time.Minute:
		broadcast("Extended: " + after.Left(time.Now()) + ".")
	case moved < 0:
		broadcast("Its node goes away sooner than was known: " + after.Left(time.Now()) + ".")
	}
	for _, line := range after.Notices {
		if !slices.Contains(before.Notices, line) {
			log.Print(printable(line))
			broadcast(line)
		}
	}
}

// nextAlarm returns the first warning after a time, or else the end. Warnings
// are worked out from the end each time, so an extension resets them.
func nextAlarm(info *podinfo.Info, after time.Time) time.Time {
	next := info.ExpiresAt
	for _, warning := range info.Terms.Warnings {
		if at := info.ExpiresAt.Add(-warning.D()); at.After(after) && at.Before(next) {
			next = at
		}
	}
	return next
}
