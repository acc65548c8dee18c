//go:build unix

package home

import (
	"io/fs"
	"os"
	"syscall"
)

// isReplaceable reports whether a new file could stand in for this one: it has one name, and is ours.
func isReplaceable(info fs.FileInfo) bool {
	stat, ok := info.Sys().(*syscall.Stat_t)
	return ok && stat.Nlink == 1 && int(stat.Uid) == os.Geteuid() && int(stat.Gid) == os.Getegid()
}
