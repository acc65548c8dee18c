//go:build bench

package bench

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	. "github.com/kubectl-gpu/kubectl-gpu/e2e/harness"
	"github.com/kubectl-gpu/kubectl-gpu/e2e/sandbox"
)

func BenchmarkBoxes(b *testing.B) {
	w := start(b, sandbox.Cluster{})
	tools := ToolsImage()
	_, err := w.LoadImage(b.Context(), tools)
	Check(b, err)
	u := w.Namespace(b)
	// The peer's pods are where no webhook sees them.
	peer := u.As("admin", "--namespace=default")
	b.Run("Start", func(*testing.B) { benchStart(u, peer) })
	b.Run("Expiry", func(*testing.B) { benchExpiry(u) })
	u.Reserve("box -t h100 -g 4 --image %s", tools.Name)
	peer.Kubectl("run peer --restart=Never --image", tools.Name, "--overrides", barePod, "--override-type=strategic", "--command", "--", "sleep", "infinity").Expect(0)
	peer.Kubectl("wait --for=condition=Ready pod/peer").Expect(0)
	b.Run("Commands", func(*testing.B) { benchCommands(u, peer) })
	b.Run("Copy", func(b *testing.B) { benchCopy(b, u, peer) })
}

const barePod = `{"spec": {"terminationGracePeriodSeconds": 1, "volumes": [{"name": "home", "emptyDir": {}}],
	"containers": [{"name": "peer", "volumeMounts": [{"name": "home", "mountPath": "/root"}]}]}}`

// startOnce times a reservation from keypress to the exit of its command.
func startOnce(u *User, flags string) func() time.Duration {
	return func() time.Duration {
		defer u.Gone("timed")
		defer func() { u.GPU("cancel timed").Expect(0) }()
		return timed(func() { u.GPU("reserve timed -t h100 " + flags + " -- true").Expect(0) })
	}
}

func benchStart(u, peer *User) {
	compare("reserve -- true; kubectl run, wait and exec", 15, startOnce(u, "--disk none"), func() time.Duration {
		defer func() { peer.Kubectl("delete pod peer").Expect(0) }()
		return timed(func() {
			peer.Kubectl("run peer --restart=Never --image", sandbox.Workspace().Name, "--overrides", barePod, "--override-type=strategic", "--command", "--", "sleep", "infinity").Expect(0)
			peer.Kubectl("wait --for=condition=Ready pod/peer").Expect(0)
			peer.Kubectl("exec peer -- true").Expect(0)
		})
	})
}

func benchExpiry(u *User) {
	var lags samples
	for i := range 5 {
		r := u.Reserve("brief%d -t h100 --duration 5s", i)
		signalled := u.GPU("connect "+r.Name+" --", `trap 'echo $EPOCHREALTIME; exit' TERM; sleep 100 & wait`).Result().Stdout
		seconds, err := strconv.ParseFloat(strings.TrimSpace(signalled), 64)
		Check(u.T, err)
		lags = append(lags, time.UnixMicro(int64(seconds*1e6)).Sub(u.Show(r.Name).ExpiresAt.Time))
	}
	fmt.Printf("%-52s %v\n", "from expires-at to SIGTERM", lags)
}

func benchCommands(u, peer *User) {
	getPods := succeeds(func() *Command { return u.Kubectl("get pods") })
	for _, line := range []string{"list", "availability", "show box"} {
		compare(line+"; kubectl get pods", 40, succeeds(func() *Command { return u.GPU(line) }), getPods)
	}
	compare("connect -- true; kubectl exec -- true", 40, succeeds(func() *Command { return u.GPU("connect box -- true") }),
		succeeds(func() *Command { return peer.Kubectl("exec peer -- true") }))
	compare("extend; kubectl get pods", 10, succeeds(func() *Command { return u.GPU("extend box --duration 1m") }), getPods)

	guest := u.As("user2")
	var shares, unshares samples
	for range 5 {
		var session *Command
		shares = append(shares, timed(func() {
			u.GPU("share box user2").Expect(0)
			session = guest.GPU("connect user1/box --", "echo in; sleep 100").Background()
			session.Await("in\n")
		}))
		unshares = append(unshares, timed(func() {
			u.GPU("unshare box user2").Expect(0)
			_, _ = session.Process.Wait()
		}))
	}
	fmt.Printf("%-52s %v\n%-52s %v\n", "from share to a guest's shell", shares, "from unshare to its end", unshares)

	u.Reserve("idle -t h100")
	u.GPU("connect idle -- true").Expect(0)
	resident := 0
	for _, pid := range processesOf(string(u.Pods("idle")[0].UID)) {
		status, _ := os.ReadFile(pid + "/status")
		if name := regexp.MustCompile(`Name:\t(sidecar|kubectl-gpu-box)\n(?s:.*)VmRSS:\s+(\d+)`).FindSubmatch(status); name != nil {
			kibibytes, _ := strconv.Atoi(string(name[2]))
			resident += kibibytes
		}
	}
	fmt.Printf("%-52s %.1f MiB\n", "idle sidecar and runner, resident", float64(resident)/1024)
}

// processesOf returns the /proc folders of a pod's processes.
func processesOf(uid string) (dirs []string) {
	all, _ := filepath.Glob("/proc/[0-9]*")
	for _, dir := range all {
		if cgroups, _ := os.ReadFile(dir + "/cgroup"); strings.Contains(string(cgroups), uid) {
			dirs = append(dirs, dir)
		}
	}
	return dirs
}

func benchCopy(b *testing.B, u, peer *User) {
	u.Command("ssh-keygen", "-qt", "ed25519", "-N", "", "-f", "key").Expect(0)
	peer.Kubectl("exec -i peer -- sh -ec", `cat > /root/authorized; mkdir -p /run/sshd /etc/ssh; ssh-keygen -A
/usr/bin/sshd -f /dev/null -o StrictModes=no -o AuthorizedKeysFile=/root/authorized -o 'Subsystem sftp /usr/bin/sftp-server'`).Input(u.Read("key.pub")).Expect(0)
	// Each comparison has its own port-forward, since a command is given only so long.
	forward := func() (config string) {
		port := regexp.MustCompile(`127.0.0.1:(\d+)`).FindStringSubmatch(peer.Kubectl("port-forward peer :22").Background().Await("Forwarding"))[1]
		return u.Write("config", u.GPU("ssh-config").Expect(0).Stdout+
			"Host peer\n HostName 127.0.0.1\n Port "+port+"\n User root\n IdentityFile key\n StrictHostKeyChecking no\n UserKnownHostsFile /dev/null\n")
	}
	b.Run("Large", func(*testing.B) {
		large, err := os.Create(filepath.Join(u.Home, "large"))
		Check(u.T, err)
		_, err = io.CopyN(large, rand.Reader, 1<<30)
		Check(u.T, cmp.Or(err, large.Close()))
		scp := func(from, to string) func() time.Duration {
			config := forward()
			return succeeds(func() *Command { return u.Command("scp", "-F", config, from, to) })
		}
		compare("scp of 1 GiB in; sshd behind port-forward", 3, scp("large", "box.gpu:"), scp("large", "peer:"))
		compare("scp of 1 GiB out; the same", 3, scp("box.gpu:large", "/dev/null"), scp("peer:large", "/dev/null"))
	})
	b.Run("Small", func(*testing.B) {
		for i := range 10_000 {
			u.Write(fmt.Sprintf("small/%d/%d", i%100, i), strings.Repeat("x", 100+i%4000))
		}
		once := func(host string, copy func(config string) *Command) samples {
			config := forward()
			u.Command("ssh", "-F", config, host, "rm -rf small").Expect(0)
			return samples{succeeds(func() *Command { return copy(config) })()}
		}
		sftp := func(host string) samples {
			return once(host, func(config string) *Command {
				return u.Command("sftp", "-F", config, "-qb", "-", host).Input("put -r small")
			})
		}
		report("cp of 10,000 small files; kubectl cp", once("box.gpu", func(string) *Command { return u.GPU("cp small box:") }),
			once("peer", func(string) *Command { return peer.Kubectl("cp", filepath.Join(u.Home, "small"), "peer:/root/small") }))
		report("sftp of 10,000 small files; sshd behind port-forward", sftp("box.gpu"), sftp("peer"))
	})
}
