//go:build !linux

package supervise

import "syscall"

// Nodes are real only on Linux.
func nodeAttributes() *syscall.SysProcAttr { return nil }
