package apitest

import (
	"os"
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
	. "github.com/kubectl-gpu/kubectl-gpu/e2e/harness"
)

const account = "arn:aws:sts::1:assumed-role/"

// shorten sets a rule for logins, and waits until the webhook has it.
func (tm *team) shorten(names v1alpha1.UserNames, login, want string) {
	tm.T.Helper()
	world.SetPolicy(tm.T, func(p *v1alpha1.GPUPolicySpec) { p.UserNames = names })
	tm.login(login).Sees("reserve --disk none --dry-run=server -t "+tm.gpu, want)
}

func TestTwoLoginsAreNeverTakenForOnePerson(t *testing.T) {
	tm := newTeam(t, 1)
	role := account + tm.gpu + "/"
	tm.shorten(v1alpha1.UserNames{Prefix: account, Suffix: "/[^/]*"}, role+"bob", "owner: "+tm.gpu+"\n")
	ann, bob, bare := tm.login(role+"ann"), tm.login(role+"bob"), tm.login(tm.gpu)
	ann.take("box --disk default")
	pod := tm.Pods("box")[0].Name
	for _, other := range []*team{bob, bare} {
		for _, line := range []string{"reserve --disk none -t " + tm.gpu, "cancel box", "connect box -- true", "disk rename default mine", "doctor"} {
			other.GPU(line).Expect(1, "another login has that name")
		}
		other.Kubectl("delete pod "+pod).Expect(1, "only its owner")
		other.Kubectl("auth can-i create pods/" + pod + " --subresource=exec").Expect(1)
	}
	ann.GPU("cancel box").Expect(0)

	// A team's one role is refused even for the first of them.
	tm.login(account+"AWSReservedSSO_Research_0123/ann").GPU("doctor").Expect(1, "everyone who logs in through your role")
}

func TestALaterRuleGivesNobodyAnEarlierUsersName(t *testing.T) {
	tm := newTeam(t, 1)
	earlier, renamed := tm.login(tm.gpu), tm.login("oidc:new-"+tm.gpu)
	earlier.take("box --disk default")
	renamed.GPU("list").Expect(0)
	tm.shorten(v1alpha1.UserNames{Prefix: "oidc:"}, "oidc:"+tm.gpu, "another login has that name")
	earlier.take("again")
	renamed.GPU("doctor").Expect(0, "shortens to new-"+tm.gpu)

	// A guest, and a quota's user, can be named by their whole login.
	earlier.GPU("share box oidc:new-" + tm.gpu).Expect(0)
	if guests := earlier.Show("box").Guests; !slices.Equal(guests, []string{"oidc:new-" + tm.gpu}) {
		t.Errorf("a box from before the rule has the guests %q", guests)
	}
	earlier.GPU("share again oidc:new-" + tm.gpu).Expect(0)
	if guests := earlier.Show("again").Guests; !slices.Equal(guests, []string{"new-" + tm.gpu}) {
		t.Errorf("the guests are %q", guests)
	}
	world.SetPolicy(t, func(p *v1alpha1.GPUPolicySpec) {
		p.UserNames = v1alpha1.UserNames{Prefix: "oidc:"}
		p.Quotas = []v1alpha1.Quota{{Name: "one", Users: []string{"oidc:new-" + tm.gpu}, GPUs: map[string]int32{"*": 1}}}
	})
	renamed.Sees("reserve --disk none --dry-run=server -g 2 -t "+tm.gpu, "the quota one allows 1 GPU")
}

func TestTheManualsRuleKeepsATeamApart(t *testing.T) {
	tm := newTeam(t, 1)
	page, err := os.ReadFile("../../docs/admin.md")
	Check(t, err)
	_, example, _ := strings.Cut(string(page), "```yaml\nuserNames:")
	example, _, _ = strings.Cut(example, "```")
	var names v1alpha1.UserNames
	Check(t, yaml.UnmarshalStrict([]byte(example), &names))
	const role = "arn:aws:sts::123456789012:assumed-role/AWSReservedSSO_Research_0123456789abcdef/"
	tm.shorten(names, role+"user5@example.com", "owner: user5\n")
	owner, guest := tm.login(role+"user5@example.com"), tm.login(role+"user6@example.com")
	owner.take("box")
	guest.GPU("cancel user5/box").Expect(1, "only its owner, user5")
	if own := guest.take("box"); own.Owner != "user6" {
		t.Errorf("got %+v", own)
	}
}

func TestAChangingLoginKeepsItsBoxesOnceAnAdminSaysThatItIsOnePerson(t *testing.T) {
	tm := newTeam(t, 1)
	role := account + tm.gpu + "/"
	tm.shorten(v1alpha1.UserNames{Prefix: account, Suffix: "/[^/]*", Personal: tm.gpu}, role+"monday", "owner: "+tm.gpu+"\n")
	monday, tuesday := tm.login(role+"monday"), tm.login(role+"tuesday")
	monday.take("box --disk default")
	tuesday.GPU("disk list").Expect(0, "default")
	tuesday.GPU("extend --hours 1").Expect(0, "box now ends")
	Eventually(t, func() error { return tuesday.mayExec(tm.Pods("box")[0].Name, true) })
	tm.login(account+"other/monday").GPU("cancel "+tm.gpu+"/box").Expect(1, "only its owner, "+tm.gpu)
	tm.login(tm.gpu).GPU("cancel box").Expect(1, "another login has that name")
	tuesday.GPU("cancel box").Expect(0)
}

func TestABareNameIsYourOwnBox(t *testing.T) {
	t.Parallel()
	tm := newTeam(t, 1)
	other := tm.as("user2")
	tm.take("train")
	tm.GPU("cancel train").Expect(0)
	tm.Gone("train")
	shared := other.take("train")
	other.take("eval")
	for _, name := range []string{"train", "eval"} {
		other.GPU("share " + name + " user1").Expect(0)
	}
	tm.Write("secret.env", "")
	for _, line := range []string{"cp secret.env train:", "cp secret.env tr:", "cp secret.env :", "connect train -- true"} {
		tm.GPU(line).Expect(1, "train was cancelled")
	}
	tm.GPU("cp secret.env eval:").Expect(1, "name its owner too: user2/eval")
	tm.GPU("reserve --like eval").Expect(1, "name its owner too: user2/eval")
	if owner := tm.Show(shared.ID).Owner; owner != "user2" || tm.Show("train").Owner != "user1" {
		t.Errorf("the id found the box of %s, or made its name reach it", owner)
	}

	tm.GPU("show user2/eval").Expect(0)
	if owner := tm.Show("eval").Owner; owner != "user2" {
		t.Errorf("once named, eval is the box of %s", owner)
	}
	tm.GPU("cp secret.env ev:").Expect(1, "name its owner too")
	tm.GPU("cp secret.env :").Expect(1, "train was cancelled")
	// That was for one box, and for as long as the name is not the user's own.
	tm.take("eval")
	tm.GPU("cancel eval").Prints("eval cancelled\n")
	tm.GPU("cp secret.env eval:").Expect(1, "eval was cancelled")
	tm.GPU("show user2/train").Expect(0)
	other.GPU("cancel train").Expect(0)
	again := other.take("train")
	other.GPU("share train user1").Expect(0)
	if tm.Show("train").UID == again.UID {
		t.Error("a new box was reached by the name of an old one")
	}
}

func TestOnlyUsersAndAdminsReadThePlansAndThePolicy(t *testing.T) {
	t.Parallel()
	tm := newTeam(t, 1)
	admin, stranger := tm.As("admin"), tm.As("admin", "--as="+tm.gpu)
	mayRead := func(want bool) {
		t.Helper()
		for _, what := range []string{"list gpupolicies", "list gpuplans", "list gputypes", "get leases/kubectl-gpu-scheduler"} {
			Eventually(t, func() error {
				got := tm.As("admin", "--as="+tm.gpu, system).Kubectl("auth can-i " + what).Result()
				return Want((got.Status == 0) == want, "%s: %+v", what, got)
			})
		}
	}
	mayRead(false)
	stranger.GPU("availability").Expect(1, "not one of its users", "--clusterrole kubectl-gpu-user --user "+tm.gpu)
	admin.Kubectl("create rolebinding one --clusterrole kubectl-gpu-user --user " + tm.gpu).Expect(0)
	mayRead(true)
	stranger.GPU("availability").Expect(0, tm.gpu)
	admin.Kubectl("delete rolebinding one").Expect(0)
	mayRead(false)
	if all := admin.Kubectl("get clusterrolebindings,rolebindings -A -o wide").Expect(0).Stdout; slices.ContainsFunc(strings.Split(all, "\n"), func(line string) bool {
		return strings.Contains(line, "kubectl-gpu") && strings.Contains(line, "system:authenticated")
	}) {
		t.Error(all)
	}
}

const system = "--namespace=" + keys.SystemNamespace
