package main

import (
	"strings"
	"unsafe"
)

// hidden returns a copy of the arguments, and blanks the process's own. They hold a user's
// command, so `pkill -f train.py` would otherwise kill the processes that look after it.
func hidden(args []string) []string {
	copies := make([]string, len(args))
	for i, arg := range args {
		copies[i] = strings.Clone(arg)
		// On Linux, os.Args is the very memory that /proc/PID/cmdline shows.
		clear(unsafe.Slice(unsafe.StringData(arg), len(arg)))
	}
	return copies
}
