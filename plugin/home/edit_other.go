//go:build !unix

package home

import "io/fs"

// isReplaceable is false because a new file would not have the old one's access list, which ssh checks.
func isReplaceable(fs.FileInfo) bool { return false }
