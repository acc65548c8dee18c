// Package journeys tests what people do, on real kubelets, with the real kubectl
// and OpenSSH.
package journeys

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/creack/pty"
	v1 "github.com/google/go-containerregistry/pkg/v1"

	. "github.com/kubectl-gpu/kubectl-gpu/e2e/harness"
	"github.com/kubectl-gpu/kubectl-gpu/e2e/images"
	"github.com/kubectl-gpu/kubectl-gpu/e2e/sandbox"
)

var world = &World{}

// awkward has everything that a shell would mangle.
const awkward = "two  spaces = \"double\" 'single' $HOME `id` \\\nsecond line"

var (
	tools   = ToolsImage()
	busybox = images.Spec{Name: sandbox.ImageName("busybox"), Busybox: true, Config: v1.Config{User: "1234", Env: []string{"AWKWARD=" + awkward}}}
	noShell = images.Spec{Name: sandbox.ImageName("no-shell"), Files: map[string]string{"/only": "file"}}
)

func TestMain(m *testing.M) {
	world.Main(m, "journeys", func(ctx context.Context) (err error) {
		for _, spec := range []images.Spec{tools, busybox, noShell} {
			_, loadErr := world.LoadImage(ctx, spec)
			err = errors.Join(err, loadErr)
		}
		return err
	})
}

// person is a user with ssh set up.
type person struct {
	*User
	config string
}

func withSSH(u *User) *person {
	u.T.Helper()
	return &person{u, u.Write("ssh config", u.GPU("ssh-config").Expect(0).Stdout)}
}

// newBox reserves one H100, named "box".
func newBox(t *testing.T, flags ...string) *person {
	t.Helper()
	p := withSSH(world.Namespace(t))
	p.Reserve("box -t h100 %s", strings.Join(flags, " "))
	return p
}

// ssh prepares ssh, scp or sftp.
func (p *person) ssh(program string, args ...string) *Command {
	return p.Command(program, append([]string{"-F", p.config}, args...)...)
}

// sh runs a shell command line in the only box.
func (p *person) sh(line string) *Command { return p.GPU("connect --", line) }

// terminal is a command on a terminal of its own.
type terminal struct {
	*Command
	t      testing.TB
	master *os.File
	screen Buffer
}

func (p *person) onTerminal(c *Command) *terminal {
	p.T.Helper()
	c.Stdout, c.Stderr, c.Env = nil, nil, append(c.Env, "TERM=xterm")
	master, err := pty.StartWithSize(c.Cmd, &pty.Winsize{Cols: 200, Rows: 50})
	Check(p.T, err)
	p.T.Cleanup(func() { master.Close() })
	term := &terminal{Command: c, t: p.T, master: master}
	go func() { _, _ = io.Copy(&term.screen, master) }()
	return term
}

func (term *terminal) send(keys string) {
	_, err := fmt.Fprint(term.master, keys)
	Check(term.t, err)
}

func (term *terminal) shows(texts ...string) {
	term.t.Helper()
	for _, text := range texts {
		Eventually(term.t, func() error {
			return Want(strings.Contains(term.screen.String(), text), "the screen lacks %q:\n%s", text, term.screen.String())
		})
	}
}

const prompt = "root@box:~# "
