// Package version says which build this is.
package version

import (
	"regexp"
	"runtime/debug"
)

// stamped is set by the Makefile.
var stamped string

// String returns the release, or "dev".
func String() string {
	if stamped != "" {
		return stamped
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "dev"
}

var releasePattern = regexp.MustCompile(`^v(0\.[1-9]\d*|[1-9]\d*\.\d+)\.`)

// Mismatch describes a plugin and a cluster of different minor releases, or
// returns "". A build that is not of a release matches anything.
func Mismatch(plugin, cluster string) string {
	ours, theirs := releasePattern.FindString(plugin), releasePattern.FindString(cluster)
	if ours == "" || theirs == "" || ours == theirs {
		return ""
	}
	return "this plugin is " + plugin + " and the cluster has kubectl gpu " + cluster + ", so some commands may not work"
}
