package helper

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/pflag"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/sidecar/gitcache"
	"github.com/kubectl-gpu/kubectl-gpu/sidecar/podinfo"
	"github.com/kubectl-gpu/kubectl-gpu/sidecar/wire"
)

// CloneCached is the `git-clone-cached` command.
func CloneCached(args []string) error {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.Usage = func() {}
	ref := flags.StringP("ref", "b", "", "")
	if err := flags.Parse(args); err != nil || flags.NArg() < 1 || flags.NArg() > 2 {
		return fmt.Errorf("%w: git-clone-cached MIRROR|URL [FOLDER] [--ref BRANCH|TAG|COMMIT|pr/N]", ErrUsage)
	}
	return gitcache.Mounted.Clone(flags.Arg(0), *ref, cmp.Or(flags.Arg(1), gitcache.FolderName(flags.Arg(0))))
}

// Repo clones the reservation's --repo into the home, and prints what it did.
// The runner starts it, and the plugin runs it again to wait for the result.
func Repo([]string) error {
	info, err := podinfo.Read(keys.PodInfoDir)
	if err != nil {
		return err
	}
	done, err := lock(filepath.Join(wire.UserDir, "repo"))
	if err != nil {
		return err
	}
	defer done.Close()
	result, _ := os.ReadFile(done.Name()) // It is empty the first time.
	if len(result) == 0 {
		target := filepath.Join(keys.Home, gitcache.FolderName(info.Terms.Repo))
		switch err := gitcache.Mounted.Clone(info.Terms.Repo, info.Terms.Ref, target); {
		case errors.Is(err, gitcache.ErrExists):
			result = []byte(err.Error())
		case err != nil:
			return err
		default:
			result = []byte("Cloned into " + target)
		}
	}
	fmt.Printf("%s.\n", result)
	return os.WriteFile(done.Name(), result, 0o600)
}
