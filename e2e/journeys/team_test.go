package journeys

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
	. "github.com/kubectl-gpu/kubectl-gpu/e2e/harness"
	"github.com/kubectl-gpu/kubectl-gpu/e2e/sandbox"
)

func sortedLines(text string) string { return strings.Join(slices.Sorted(strings.Lines(text)), "") }

func TestAGangRunsOneJob(t *testing.T) {
	p := withSSH(world.Namespace(t))
	p.Reserve("train -t h100 -g 16 --disk default --image %s", tools.Name)
	all := func(line string) string { return sortedLines(p.GPU("connect --rank all --", line).Expect(0).Stdout) }
	if got, want := all("echo $(hostname) $MASTER_ADDR:$MASTER_PORT $NODE_RANK/$NNODES $NPROC_PER_NODE $PET_NODE_RANK/$PET_NNODES $MULTINODE_RANK/$MULTINODE_SIZE $MULTINODE_HOSTS"),
		"[0] train-0 train-0:29500 0/2 8 0/2 0/2 train-0,train-1\n[1] train-1 train-0:29500 1/2 8 1/2 1/2 train-0,train-1\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	if got := all("ssh train-$((1 - NODE_RANK)) hostname; test ! -e .ssh"); got != "[0] train-1\n[1] train-0\n" {
		t.Errorf("between members: %q", got)
	}
	if got := all("gpu status | grep -c 'your disk' || true"); got != "[0] 1\n[1] 0\n" {
		t.Errorf("the disk is not on rank 0 alone: %q", got)
	}
	job := p.sh(`mpirun -np 16 sh -c 'echo $(hostname) of $OMPI_COMM_WORLD_SIZE'`).Expect(0).Stdout
	if want := strings.Repeat("train-0 of 16\n", 8) + strings.Repeat("train-1 of 16\n", 8); sortedLines(job) != want {
		t.Errorf("mpirun printed %q", job)
	}
	p.GPU("connect --rank all --", "exit $((NODE_RANK * 4))").Expect(4)
	p.ssh("ssh", "1.train.gpu", "hostname").Prints("train-1\n")
	p.GPU("show").Expect(0, "ssh train.gpu", "ssh 1.train.gpu")

	p.Write("config", "from home")
	p.GPU("cp --rank all config :").Expect(0)
	all("hostname >> config")
	p.GPU("cp --rank all :config out").Expect(0)
	if got := p.Read("out/rank-0/config") + p.Read("out/rank-1/config"); got != "from hometrain-0\nfrom hometrain-1\n" {
		t.Errorf("got %q", got)
	}
	p.GPU("share train user2").Expect(0)
	p.As("user2").GPU("connect user1/train --rank 1 -- hostname -s").Prints("train-1\n")

	p.As("admin").Kubectl("delete pod " + p.Pods("train")[1].Name).Expect(0)
	p.Becomes("train", v1alpha1.Degraded, "rank 1")
	p.GPU("connect --rank 1").Expect(1, "rank 1 of train is lost")
	p.sh("gpu release").Expect(0)
	p.Gone("train")
}

func TestShareAndUnshare(t *testing.T) {
	t.Parallel()
	p := newBox(t)
	guest := withSSH(p.As("user2"))
	guest.GPU("connect user1/box").Expect(1, "kubectl gpu share box user2")
	p.GPU("share box user2").Expect(0)
	guest.GPU("list").Expect(0, "box", "user1")
	guest.GPU("cancel user1/box").Expect(1, "only its owner")
	own := p.sh("echo in; until [ -e done ]; do sleep 0.2; done").Background()
	sessions := []*Command{guest.ssh("ssh", "box.gpu", "echo in; sleep 1000").Background(), guest.GPU("connect box --", "echo in; sleep 1000").Background()}
	for _, session := range append(sessions, own) {
		session.Await("in\n")
	}
	p.GPU("unshare box user3").Expect(1, "its guests are: user2")
	p.GPU("unshare box user2").Expect(0)
	sessions[0].Expect(255, "not shared with you")
	sessions[1].Expect(1, "not shared with you")
	guest.Kubectl("exec -c workspace "+p.Pods("box")[0].Name+" -- true").Expect(1, "forbidden")
	p.sh("touch done").Expect(0)
	own.Expect(0)

	// What its owner writes on the pod reaches a guest's terminal only as text.
	p.GPU("share box user2").Expect(0)
	guest.GPU("connect box -- true").Expect(0)
	log := guest.GPU("logs -f box").Background()
	p.Kubectl("annotate pod "+p.Pods("box")[0].Name, keys.EndReason+"=Cancelled: a\x1b]0;b\ac").Expect(0)
	p.Gone("box")
	if got := log.Result().Stdout + p.GPU("logs box").Expect(0, "stopping: Cancelled: a ]0;b c").Stdout; strings.ContainsAny(got, "\x1b\a") {
		t.Errorf("the log is %q", got)
	}
	guest.GPU("logs user1/box").Expect(0, "No log was kept")
}

func TestANewSessionOfOnePersonReadsTheirBoxsLog(t *testing.T) {
	world.SetPolicy(t, func(p *v1alpha1.GPUPolicySpec) {
		p.UserNames = v1alpha1.UserNames{Prefix: "role/", Suffix: "/[^/]*", Personal: "user3"}
	})
	admin := world.Namespace(t)
	session := func(name string) *User {
		return admin.As("admin", "--as=role/user3/"+name, "--as-group="+sandbox.UserGroup)
	}
	monday := session("monday")
	monday.Sees("reserve -t h100 --disk none --dry-run=server", "owner: user3\n")
	monday.Reserve("box -t h100")
	monday.GPU("connect --", "echo said > /proc/1/fd/1").Expect(0)
	session("tuesday").GPU("logs box").Expect(0, "said")
}

func TestKeysFromAFileOrGitHub(t *testing.T) {
	t.Parallel()
	p := withSSH(world.Namespace(t))
	for _, name := range []string{"file", "hub"} {
		p.Command("ssh-keygen", "-qt", "ed25519", "-N", "", "-f", name).Expect(0)
	}
	github := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if body, exists := map[string]string{"/ann.keys": p.Read("hub.pub"), "/bob.keys": ""}[r.URL.Path]; exists {
			fmt.Fprint(w, body)
		} else {
			http.NotFound(w, r)
		}
	}))
	defer github.Close()
	p.Env = append(p.Env, "GITHUB_SERVER_URL="+github.URL)
	for source, want := range map[string]string{"github:bob": "bob has no SSH keys", "github:eve": "no GitHub account eve", "file": "private key"} {
		p.GPU("reserve -t h100 --ssh-key "+source).Expect(1, want)
	}
	p.Reserve("box -t h100 --ssh-key file.pub")

	// Any ssh client, with no help from the plugin.
	port := regexp.MustCompile(`127.0.0.1:(\d+)`).FindStringSubmatch(p.Kubectl("port-forward " + p.Pods("box")[0].Name + " :22022").Background().Await("Forwarding"))[1]
	accepts := func(key string, want bool) {
		t.Helper()
		Eventually(t, func() error {
			result := p.Command("ssh", "-F/dev/null", "-oBatchMode=yes", "-oStrictHostKeyChecking=no", "-oUserKnownHostsFile=/dev/null", "-oIdentitiesOnly=yes", "-i", key, "-p", port, "127.0.0.1", "true").Result()
			return Want(want && result.Status == 0 || !want && strings.Contains(result.Stderr, "Permission denied"), "the key %s gave %+v", key, result)
		})
	}
	accepts("file", true)
	accepts("hub", false)
	p.GPU("share box --ssh-key github:ann").Expect(0)
	accepts("hub", true)
	p.GPU("unshare box --ssh-key github:ann").Expect(0)
	accepts("hub", false)

	// A guest adds a key of their own, which goes when they do.
	guest := p.As("user2")
	p.GPU("share box user2").Expect(0)
	guest.GPU("share user1/box --ssh-key", guest.Write("hub.pub", p.Read("hub.pub"))).Expect(0)
	accepts("hub", true)
	p.GPU("unshare box user2").Expect(0)
	accepts("hub", false)
}

func TestJupyter(t *testing.T) {
	t.Parallel()
	p := newBox(t)
	p.GPU("jupyter").Expect(1, "the image has no JupyterLab")
	// A stand-in that serves how it was started.
	p.sh("mkdir -p .local/bin; cat > .local/bin/jupyter-lab; chmod +x .local/bin/*").Input(`#!/bin/sh
echo "$PWD $* $JUPYTER_TOKEN" > index.html; exec httpd -f -p 127.0.0.1:8888`).Expect(0)
	var tokens []string
	for range 2 {
		forward := p.GPU("jupyter").Background()
		link, err := url.Parse(strings.Fields(forward.Await("token=", "Forwarding"))[0])
		Check(t, err)
		tokens = append(tokens, link.Query().Get("token"))
		if page := get(net.Dial("tcp", link.Host)); !regexp.MustCompile("/home/dev .*--ip=127.0.0.1 .* " + tokens[0] + "\n").MatchString(page) {
			t.Errorf("%s gave %q", link, page)
		}
		Check(t, forward.Process.Signal(os.Interrupt))
		forward.Expect(0)
	}
}

func TestProfilingNeedsAGrantAndANamespaceThatAllowsIt(t *testing.T) {
	p := newBox(t)
	p.GPU("reserve -t h100 --profiling").Expect(1, "profilingGroups")
	world.SetPolicy(t, func(policy *v1alpha1.GPUPolicySpec) { policy.ProfilingGroups = []string{sandbox.UserGroup} })
	p.Sees("reserve -t h100 --profiling --dry-run=server", "does not allow")
	// Bit 19 is CAP_SYS_PTRACE.
	const canTrace = `echo $((0x$(awk '/CapEff/ {print $2}' /proc/self/status) >> 19 & 1))`
	p.sh(canTrace).Prints("0\n")
	p.As("admin").Kubectl("label --overwrite namespace " + p.Namespace + " pod-security.kubernetes.io/enforce=privileged").Expect(0)
	p.Sees("reserve -t h100 --disk none --profiling --dry-run=server", "SYS_PTRACE")
	p.GPU("reserve -t h100 --disk none --profiling --", canTrace).Prints("1\n")
}
