// Package helper holds the small programs that run in the workspace, as the user.
package helper

import (
	"bufio"
	"encoding/json"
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
	"github.com/kubectl-gpu/kubectl-gpu/sidecar/dotfiles"
	"github.com/kubectl-gpu/kubectl-gpu/sidecar/podinfo"
	"github.com/kubectl-gpu/kubectl-gpu/sidecar/wire"
)

// ErrUsage marks a mistake on the command line.
var ErrUsage = errors.New("usage")

const gpuUsage = `gpu status | gpu release [--yes] | gpu dotfiles [restore NAME [VERSION]]
  status    show the time left
  release   end this reservation and give its GPUs back
  dotfiles  list the saved versions of your dotfiles, or restore one`

// GPU is the `gpu` command.
func GPU(args []string) error {
	info, err := podinfo.Read(keys.PodInfoDir)
	if err != nil {
		return err
	}
	if len(args) > 0 && args[0] == "dotfiles" {
		if os.Geteuid() != info.Terms.UID {
			// Its files would be root's, and the box could save no more.
			return fmt.Errorf("run `gpu dotfiles` as the box's own user (%d), without sudo", info.Terms.UID)
		}
		return dotfilesCommand(dotfiles.InBox(info), args[1:], os.Stdout, os.Stderr)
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
	recent := notices()
	lines := []string{fmt.Sprintf("%s (%s).", info.Left(now), what), info.ExtendHint(), persistence(info)}
	return strings.Join(slices.Concat(lines, recent[max(len(recent)-3, 0):], info.Notices), "\n") + "\n"
}

func notices() []string {
	text, _ := os.ReadFile(wire.NoticesFile) // There is none until something happens.
	return keys.Lines(string(text))
}

// OutOfMemory begins each notice of that kind.
const OutOfMemory = "Out of memory: "

// Outlasted begins the notice of programs that were killed at the end of their grace.
const Outlasted = "Out of time to save: "

// CountOOMKills reads the notices, which outlast a restart of the workspace.
func CountOOMKills() (memory keys.Memory) {
	for _, line := range notices() {
		if at, text, _ := strings.Cut(line, ": "); strings.HasPrefix(text, OutOfMemory) {
			memory = keys.Memory{OOMKills: memory.OOMKills + 1, LastOOMKill: keys.ParseTime(at)}
		}
	}
	return memory
}

// Memory prints the count of out-of-memory kills.
func Memory([]string) error { return json.NewEncoder(os.Stdout).Encode(CountOOMKills()) }

func persistence(info *podinfo.Info) string {
	text := "Nothing here outlasts the reservation: " + keys.Home + " is temporary."
	if info.HasDisk() {
		text = fmt.Sprintf("%s is your disk %s, and stays. Everything else, %s included, goes with the box.", keys.Home, info.Terms.Disk, keys.Scratch)
		text += fullness(info.Terms.Disk, diskUse)
	}
	if scratch := info.Terms.Scratch; scratch > 0 {
		text += fmt.Sprintf("\nWhat goes with the box is scratch space. With more than %.1f GiB of it, the box is ended.", float64(scratch)/(1<<30))
	}
	if _, err := os.Stat(keys.PersonalDir); err == nil {
		text += "\n" + keys.PersonalDir + " stays too, and is in all of your boxes."
	}
	return text
}

func fullness(disk string, use func() (used, total int64)) string {
	if used, total := use(); total > 0 && used*100/total >= 90 {
		return fmt.Sprintf("\nThe disk is %d%% full. To grow it, run on your own machine: kubectl gpu disk resize %s %dGi", used*100/total, disk, 2*(total>>30+1))
	}
	return ""
}
