package apitest

import (
	"testing"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	. "github.com/kubectl-gpu/kubectl-gpu/e2e/harness"
)

// The kubelet can drop one change, and reads the whole pod at the next.
func TestAChangeThatABoxMustActOnIsFollowedByAnother(t *testing.T) {
	t.Parallel()
	tm := newTeam(t, 1)
	tm.take("box")
	last := ""
	for _, change := range []string{"extend box --hours 1", "share box user2", "unshare box user2"} {
		tm.GPU(change).Expect(0)
		Eventually(t, func() error {
			touched := tm.Pods("box")[0].Annotations[keys.ResyncedAt]
			isNew := touched != last
			last = touched
			return Want(isNew, "nothing followed %q", change)
		})
	}
}
