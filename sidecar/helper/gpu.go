// Package helper holds the small programs that run in the workspace, as the user.
package helper

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/term"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/sidecar/podinfo"
	"github.com/kubectl-gpu/kubectl-gpu/sidecar/wire"
)

// ErrUsage marks a mistake on the command line.
var ErrUsage = errors.New("usage")

const gpuUsage = `gpu status | gpu release [--yes]
  status    show the time left
  release   end this reservation and give its GPUs back`

// GPU is the `gpu` command.
func GPU(args []string) error {
	info, err := podinfo.Read(keys.PodInfoDir)
	if err != nil {
		return err
	}
	switch strings.Join(args, " ") {
	case "", "status":
		fmt.Print(Status(info, time.Now()))
		return nil
	case "help", "-h", "--help":
		fmt.Println("usage: " + gpuUsage)
		return nil
	case "release":
		if term.IsTerminal(int(os.Stdin.Fd())) {
			fmt.Fprintf(os.Stderr, "%s\nEnd %s now? [y/N] ", persistence(info), info.Name)
			answer, _ := bufio.NewReader(os.Stdin).ReadString('\n') // No answer is a no.
			if !slices.Contains([]string{"y", "yes"}, strings.ToLower(strings.TrimSpace(answer))) {
				return errors.New("not released")
			}
		}
		fallthrough
	case "release --yes", "release -y":
		// This process is about to be told to stop, like every other.
		signal.Ignore(syscall.SIGTERM)
		conn, _, err := wire.Call(wire.Request{Release: true})
		if err != nil {
			return err
		}
		return conn.Close()
	}
	return fmt.Errorf("%w: %s", ErrUsage, gpuUsage)
}

// Status is what `gpu status` and a login print.
func Status(info *podinfo.Info, now time.Time) string {
	what := fmt.Sprintf("%d x %s", info.Terms.Count, info.Terms.Type)
	if info.Terms.Members > 1 {
		what += fmt.Sprintf(", rank %d of %d", info.Rank, info.Terms.Members)
	}
	notices, _ := os.ReadFile(wire.NoticesFile) // There is none until something happens.
	recent := keys.Lines(string(notices))
	lines := []string{fmt.Sprintf("%s (%s).", info.Left(now), what), info.ExtendHint(), persistence(info)}
	return strings.Join(append(lines, recent[max(len(recent)-3, 0):]...), "\n") + "\n"
}

func persistence(*podinfo.Info) string {
	return "Nothing here outlasts the reservation: " + keys.Home + " is temporary."
}
