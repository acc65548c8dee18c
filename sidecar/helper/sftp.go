package helper

import (
	"errors"
	"io"
	"os"

	"github.com/pkg/sftp"
)

// SFTP serves the sftp subsystem on standard input and output.
func SFTP([]string) error {
	server, err := sftp.NewServer(struct {
		io.Reader
		io.WriteCloser
	}{os.Stdin, os.Stdout}, sftp.WithAllocator())
	if err != nil {
		return err
	}
	// scp takes any status but 0 for a failed copy.
	if err := server.Serve(); !errors.Is(err, io.EOF) {
		return err
	}
	return nil
}
