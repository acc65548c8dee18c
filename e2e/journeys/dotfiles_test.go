package journeys

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
	. "github.com/kubectl-gpu/kubectl-gpu/e2e/harness"
)

func TestDotfilesFollowTheUser(t *testing.T) {
	p := withSSH(world.Namespace(t))
	p.SharedClaim("team")
	world.SetPolicy(t, func(policy *v1alpha1.GPUPolicySpec) {
		policy.Shared.PersonalClaim = "team"
		policy.ShellUID = 1234
	})
	const flags = " -t h100 --disk none"
	in := func(box, line string) *Command { return p.GPU("connect "+box+" --", line) }
	saved := func(box, name, want string) {
		t.Helper()
		Eventually(t, func() error {
			got := in(box, "cat /shared-personal/dotfiles/"+name).Result().Stdout
			return Want(got == want, "the saved %s is %q", name, got)
		})
	}
	p.Reserve("older" + flags)
	p.Reserve("newer" + flags)

	// A box that runs on saves too, even a file that cp gave an old time.
	gitconfig := p.Write("gitconfig", "[user]\n")
	Check(t, os.Chtimes(gitconfig, time.Time{}, time.Unix(1e9, 0)))
	p.GPU("cp gitconfig older:.gitconfig").Expect(0)
	in("older", "echo older > .vimrc").Expect(0)
	in("newer", "echo newer > .vimrc; gpu release").Result() // The end can cut the connection.
	saved("older", ".vimrc", "newer\n")
	saved("older", ".gitconfig", "[user]\n")
	p.GPU("cancel older").Expect(0)

	p.GPU("reserve next"+flags+" --", "cat .vimrc .gitconfig; find . -name '*history*'").Prints("newer\n[user]\n")
	list := in("next", "gpu dotfiles").Expect(0, "older.", "newer.", "this home, new homes").Stdout
	if strings.Count(list, ".vimrc") != 2 {
		t.Errorf("the versions are:\n%s", list)
	}
	in("next", "gpu dotfiles restore ~/.vimrc").Expect(0, "To undo that")
	in("next", "cat .vimrc /shared-personal/dotfiles/.vimrc; stat -c %u .vimrc").Prints("older\nolder\n1234\n")
}
