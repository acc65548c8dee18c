package helper

import (
	"fmt"
	"os"

	"github.com/kubectl-gpu/kubectl-gpu/api/tree"
)

// Pack writes the file or folder that args names to standard output.
func Pack(args []string) error {
	if len(args) != 1 {
		return fmt.Errorf("%w: pack PATH", ErrUsage)
	}
	return tree.Pack(os.Stdout, args[0], nil)
}

// Unpack writes standard input to the path, and under the name, that args give.
func Unpack(args []string) error {
	if len(args) != 2 {
		return fmt.Errorf("%w: unpack PATH NAME", ErrUsage)
	}
	return tree.Unpack(os.Stdin, tree.Target{Path: args[0], Name: args[1]})
}
