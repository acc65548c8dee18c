package journeys

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
	. "github.com/kubectl-gpu/kubectl-gpu/e2e/harness"
	"github.com/kubectl-gpu/kubectl-gpu/e2e/sandbox"
)

// shown matches a command in a block of the manual, with or without a prompt.
var shown = regexp.MustCompile(`(?m)^(?:\$ )?((?:kubectl gpu|ssh) .*)$`)

func TestTheManualsCommandsWork(t *testing.T) {
	spec := sandbox.Workspace()
	spec.Name, spec.Files["/bin/torchrun"] = sandbox.ImageName("manual"), "#!/bin/sh\necho rank $PET_NODE_RANK runs \"$@\"\n"
	_, err := world.LoadImage(t.Context(), spec)
	Check(t, err)
	world.SetPolicy(t, func(policy *v1alpha1.GPUPolicySpec) { policy.DefaultImage = spec.Name })
	for _, page := range []string{"README.md", "docs/guide.md", "docs/jobs.md", "docs/multinode.md"} {
		t.Run(page, func(t *testing.T) {
			text, err := os.ReadFile(filepath.Join(world.Checkout, page))
			Check(t, err)
			u := world.Namespace(t)
			u.GPU("config set namespace " + u.Namespace).Expect(0)
			u.Write("project/train.py", "")
			u.Write("project/config.yaml", "")
			commands := shown.FindAllStringSubmatch(string(text), -1)
			if len(commands) < 3 {
				t.Fatalf("only %d commands were found", len(commands))
			}
			for _, command := range commands {
				// ssh finds its configuration by the account's home, not by $HOME.
				u.Command("bash", "-c", `cd project; ssh() { command ssh -F ~/.ssh/config "$@"; }; `+command[1]).Expect(0)
			}
		})
	}
}
