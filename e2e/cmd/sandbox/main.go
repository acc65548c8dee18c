// Command sandbox starts and stops the sandbox cluster. The Makefile builds what
// it needs and calls it.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"strconv"
	"syscall"

	"github.com/kubectl-gpu/kubectl-gpu/e2e/devices"
	"github.com/kubectl-gpu/kubectl-gpu/e2e/sandbox"
	"github.com/kubectl-gpu/kubectl-gpu/e2e/storage"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Args[1:])
	if stop(); err != nil {
		fmt.Fprintln(os.Stderr, "sandbox:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string) error {
	if len(args) == 1 {
		return runCommand(ctx, args[0])
	}
	// The rest are how the sandbox starts its own parts.
	switch {
	case len(args) == 4 && args[0] == "devices":
		count, _ := strconv.Atoi(args[3])
		return devices.Serve(ctx, args[1], args[2], count)
	case len(args) < 2:
		return errUsage
	case args[0] == "init":
		return sandbox.Init(append([]string{os.Args[0], "supervise"}, args[1:]...))
	}
	c, err := sandbox.Open(args[1])
	switch {
	case c == nil || err != nil:
		return errors.Join(err, errUsage)
	case args[0] == "supervise":
		return c.Supervise(ctx, len(args) == 3)
	case args[0] == "registry":
		return c.ServeRegistry()
	case args[0] == "cloud":
		return storage.RunCloud(ctx, c.VolumeDir())
	case args[0] == "disks" && len(args) == 3:
		return storage.RunNode(ctx, args[2], c.VolumeDir())
	case args[0] == "node" && len(args) == 3:
		i, _ := strconv.Atoi(args[2])
		return c.RunNode(ctx, i)
	}
	return errUsage
}

var errUsage = errors.New("usage: sandbox up|down|demo")

func runCommand(ctx context.Context, command string) error {
	checkout, err := sandbox.FindCheckout()
	if err != nil {
		return err
	}
	dir := filepath.Join(checkout, ".sandbox")
	if command == "down" {
		return sandbox.Down(ctx, dir)
	}
	why := sandbox.WhyNoContainers()
	if os.Getenv("SIMULATED") != "" {
		why = "SIMULATED is set"
	}
	if command == "needs" { // The Makefile builds only the kind of node that will run.
		fmt.Println(map[bool]string{true: "nodes", false: "kwok"}[why == ""])
		return nil
	}
	if command != "up" && command != "demo" {
		return errUsage
	}
	c, err := sandbox.Open(dir)
	if err != nil {
		return err
	}
	if c != nil && c.Running() {
		c.Progress = os.Stderr
		err = c.Reload(ctx)
	} else {
		c = &sandbox.Cluster{Checkout: checkout, Dir: dir, Simulated: why != "", Progress: os.Stderr}
		err = c.Up(ctx)
	}
	if err == nil && command == "demo" {
		err = demo(ctx, c)
	}
	if err != nil {
		return err
	}
	if c.Simulated {
		fmt.Printf("\nThe nodes are simulated (%s), so shells are the one thing missing.\n"+
			"To get them, run this as root on Linux, in a virtual machine if need be.\n", why)
	}
	fmt.Print(`
The cluster is running. To go on by hand:

  source .sandbox/env
  kubectl gpu reserve -t h100 -g 2 --hours 1

You are user1; add --context user2 or --context admin to be someone else.
To stop the cluster: make sandbox-down
`)
	return nil
}
