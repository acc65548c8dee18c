package journeys

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-gpu/kubectl-gpu/api/tree/treetest"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
	. "github.com/kubectl-gpu/kubectl-gpu/e2e/harness"
)

// files returns the files and links below a folder of the person's, but for git's own.
func (p *person) files(folder string) map[string]string {
	found := treetest.Read(filepath.Join(p.Home, folder))
	maps.DeleteFunc(found, func(name, content string) bool { return content == treetest.Folder || strings.HasPrefix(name, ".git/") })
	return found
}

func (p *person) hasFiles(folder string, want map[string]string) {
	p.T.Helper()
	if diff := cmp.Diff(want, p.files(folder)); diff != "" {
		p.T.Errorf("in %s:\n%s", folder, diff)
	}
}

func TestWhatGitListsGoesUpAndEveryResultComesBack(t *testing.T) {
	t.Parallel()
	p := withSSH(world.Namespace(t))
	p.Write(".config/git/ignore", ".env\n")
	p.Command("sh", "-ec", `mkdir -p elsewhere project/data; cd project; git init -q
printf '*.csv\nout\n' > .gitignore; echo 1,000 lines > results.csv; echo tracked > keep.csv; git add -f keep.csv; echo secret > .env
echo was a file > turned; echo moved > data/a; ln -s ../elsewhere out; ln -s /tmp scratch`).Expect(0)
	p.GPU("submit job -t h100 --disk none --sync project --", `set -e; test ! -e .env; cat keep.csv; echo 1 line >> results.csv
mkdir out; echo under a link > out/a; echo odd > "$(printf 'a\377')"; rm turned; mkdir turned; echo inside > turned/a; mv data moved
echo through a link > scratch/a; mkdir /far; echo far > /far/b; ln -s /far scratch/on
echo old > dated; touch -t 200101010000 dated`).
		Expect(0, "tracked\n", `"scratch" is a link to "/tmp"`, `"results.csv" is kept as`, `"out" is kept as`, `kept as "scratch.linked"`)
	p.hasFiles("project", map[string]string{
		".gitignore": "*.csv\nout\n", ".env": "secret\n", "keep.csv": "tracked\n", "results.csv": "1,000 lines\n", "results.job.csv": "1 line\n",
		"out": "-> ../elsewhere", "out.job/a": "under a link\n", "a\xff": "odd\n", "turned/a": "inside\n", "data/a": "moved\n", "moved/a": "moved\n",
		"scratch": "-> /tmp", "scratch.linked/a": "through a link\n", "dated": "old\n",
		"scratch.linked/on": "-> /far", "scratch.linked/on.linked/b": "far\n",
	})
}

func TestAJobThatMovesItsOwnFolderKeepsItsResults(t *testing.T) {
	t.Parallel()
	p := withSSH(world.Namespace(t))
	for name, test := range map[string]struct {
		line string
		want map[string]string
	}{
		"away":     {"mv $PWD ~/done", map[string]string{"sent": "sent", "result": "made\n"}},
		"with-all": {"mv ~/jobs ~/done", map[string]string{"sent": "sent", "result": "made\n"}},
		"replaced": {
			"mv $PWD ../old; mkdir ../work; echo new > ../work/result",
			map[string]string{"sent": "sent", "result": "new\n", "work.moved/sent": "sent", "work.moved/result": "made\n"},
		},
	} {
		p.Write(name+"/sent", "sent")
		p.GPU("submit "+name+" -t cpu-x86 --cpus 1 --disk none --sync "+name+" --", "echo made > result; "+test.line).Expect(0)
		p.hasFiles(name, test.want)
	}
}

func TestASweepFromOneFolderKeepsEveryResult(t *testing.T) {
	t.Parallel()
	p := withSSH(world.Namespace(t))
	p.Write("project/metrics.json", "old")
	var jobs []*Command
	for i := range 3 {
		line := fmt.Sprintf("echo %d > metrics.json; echo ready; until test -e /workspace/go; do sleep 0.1; done", i)
		jobs = append(jobs, p.GPU(fmt.Sprintf("submit job%d -t cpu-x86 --cpus 1 --disk none --sync project --", i), line).Background())
	}
	for _, job := range jobs {
		job.Await("ready")
	}
	for i := range jobs {
		p.GPU(fmt.Sprintf("connect job%d -- touch /workspace/go", i)).Background()
	}
	for _, job := range jobs {
		job.Expect(0)
	}
	if got := slices.Sorted(maps.Values(p.files("project"))); !slices.Equal(got, []string{"0\n", "1\n", "2\n"}) {
		t.Errorf("the folder has %q", p.files("project"))
	}
}

func TestResultsWithNoDiskWaitToBeFetched(t *testing.T) {
	t.Parallel()
	p := withSSH(world.Namespace(t))
	p.Write("project/run.sh", "echo first; until test -e /workspace/go; do sleep 0.1; done; echo made > result; echo last")
	p.GPU("submit -t h100 --disk none --detach --sync project -- sh run.sh").Expect(1, "could never be fetched")
	job := p.GPU("submit job -t h100 --disk none --sync project -- sh run.sh").Background()
	job.Await("first")
	Check(t, job.Process.Signal(os.Interrupt))
	job.Expect(1, "kubectl gpu results job project", "It has no disk")
	p.sh("touch /workspace/go").Expect(0)
	p.GPU("logs -f job").Expect(0, "last", "its box keeps its results")
	p.GPU("results job fetched").Expect(0)
	p.hasFiles("fetched", map[string]string{"result": "made\n"})
	p.Becomes("job", v1alpha1.Completed, "")
}

func TestResultsOutliveWhateverIsKilled(t *testing.T) {
	t.Parallel()
	// The brackets keep the line from matching itself.
	const pkill = `for p in /proc/[0-9]*; do ! grep -qa '%s' $p/cmdline || kill -9 ${p#/proc/}; done 2>/dev/null`
	for name, test := range map[string]struct {
		kill func(p *person)
		says string
	}{
		"the workspace":    {func(p *person) { p.killContainer(&p.Pods("job")[0]) }, "Out of memory: the workspace was killed"},
		"every process":    {func(p *person) { p.sh("kill -9 -1").Result() }, "the process that looks after the job"},
		"its command line": {func(p *person) { p.sh(fmt.Sprintf(pkill, "[r]un.sh")).Result() }, "job failed"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := withSSH(world.Namespace(t))
			p.Write("project/run.sh", "echo made > result; echo working; sleep 1000; true")
			job := p.GPU("submit job -t h100 --disk none --sync project -- sh run.sh").Background()
			job.Await("working")
			test.kill(p)
			output := job.Expect(137, test.says).Stdout
			isSpared := name != "its command line" || output == "working\n"
			if strings.Count(output, "working") != 1 || !isSpared || p.Read("project/result") != "made\n" {
				t.Errorf("the log is %q, and the folder has %q", output, p.files("project"))
			}
		})
	}
}

func TestResultsComeBackWhenNobodyReadsTheLog(t *testing.T) {
	t.Parallel()
	p := withSSH(world.Namespace(t))
	p.Write("project/run.sh", "seq 200000; echo made > result")
	submit := p.GPU("submit job -t h100 --disk none --sync project -- sh run.sh").Args
	p.Command("bash", append([]string{"-o", "pipefail", "-c", `"$@" | head -1`, "bash"}, submit...)...).Prints("1\n")
	if got := p.Read("project/result"); got != "made\n" {
		t.Errorf("got %q", got)
	}
}

// killContainer kills a box's first process, as the kernel does with all of a container that is out of memory.
func (p *person) killContainer(pod *corev1.Pod) {
	p.T.Helper()
	id := strings.TrimPrefix(pod.Status.ContainerStatuses[0].ContainerID, "containerd://")
	Check(p.T, world.KillContainer(p.T.Context(), pod.Spec.NodeName, id))
}

// sharded saves as a gang does: a shard for each rank, with rank 0 last. Each rank also has a log of the same name.
const sharded = `mkdir -p dcp; echo $NODE_RANK > log; echo alike > config
save() { test $NODE_RANK = 1 || sleep 1; echo shard > dcp/$NODE_RANK; exit 0; }
trap save TERM; echo working; sleep 1000 &
until test -e /workspace/fail; do sleep 0.1 & wait $!; done; echo shard > dcp/$NODE_RANK; exit 7`

var oneTree = map[string]string{"dcp/0": "shard\n", "dcp/1": "shard\n", "config": "alike\n", "log": "0\n", "rank-1/log": "1\n"}

// withGrace gives programs time to save even on a busy machine. The test cannot be parallel.
func (p *person) withGrace(more func(*v1alpha1.GPUPolicySpec)) {
	p.T.Helper()
	world.SetPolicy(p.T, func(policy *v1alpha1.GPUPolicySpec) {
		policy.Grace = "20s"
		if more != nil {
			more(policy)
		}
	})
	p.Sees("reserve -t h100 --disk none --dry-run=server", `"grace":20`)
}

func TestAGangLeavesOneTreeHoweverItEnds(t *testing.T) {
	p := withSSH(world.Namespace(t))
	p.withGrace(nil)
	for _, end := range []struct {
		name, flags, command string
		status               int
		reason               string
	}{
		{"expired", "--duration 6s", "show expired", 1, "its time ran out"},
		{"cancelled", "--disk none", "cancel cancelled", 1, "was cancelled"},
		{"failed", "", "connect failed --rank 1 -- touch /workspace/fail", 7, "rank 1 was the first to fail"},
	} {
		Check(t, os.Mkdir(filepath.Join(p.Home, end.name), 0o755))
		job := p.GPU(fmt.Sprintf("submit %s -t h100 -g 16 --if-disk-busy wait --sync %[1]s %s --", end.name, end.flags), sharded).Background()
		job.Await("[0] working", "[1] working")
		p.GPU(end.command).Result()
		job.Expect(end.status, end.reason)
		p.hasFiles(end.name, oneTree)
	}
	p.GPU("results expired later").Expect(0)
	p.hasFiles("later", oneTree)
}

func TestRanksShareAFolderOnSharedStorage(t *testing.T) {
	p := withSSH(world.Namespace(t))
	p.SharedClaim("team")
	p.withGrace(func(policy *v1alpha1.GPUPolicySpec) { policy.Shared.PersonalClaim = "team" })
	p.Write("project/input", "sent\n")
	p.GPU("submit gang -t h100 -g 16 --sync project --", `cat input > $NODE_RANK; until test -e 0 -a -e 1; do sleep 0.1; done`).Expect(0)
	p.hasFiles("project", map[string]string{"input": "sent\n", "0": "sent\n", "1": "sent\n"})
	p.GPU("cp gang:jobs .").Expect(0)
	p.hasFiles("jobs/"+p.Show("gang").ID+"/work", p.files("project"))

	// With shared storage, a job needs no disk to be detached.
	p.GPU("submit night -t h100 --disk none --detach --sync project --", "echo night > input").Expect(0)
	p.Gone("night")
	p.GPU("results night project").Expect(0)
	p.GPU("cp night:jobs/" + p.Show("night").ID + "/work/input copied").Expect(0)
	if got := p.Read("project/input") + p.Read("copied"); got != "night\nnight\n" {
		t.Errorf("got %q", got)
	}
}

func TestCpTreatsWhatIsThereAsCpDoesAndLeavesNoPart(t *testing.T) {
	t.Parallel()
	p := newBox(t)
	p.Write("token", "new")
	p.sh("echo old > private; chmod 600 private; chown 5 private; truncate -s 50G /dev/shm/huge").Expect(0)
	p.GPU("cp token :private").Expect(0)
	p.GPU("cp token :/dev/null").Expect(0)
	p.sh("stat -c '%a %u' private; test -c /dev/null").Prints("600 5\n")
	p.GPU("cp :private /dev/stdout").Prints("new")

	p.Write("out/other", "")
	count := func() int {
		entries, err := os.ReadDir(filepath.Join(p.Home, "out"))
		Check(t, err)
		return len(entries)
	}
	copying := p.GPU("cp :/dev/shm/huge out").Background()
	Eventually(t, func() error { return Want(count() == 2, "the copy has not begun") })
	Check(t, copying.Process.Signal(syscall.SIGHUP))
	if status := copying.Result().Status; status == 0 || count() != 1 {
		t.Errorf("the status is %d, and the folder has %d files", status, count())
	}
}
