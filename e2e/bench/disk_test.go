//go:build bench

package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
	. "github.com/kubectl-gpu/kubectl-gpu/e2e/harness"
	"github.com/kubectl-gpu/kubectl-gpu/e2e/sandbox"
)

func BenchmarkDisks(b *testing.B) {
	w := start(b, sandbox.Cluster{})
	u := w.Namespace(b)
	b.Run("Start", func(*testing.B) {
		compare("a start with a disk; with none", 7, startOnce(u, "--disk default"), startOnce(u, "--disk none"))
	})
	b.Run("Files", func(*testing.B) {
		// The stand-in's snapshot is a copy, which would load this machine as no cloud's does.
		u.GPU("disk create empty --keep 0").Expect(0)
		u.GPU("disk create full --keep 0").Expect(0)
		startOnce(u, "--disk full")()
		id := u.DiskIs("full", func(d Disk) bool { return d.Zone != "" }).ID
		volume := filepath.Join(w.VolumeDir(), u.As("admin").Kubectl("get pvc "+id+" -o jsonpath={.spec.volumeName}").Expect(0).Stdout)
		for folder := range 1000 {
			dir := filepath.Join(volume, strconv.Itoa(folder))
			Check(b, os.Mkdir(dir, 0o755))
			for file := range 1000 {
				Check(b, os.WriteFile(filepath.Join(dir, strconv.Itoa(file)), nil, 0o644))
			}
		}
		compare("a start with 1,000,000 files; with an empty disk", 5, startOnce(u, "--disk full"), startOnce(u, "--disk empty"))
	})
	b.Run("Clone", func(*testing.B) { benchClone(u) })
}

// largeRepository has 2,000 commits, each of which rewrites 10 of 2,000 files.
const largeRepository = `git init -q --bare large; cd large
awk 'BEGIN { for (c = 0; c < 2000; c++) {
  printf "commit refs/heads/main\ncommitter a <a@example.com> %d +0000\ndata 1\nc\n", 1700000000 + c
  for (f = 0; f < 10; f++) {
    n = (c * 10 + f) % 2000; printf "M 644 inline d%d/f%d\ndata <<END\n", n % 50, n
    for (l = 0; l < 200; l++) printf "value_%x = compute(%d, %d)\n", rand() * 1e9, rand() * 1e6, l
    print "END"
  } } }' | git fast-import --quiet; git repack -qadb`

func benchClone(u *User) {
	tools := ToolsImage()
	_, err := u.LoadImage(u.T.Context(), tools)
	Check(u.T, err)
	u.SharedClaim("team")
	server, onServer := u.GitServer(largeRepository)
	u.SetPolicy(u.T, func(policy *v1alpha1.GPUPolicySpec) {
		policy.Shared.Git = v1alpha1.GitCache{Claim: "team", Image: tools.Name, Repositories: map[string]string{"large": server + "large"}}
	})
	u.As("admin").Kubectl("wait --for=create --for=jsonpath={.status.phase}=Succeeded --timeout=170s pod/kubectl-gpu-git-cache").Expect(0)
	u.Reserve("box -t h100 -g 8 --image %s", tools.Name)
	fmt.Print("The repository: ", onServer("du -sh large"))
	clones := 0
	clone := func(command string) func() *Command {
		return func() *Command {
			clones++
			return u.GPU("connect box --", fmt.Sprintf("%s %slarge clone%d", command, server, clones))
		}
	}
	compare("git-clone-cached; git clone over HTTP", 5, succeeds(clone("git-clone-cached")), succeeds(clone("git clone -q")))
}
