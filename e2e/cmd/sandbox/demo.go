package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"github.com/kubectl-gpu/kubectl-gpu/e2e/sandbox"
)

// demo runs the main job as a person would type it.
func demo(ctx context.Context, c *sandbox.Cluster) error {
	steps := []struct {
		say, command string
		needsShell   bool
	}{
		{say: "What is free?", command: "availability"},
		{say: "Reserve two H100s for four hours.", command: "reserve demo -t h100 -g 2 --hours 4 --no-connect"},
		{say: "Run a command in the box, over SSH.", command: "connect demo -- nvidia-smi -L", needsShell: true},
		{say: "Someone else wants all 16. They are promised a start.", command: "reserve demo-big -t h100 -g 16 --hours 2 --no-wait --context user2"},
		{command: "list --owner all"},
		{say: "Release both.", command: "cancel demo"},
		{command: "cancel demo-big --context user2"},
	}
	kubectl := func(command string) *exec.Cmd {
		cmd := exec.CommandContext(ctx, c.Tool("kubectl"), append([]string{"gpu"}, strings.Fields(command)...)...)
		cmd.Env = append(os.Environ(), c.Env()...)
		return cmd
	}
	for _, user := range []string{"demo", "demo-big --context user2"} {
		_ = kubectl("cancel " + user).Run() // They are there only if an earlier demo was interrupted.
	}
	for _, step := range steps {
		if step.needsShell && c.Simulated {
			continue
		}
		if step.say != "" {
			fmt.Printf("\n# %s", step.say)
		}
		fmt.Printf("\n$ kubectl gpu %s\n", step.command)
		cmd := kubectl(step.command)
		cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
		if err := cmd.Run(); err != nil {
			return fmt.Errorf("the demo's command failed: %w", err)
		}
	}
	return nil
}
