package gitcache

import (
	"strings"
	"testing"
)

func TestOneRepositoryHasOneIdentity(t *testing.T) {
	for _, address := range []string{"https://example.com/team/app", "https://Example.com/team/app.git/", "git@example.com:team/app.git", "ssh://git@example.com/team/app"} {
		if got, folder := identity(address), FolderName(address); got != "example.com/team/app" || folder != "app" {
			t.Errorf("%s is %s, in %s", address, got, folder)
		}
	}
}

// A submodule's address comes from the repository, so it must not reach local files or a helper program.
func FuzzIsRemote(f *testing.F) {
	for _, seed := range []string{"https://example.com/a", "git@example.com:a", "/etc", "file:///etc", "ext::sh", "-oProxyCommand=a:b"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, address string) {
		for _, prefix := range []string{"/", ".", "-", "file://", "ext::"} {
			if strings.HasPrefix(address, prefix) && isRemote(address) {
				t.Errorf("%q counts as remote", address)
			}
		}
		identity(relativeTo("https://example.com/a", address))
	})
}
