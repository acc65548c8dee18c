package journeys

import (
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"

	"golang.org/x/net/proxy"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	. "github.com/kubectl-gpu/kubectl-gpu/e2e/harness"
	"github.com/kubectl-gpu/kubectl-gpu/e2e/sandbox"
)

func randomBytes(size int) string {
	data := make([]byte, size)
	_, _ = rand.Read(data)
	return string(data)
}

// shortDir is for unix sockets, whose paths are limited.
func shortDir(t *testing.T) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "kg") //nolint:usetesting // The path of t.TempDir is too long.
	Check(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	return dir
}

func TestFilesCrossUnchanged(t *testing.T) {
	t.Parallel()
	p := newBox(t, "--image", tools.Name)
	data := randomBytes(3 << 20)
	p.Write("src/data", data)
	same := func(name string) {
		t.Helper()
		if p.Read(name) != data {
			t.Errorf("%s differs", name)
		}
	}
	remoteShell := fmt.Sprintf("ssh -F '%s'", p.config)
	p.ssh("ssh", "box.gpu", "cat").Input(data).Prints(data)
	for i, flags := range []string{"-r", "-rO"} {
		p.ssh("scp", flags, "src", fmt.Sprint("box.gpu:scp", i)).Prints("")
		p.ssh("scp", flags, fmt.Sprint("box.gpu:scp", i), ".").Prints("")
		same(fmt.Sprint("scp", i, "/data"))
	}
	p.ssh("sftp", "-b", "-", "box.gpu").Input("pwd\nput src/data a\nrename a b\nchmod 600 b\nget b sftp\nrm b\n").Expect(0, "/home/dev")
	same("sftp")
	p.Command("rsync", "-a", "-e", remoteShell, "src/", "box.gpu:rsync").Prints("")
	p.Command("rsync", "-a", "-e", remoteShell, "box.gpu:rsync", ".").Prints("")
	same("rsync/data")
	p.GPU("cp src :").Prints("")
	p.GPU("cp box:~/src cp").Prints("")
	same("cp/data")
	p.GPU("cp box:absent .").Expect(1, "no such file")

	p.Env = append(p.Env, "GIT_SSH_COMMAND="+remoteShell)
	p.sh("git init -q --bare -b main repo").Expect(0)
	p.Command("sh", "-ec", "cd src; git init -qb main; git add .; git -c user.name=a -c user.email=a@example.com commit -qm a; git push -q box.gpu:repo main; git clone -q box.gpu:repo ../git").Prints("")
	same("git/data")
}

func TestSFTPWorksWithNoShell(t *testing.T) {
	t.Parallel()
	p := newBox(t, "--image", noShell.Name)
	p.ssh("scp", "box.gpu:/only", "copy").Prints("")
	if got := p.Read("copy"); got != "file" {
		t.Errorf("got %q", got)
	}
	p.ssh("ssh", "box.gpu", "ls").Expect(127, "the image has no shell")
}

func TestAnEditorsSessionAndForwards(t *testing.T) {
	t.Parallel()
	p := newBox(t)
	socks, err := sandbox.FreePort()
	Check(t, err)
	editor := p.ssh("ssh", "-T", "-D", "127.0.0.1:"+socks, "box.gpu", "sh")
	script, err := editor.StdinPipe()
	Check(t, err)
	editor.Background()
	fmt.Fprintln(script, "echo served > index.html; httpd -p 127.0.0.1:8000 -h .; echo listening")
	editor.Await("listening")
	dialer, err := proxy.SOCKS5("tcp", "127.0.0.1:"+socks, nil, proxy.Direct)
	Check(t, err)
	var requests sync.WaitGroup
	for range 8 {
		requests.Go(func() {
			if got := get(dialer.Dial("tcp", "localhost:8000")); !strings.HasSuffix(got, "served\n") {
				t.Errorf("got %q", got)
			}
		})
	}
	requests.Wait()
	Check(t, script.Close())
	editor.Prints("listening\n")

	// One request goes in and out four times: by -L and -R, over ports and sockets.
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "from the laptop") }))
	defer server.Close()
	dir := shortDir(t)
	p.ssh("ssh", "-oExitOnForwardFailure=yes", "-L", dir+"/in:/tmp/out", "-R", "/tmp/out:"+dir+"/again", "-L", dir+"/again:localhost:9000",
		"-R", "9000:"+server.Listener.Addr().String(), "box.gpu", "echo forwarding; sleep 1000").Background().Await("forwarding")
	if got := get(net.Dial("unix", dir+"/in")); !strings.HasSuffix(got, "from the laptop") {
		t.Errorf("got %q", got)
	}
}

func get(conn net.Conn, err error) string {
	if err != nil {
		return err.Error()
	}
	defer conn.Close()
	fmt.Fprint(conn, "GET / HTTP/1.0\r\n\r\n")
	answer, _ := io.ReadAll(conn)
	return string(answer)
}

func TestTheAgentIsForwardedOnlyOnRequest(t *testing.T) {
	t.Parallel()
	p := newBox(t, "--image", tools.Name)
	socket := filepath.Join(shortDir(t), "agent")
	p.Env = append(p.Env, "SSH_AUTH_SOCK="+socket)
	p.Command("ssh-agent", "-D", "-a", socket).Background().Await("Agent pid")
	p.Command("sh", "-c", "ssh-keygen -qt ed25519 -N '' -C my-agent-key -f key && ssh-add key").Expect(0)
	p.ssh("ssh", "-A", "box.gpu", "ssh-add -l").Expect(0, "my-agent-key")
	p.GPU("connect -A -- ssh-add -l").Expect(0, "my-agent-key")
	p.sh("ssh-add -l").Expect(2)
}

func TestTerminalModesAndKeepalives(t *testing.T) {
	t.Parallel()
	p := newBox(t)
	p.onTerminal(p.Command("sh", "-c", `stty erase ^H; ssh -F "$0" -t box.gpu stty -a`, p.config)).shows("erase = ^H", "rows 50; columns 200")
	// ssh gives up unless each keepalive is answered.
	p.ssh("ssh", "-oServerAliveInterval=1", "-oServerAliveCountMax=1", "box.gpu", "sleep 4; echo alive").Prints("alive\n")
}

func TestWorkSurvivesALostConnection(t *testing.T) {
	t.Parallel()
	p := newBox(t, "--image", tools.Name)
	term := p.onTerminal(p.ssh("ssh", "box.gpu"))
	term.shows(prompt)
	term.send("nohup sleep 1001 & LANG=C.utf8 tmux new 'sleep 1002'\r")
	untended := p.ssh("ssh", "box.gpu", "sleep 1003").Background()
	running := func(pattern string, want int) {
		t.Helper()
		Eventually(t, func() error {
			list := p.sh("ps -o args").Expect(0).Stdout
			return Want(len(regexp.MustCompile("(?m)^"+pattern).FindAllString(list, -1)) == want, "want %d of %s:\n%s", want, pattern, list)
		})
	}
	running("sleep 100", 3)
	Check(t, term.Process.Kill())
	Check(t, untended.Process.Kill())
	running("-bash", 0)
	running("sleep 100", 3)
}

func TestSSHSaysWhyItCannotConnect(t *testing.T) {
	t.Parallel()
	p := newBox(t)
	p.Reserve("later -t h100 --no-wait --at +5h")
	p.ssh("ssh", "later.gpu").Expect(255, "later is still queued", "promised to start by")
	p.ssh("ssh", "unknown.gpu").Expect(255, `no reservation named "unknown"`)
	p.ssh("ssh", "3.box.gpu").Expect(255, "has no rank 3")
	withSSH(p.As("user2")).ssh("ssh", "box.gpu").Expect(255, "ask its owner to run: kubectl gpu share box user2")

	// The sidecar's end of the connection goes away.
	session := p.ssh("ssh", "box.gpu", "echo in; sleep 1000").Background()
	session.Await("in")
	pod := p.Pods("box")[0]
	kill := p.Command(p.Tool("ctr"), "--address=/proc/self/cwd/containerd.sock", "--namespace=k8s.io", "tasks", "kill", "--signal=KILL",
		strings.TrimPrefix(pod.Status.InitContainerStatuses[0].ContainerID, "containerd://"))
	kill.Dir = p.Path("nodes", pod.Spec.NodeName)
	kill.Expect(0)
	session.Expect(255, "the connection to box was lost")
	Eventually(t, func() error {
		return Want(p.ssh("ssh", "box.gpu", "true").Result().Status == 0, "the sidecar has not come back")
	})
}

func TestANameCanBeUsedAgain(t *testing.T) {
	t.Parallel()
	p := newBox(t)
	other := withSSH(p.As("user2"))
	other.Reserve("box -t h100 --env WHOSE=theirs")
	p.ssh("ssh", "box.gpu", "echo ${WHOSE:-first}").Prints("first\n")
	p.GPU("cancel box").Expect(0)
	p.ssh("ssh", "box.gpu", "true").Expect(255)
	p.Reserve("box -t h100 --env WHOSE=second")
	if got := p.ssh("ssh", "box.gpu", "echo $WHOSE").Expect(0); got.Stdout != "second\n" || got.Stderr != "" {
		t.Errorf("got %+v", got)
	}
}

func TestOneInstallServesAnEditorWithNoEnvironment(t *testing.T) {
	t.Parallel()
	first, second := newBox(t), world.Namespace(t)
	// A second machine, whose login needs a helper on PATH and a profile.
	p := first.As("user1")
	config, err := clientcmd.LoadFromFile(p.Path("kubeconfig"))
	Check(t, err)
	p.Write("token", config.AuthInfos["user1"].Token)
	helper := p.Write("my tools/login-helper", `#!/bin/sh
read token < "$AWS_PROFILE"
echo '{"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": {"token": "'$token'"}}'`)
	config.AuthInfos["user1"] = &clientcmdapi.AuthInfo{Exec: &clientcmdapi.ExecConfig{APIVersion: "client.authentication.k8s.io/v1", Command: "login-helper", InteractiveMode: "IfAvailable"}}
	Check(t, clientcmd.WriteToFile(*config, filepath.Join(p.Home, "my kubeconfig")))
	p.Env = append(p.Env, "KUBECONFIG=my kubeconfig", "AWS_PROFILE="+filepath.Join(p.Home, "token"), "PATH="+p.Product("")+":"+filepath.Dir(helper))

	const own = "Host work\n  User me\n"
	sshConfig := p.Write(".ssh/config", own)
	p.GPU("ssh-config --install").Expect(0, "Added one Include line")
	p.Flags[1] = "--namespace=" + second.Namespace
	p.GPU("ssh-config --install").Expect(0)
	if line, rest, _ := strings.Cut(p.Read(".ssh/config"), "\n"); !strings.HasPrefix(line, "Include ") || rest != own {
		t.Errorf("the config is now %q", p.Read(".ssh/config"))
	}
	future := second.Reserve("future -t h100")
	editor := func(host string) *Command {
		c := p.Command("ssh", "-F", sshConfig, host, "hostname")
		c.Env, c.Dir = []string{}, "/"
		return c
	}
	editor("box.gpu").Prints("box\n")
	editor("Future.gpu").Prints("future\n")
	first.Reserve("future -t h100")
	editor("future.gpu").Expect(255, "could mean two boxes", future.ID+".gpu")
	editor(future.ID + ".gpu").Prints("future\n")
	p.Write("token", "expired")
	editor("box.gpu").Expect(255, "your cluster login has expired")
	first.GPU("show box").Expect(0, "ssh box.gpu", "vscode://vscode-remote/ssh-remote+box.gpu/home/dev", "cursor://")
}
