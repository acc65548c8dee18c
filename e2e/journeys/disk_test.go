package journeys

import (
	"fmt"
	"strings"
	"testing"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
	. "github.com/kubectl-gpu/kubectl-gpu/e2e/harness"
)

const (
	fill   = `mkdir -p .ssh data; head -c 100000 /dev/urandom > data/a; echo key > .ssh/id; chmod 600 .ssh/id; sha256sum data/a .ssh/id > sums`
	verify = `sha256sum -c sums && test "$(stat -c %a .ssh/id)" = 600`
)

// session runs a command line in a box of its own, and ends the box.
func (p *person) session(flags, line string) string {
	p.T.Helper()
	output := p.GPU("reserve box --if-disk-busy wait "+flags+" --", line).Expect(0).Stdout
	p.GPU("cancel box").Expect(0)
	Eventually(p.T, func() error {
		left := p.Kubectl("get pods -o name -l", keys.ID+"="+p.Show("box").ID).Result().Stdout
		return Want(left == "", "%s is still there", left)
	})
	return output
}

func snapshots(count int) func(Disk) bool {
	return func(d Disk) bool { return len(d.Ready()) == count && d.Holder == "" }
}

func TestTheDefaultDiskOutlastsExpiryAndForcedDeletion(t *testing.T) {
	t.Parallel()
	p := withSSH(world.Namespace(t))
	p.GPU("reserve box -t h100 --duration 15s --", fill+`; rm .profile; echo 'echo ran on $(hostname)' > startup.sh; touch /workspace/scratch
gpu status; trap 'echo last > words; exit 9' TERM; sleep 1000 & wait`).Expect(9, "/home/dev is your disk default, and stays")
	disk := p.DiskIs("default", snapshots(1))
	if disk.Size != "100Gi" || disk.Zone != "a" {
		t.Errorf("got %+v", disk)
	}

	// The skeleton is not copied a second time.
	p.GPU("reserve forced -t h100 --", verify+" && test ! -e .profile -a ! -e /workspace/scratch && rm words").Expect(0)
	Eventually(t, func() error {
		return Want(p.sh("cat startup.log").Result().Stdout == "ran on forced\n", "startup.sh has not run")
	})
	writer := p.sh(`trap '' TERM HUP; echo writing; while :; do echo old >> race; usleep 20000; done`).Background()
	writer.Await("writing")
	p.As("admin").Kubectl("delete pod --force " + p.Pods("forced")[0].Name).Expect(0)
	// On another node, where only the volume itself can keep the two apart.
	other := map[string]string{"h100-0": "h100-1", "h100-1": "h100-0"}[p.Show("forced").Nodes[0]]
	if last := p.session("-t h100 --node-selector kubernetes.io/hostname="+other, verify+" && echo new >> race && sleep 1 && tail -n 1 race"); !strings.HasSuffix(last, "\nnew\n") {
		t.Errorf("the old holder wrote after the new one began: %q", last)
	}

	// What was written in the grace period is in the snapshot.
	p.DiskIs("default", snapshots(3))
	p.GPU("disk restore default " + disk.Ready()[0]).Expect(0)
	p.GPU("cp default:words .").Expect(0)
	if got := p.Read("words"); got != "last\n" {
		t.Errorf("got %q", got)
	}
	p.GPU("disk list default").Expect(0, "before restore", "after forced")
	// The box that read it has only just been told to end.
	p.GPU("disk restore default " + disk.Ready()[0]).Expect(0)
}

func TestFilesSurviveEveryDiskCommand(t *testing.T) {
	t.Parallel()
	p := withSSH(world.Namespace(t))
	p.GPU("disk create Data --size 2Gi").Prints("disk data created\n")
	p.GPU("reserve -t h100 --disk dta").Expect(1, "did you mean data?")
	p.GPU("reserve box -t h100 --disk data --", fill).Expect(0)
	p.GPU("disk delete data --yes").Expect(1, "in use by box")
	p.GPU("disk move data --zone b").Expect(1, "in use by box")
	p.GPU("disk contents data").Expect(0, "sums")
	p.GPU("disk clone data copy").Expect(0)
	p.GPU("cancel box").Expect(0)

	p.GPU("disk rename copy second").Expect(0)
	p.GPU("disk delete second").Expect(1, "--yes")
	p.GPU("disk delete second --yes").Expect(0)
	p.GPU("reserve -t h100 --disk second").Expect(1, "disk undelete second")
	p.GPU("disk undelete second").Expect(0)
	p.GPU("disk contents second data").Expect(0, "97.7Ki")
	p.GPU("disk resize second 1Gi").Expect(1, "can only grow")
	p.GPU("disk resize second 5Gi").Expect(0)
	p.DiskIs("second", func(d Disk) bool { return d.Size == "5Gi" })
	p.session("-t h100 --disk second", verify)

	// There are B200s only in the other zone, so the disk goes there.
	p.GPU("reserve moved -t b200 --disk data --", verify).Expect(0)
	p.Sees("logs moved", "warmed the restored disk")
	p.DiskIs("data", func(d Disk) bool { return d.Zone == "b" })
	p.GPU("cancel moved").Expect(0)
	p.GPU("cp moved:sums .").Expect(0)
}

func TestABusyDiskOffersTheChoices(t *testing.T) {
	t.Parallel()
	p := withSSH(world.Namespace(t))
	p.GPU("reserve first -t h100 --", fill).Expect(0)
	p.GPU("reserve -t h100").Expect(1, "your disk default is taken by first", "--if-disk-busy wait")
	term := p.onTerminal(p.GPU("reserve asked -t h100 --", verify+" && echo same"+"-files"))
	term.shows("is taken by first", "Wait for it", "fresh clone", "Use no disk")
	term.send("\x1b[B\r")
	term.shows("cloned from default", "same-files")
	term.Expect(0)

	aborted := p.onTerminal(p.GPU("reserve aborted -t h100"))
	aborted.shows("Wait for it")
	aborted.send("\x03")
	aborted.Expect(1)
	aborted.shows("nothing was reserved")
	p.GPU("show aborted").Expect(1, "no reservation")
}

func TestSharedStorageAndTheGitCache(t *testing.T) {
	p := withSSH(world.Namespace(t))
	p.SharedClaim("team")
	p.SharedClaim("imagenet")
	server, onServer := p.GitServer(`git init -q lib; (cd lib; echo lib > file; git add .; git commit -qm lib)
git init -q app; cd app; git submodule -q add ../lib third/lib; git commit -qm first; git tag v1
git checkout -qb side; git commit -qm proposed --allow-empty; git update-ref refs/pull/7/head HEAD; git checkout -q main; git branch -qD side`)
	world.SetPolicy(t, func(policy *v1alpha1.GPUPolicySpec) {
		policy.Shared = v1alpha1.SharedStorage{
			PersonalClaim: "team", CompilerCacheClaim: "team", DatasetClaims: []string{"imagenet"},
			Git: v1alpha1.GitCache{Claim: "team", Image: tools.Name, Repositories: map[string]string{"app": server + "app"}},
		}
	})
	p.As("admin").Kubectl("wait --for=create --for=jsonpath={.status.phase}=Succeeded --timeout=60s pod/kubectl-gpu-git-cache").Expect(0)
	onServer("cd app; git commit -qm second --allow-empty")

	flags := "-t h100 --disk none --image " + tools.Name
	p.session(flags, "echo private > /shared-personal/notes; echo 'set number' > .vimrc; touch /ccache/entry")
	p.GPU("reserve box --repo app --ref pr/7 "+flags+" --", `cat /shared-personal/notes .vimrc app/third/lib/file; git -C app log -1 --format=%s; echo $CCACHE_DIR $CCACHE_MAXSIZE $CCACHE_NOSTATS`).
		Prints("private\nset number\nlib\nproposed\n/ccache 102400Mi 1\n")
	for _, dir := range []string{"/git-cache", "/datasets/imagenet"} {
		p.sh("touch "+dir+"/x").Expect(1, "Read-only")
	}
	// The submodule can now come only from its mirror.
	onServer("mv lib gone")
	p.sh(fmt.Sprintf(`git-clone-cached %sapp/ fresh && cd fresh && git fsck 2>/dev/null && ! grep -r git-cache .git && git status -sb && git log -1 --format=%%s && git submodule status | cut -c1,42-`, server)).
		Expect(0, "## main...origin/main\nsecond\n  third/lib")
	p.sh("git-clone-cached app old --ref v1 && git -C old log -1 --format=%s").Prints("first\n")
	p.sh("git-clone-cached app").Expect(1, "left as it is")
	p.sh("git-clone-cached app other --ref nope; test ! -e other").Expect(0, `no branch, tag, commit or pull request "nope"`)
	p.sh("git-clone-cached ap").Expect(1, "the mirrors are: app")
	p.GPU("reserve --repo app --ref pr/8 "+flags).Expect(1, `pull request "pr/8"`)

	if theirs := withSSH(p.As("user2")).session(flags, "ls -A /shared-personal /ccache"); strings.Contains(theirs, "notes") || !strings.Contains(theirs, "entry") {
		t.Errorf("another user sees %q", theirs)
	}
}
