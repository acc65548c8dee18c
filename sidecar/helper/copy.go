package helper

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/tree"
)

// Pack writes the file or folder that args names to standard output.
func Pack(args []string) error {
	if len(args) != 1 {
		return fmt.Errorf("%w: pack PATH", ErrUsage)
	}
	// A job's folder on shared storage is a link in the home, and is wanted for what it holds.
	isJobFolder := func(target string) bool { return filepath.Dir(target) == filepath.Join(keys.PersonalDir, keys.JobsDir) }
	return tree.Copy(os.Stdout, args[0], isJobFolder)
}

// Unpack writes standard input to the path, and under the name, that args give.
func Unpack(args []string) error {
	if len(args) != 2 {
		return fmt.Errorf("%w: unpack PATH NAME", ErrUsage)
	}
	return tree.Unpack(os.Stdin, tree.Target{Path: args[0], Name: args[1]})
}
