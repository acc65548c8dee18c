//go:build bench

package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	. "github.com/kubectl-gpu/kubectl-gpu/e2e/harness"
	"github.com/kubectl-gpu/kubectl-gpu/e2e/sandbox"
)

// BenchmarkJobs times a job from keypress until its results are here. The peer is the same steps
// by hand with kubectl, which has no way to tell results from input, and so brings back the whole folder.
func BenchmarkJobs(b *testing.B) {
	w := start(b, sandbox.Cluster{})
	u := w.Namespace(b)
	peer := u.As("admin", "--namespace=default")
	for i := range 10_000 {
		u.Write(fmt.Sprintf("many/%d/%d", i%100, i), strings.Repeat("x", 100+i%4000))
	}
	u.Write("few/train.py", "")
	for _, test := range []struct{ title, folder, line string }{
		{"one file each way", "few", "mkdir out; echo 1 > out/result"},
		{"10,000 files up, one back", "many", "mkdir out; echo 1 > out/result"},
		{"10,000 files back", "few", "mkdir out; for i in $(seq 10000); do echo $i > out/$i; done"},
		{"512 MiB back", "few", "mkdir out; head -c 536870912 /dev/zero > out/result"},
	} {
		folder := filepath.Join(u.Home, test.folder)
		clean := func() { Check(b, os.RemoveAll(filepath.Join(folder, "out"))) }
		compare(test.title+"; kubectl by hand", 3, func() time.Duration {
			defer clean()
			defer u.Gone("timed")
			return timed(func() { u.GPU("submit timed -t h100 --disk none --sync "+test.folder+" --", test.line).Expect(0) })
		}, func() time.Duration {
			defer clean()
			return timed(func() { byHand(peer, folder, test.line) })
		})
	}
}

func byHand(peer *User, folder, line string) {
	peer.Kubectl("run peer --restart=Never --image", sandbox.Workspace().Name, "--overrides", barePod, "--override-type=strategic",
		"--command", "--", "sh", "-c", "trap exit TERM; sleep infinity & wait").Expect(0)
	peer.Kubectl("wait --for=condition=Ready pod/peer").Expect(0)
	peer.Kubectl("cp", folder, "peer:/root/work").Expect(0)
	peer.Kubectl("exec peer -- sh -c", "cd /root/work; "+line).Expect(0)
	peer.Kubectl("cp peer:/root/work", folder).Expect(0)
	peer.Kubectl("delete pod peer").Expect(0)
}
