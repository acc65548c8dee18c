//go:build !linux

package sandbox

import (
	"errors"
	"syscall"
)

// Only Linux has real nodes, so a sandbox here never reaches the errors below.

func supervisorAttributes(bool) *syscall.SysProcAttr { return &syscall.SysProcAttr{Setsid: true} }

// Init is the first process of a real cluster.
func Init([]string) error { return errors.ErrUnsupported }

func setUpNodeMounts(string, string) error { return errors.ErrUnsupported }
func makeCgroup(string) error              { return errors.ErrUnsupported }
func (*Cluster) removeCgroups() error      { return errors.ErrUnsupported }
