package runner

import (
	"encoding/binary"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"strings"
	"time"
	"unicode"

	"golang.org/x/crypto/ssh"
	"golang.org/x/sys/unix"

	"github.com/kubectl-gpu/kubectl-gpu/sidecar/helper"
	"github.com/kubectl-gpu/kubectl-gpu/sidecar/programs"
	"github.com/kubectl-gpu/kubectl-gpu/sidecar/wire"
)

// The terminal modes of RFC 4254, section 8, that Linux has.
var (
	controlCharacters = map[byte]int{
		ssh.VINTR: unix.VINTR, ssh.VQUIT: unix.VQUIT, ssh.VERASE: unix.VERASE, ssh.VKILL: unix.VKILL, ssh.VEOF: unix.VEOF,
		ssh.VEOL: unix.VEOL, ssh.VEOL2: unix.VEOL2, ssh.VSTART: unix.VSTART, ssh.VSTOP: unix.VSTOP, ssh.VSUSP: unix.VSUSP,
		ssh.VREPRINT: unix.VREPRINT, ssh.VWERASE: unix.VWERASE, ssh.VLNEXT: unix.VLNEXT, ssh.VDISCARD: unix.VDISCARD,
	}
	inputFlags = map[byte]uint32{
		ssh.IGNPAR: unix.IGNPAR, ssh.PARMRK: unix.PARMRK, ssh.INPCK: unix.INPCK, ssh.ISTRIP: unix.ISTRIP, ssh.INLCR: unix.INLCR,
		ssh.IGNCR: unix.IGNCR, ssh.ICRNL: unix.ICRNL, ssh.IXON: unix.IXON, ssh.IXANY: unix.IXANY, ssh.IXOFF: unix.IXOFF,
		ssh.IMAXBEL: unix.IMAXBEL, ssh.IUTF8: unix.IUTF8,
	}
	localFlags = map[byte]uint32{
		ssh.ISIG: unix.ISIG, ssh.ICANON: unix.ICANON, ssh.ECHO: unix.ECHO, ssh.ECHOE: unix.ECHOE, ssh.ECHOK: unix.ECHOK,
		ssh.ECHONL: unix.ECHONL, ssh.NOFLSH: unix.NOFLSH, ssh.TOSTOP: unix.TOSTOP, ssh.IEXTEN: unix.IEXTEN,
		ssh.ECHOCTL: unix.ECHOCTL, ssh.ECHOKE: unix.ECHOKE,
	}
	outputFlags = map[byte]uint32{
		ssh.OPOST: unix.OPOST, ssh.ONLCR: unix.ONLCR, ssh.OCRNL: unix.OCRNL, ssh.ONOCR: unix.ONOCR, ssh.ONLRET: unix.ONLRET,
	}
)

// setUpTerminal gives a new terminal the client's size and modes. It works
// without them, so failures are let pass.
func setUpTerminal(slave *os.File, terminal *wire.Terminal) {
	fd := int(slave.Fd())
	_ = unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Col: uint16(terminal.Columns), Row: uint16(terminal.Rows)})
	if settings, err := unix.IoctlGetTermios(fd, unix.TCGETS); err == nil {
		applyModes(settings, []byte(terminal.Modes))
		_ = unix.IoctlSetTermios(fd, unix.TCSETS, settings)
	}
}

func applyModes(settings *unix.Termios, modes []byte) {
	// Opcode 0 ends the list, and those from 160 have no defined length.
	for ; len(modes) >= 5 && modes[0] != 0 && modes[0] < 160; modes = modes[5:] {
		opcode, value := modes[0], binary.BigEndian.Uint32(modes[1:])
		if i, known := controlCharacters[opcode]; known {
			settings.Cc[i] = byte(value % 255) // 255 means none, which Linux writes as 0.
		}
		for flags, bit := range map[*uint32]uint32{&settings.Iflag: inputFlags[opcode], &settings.Lflag: localFlags[opcode], &settings.Oflag: outputFlags[opcode]} {
			if *flags &^= bit; value != 0 {
				*flags |= bit
			}
		}
	}
}

// broadcast writes to every terminal in the workspace, those of tmux and editors
// included. Output that is not a terminal is never touched.
func broadcast(lines ...string) {
	text := "\r\n\a"
	for _, line := range lines {
		text += "[kubectl gpu] " + printable(line) + "\r\n"
	}
	// mpirun and the like pass a program's output through a terminal that controls no process.
	inUse := map[uint64]bool{}
	for _, p := range programs.List() {
		inUse[p.Terminal] = true
	}
	terminals, _ := filepath.Glob("/dev/pts/[0-9]*") // The pattern is well formed.
	for _, path := range terminals {
		var stat unix.Stat_t
		if unix.Stat(path, &stat) != nil || !inUse[stat.Rdev] {
			continue
		}
		// A terminal that nobody reads must not stall the runner.
		if fd, err := unix.Open(path, unix.O_WRONLY|unix.O_NOCTTY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0); err == nil {
			_, _ = unix.Write(fd, []byte(text))
			_ = unix.Close(fd)
		}
	}
}

func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) {
			return ' '
		}
		return r
	}, text)
}

// notice tells the log, every open terminal and later logins of an event.
func notice(format string, args ...any) {
	text := printable(fmt.Sprintf(format, args...))
	log.Print(text)
	broadcast(text)
	if file, err := os.OpenFile(wire.NoticesFile, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o644); err == nil {
		fmt.Fprintf(file, "%s: %s\n", time.Now().UTC().Format(time.RFC3339), text)
		file.Close()
	}
}

func (r *runner) greeting() string { return helper.Status(r.info.Load(), time.Now()) + "\n" }
