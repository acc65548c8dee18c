//go:build unix

package tree

import (
	"io/fs"
	"os"
	"syscall"
)

func keepOwner(folder *os.Root, name string, existing fs.FileInfo) {
	if stat, ok := existing.Sys().(*syscall.Stat_t); ok {
		_ = folder.Lchown(name, int(stat.Uid), int(stat.Gid)) // Only root can give a file away.
	}
}
