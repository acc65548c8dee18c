package reservation

import (
	"fmt"
	"regexp"
	"strings"

	"golang.org/x/crypto/ssh"

	"github.com/kubectl-gpu/kubectl-gpu/api/human"
	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
)

// Limits on what a request may hold. The pod guard in the manifests holds a live box to the same.
const (
	MaxNameLength = 40
	MaxGuests     = 100
	MaxSSHKeys    = 100
	// MaxAnnotationBytes is for all that a box's users write. It leaves half of
	// Kubernetes' own limit to our components.
	MaxAnnotationBytes = 128 << 10
	// MaxReasonBytes is for the annotation that ends a box.
	MaxReasonBytes = 4 << 10
	maxUserLength  = 1024
)

var namePattern = regexp.MustCompile(`^[a-z]([a-z0-9-]*[a-z0-9])?$`)

// CheckName refuses a name that could not be part of a host name.
func CheckName(name string) error {
	if len(name) > MaxNameLength || !namePattern.MatchString(name) {
		return fmt.Errorf("%q cannot be a name: use up to %d lower-case letters, digits and inner hyphens, beginning with a letter", name, MaxNameLength)
	}
	return nil
}

// CheckGuests refuses a guest list that is too long or names nobody possible.
func CheckGuests(guests []string) error {
	if len(guests) > MaxGuests {
		return fmt.Errorf("a box can have at most %d guests", MaxGuests)
	}
	for _, guest := range guests {
		if guest == "" || len(guest) > maxUserLength || human.Plain(guest) != guest {
			return fmt.Errorf("%q is not a Kubernetes user name", guest)
		}
	}
	return nil
}

// sshRemote matches the only addresses in which an @ follows no secret: a user
// name and a host, as ssh takes them.
var sshRemote = regexp.MustCompile(`^(?i:(git\+)?ssh://[\w.-]+@[^@]+|[\w.-]+@[\w.-]+:[^@]*)$`)

// MayHoldCredential reports whether a git address has a place for a password or
// token. It does not parse the address, because one with an odd password does not parse.
func MayHoldCredential(address string) bool {
	return strings.ContainsAny(address, "?#") || strings.Contains(address, "@") && !sshRemote.MatchString(address)
}

// ParseSSHKeys reads public keys in authorized_keys form, and returns each once,
// without its comment.
func ParseSSHKeys(text string) ([]string, error) {
	if strings.Contains(text, "PRIVATE KEY") {
		return nil, fmt.Errorf("this is a private key; give the public one, whose file ends in .pub")
	}
	var parsed []string
	seen := map[string]bool{}
	for i, line := range keys.Lines(text) {
		if strings.HasPrefix(line, "#") {
			continue
		}
		key, _, options, _, err := ssh.ParseAuthorizedKey([]byte(line))
		if err != nil {
			return nil, fmt.Errorf("entry %d is not an OpenSSH public key", i+1)
		}
		if len(options) > 0 {
			return nil, fmt.Errorf("entry %d has the option %q, which a box would not enforce", i+1, options[0])
		}
		if line = strings.TrimSpace(string(ssh.MarshalAuthorizedKey(key))); !seen[line] {
			parsed, seen[line] = append(parsed, line), true
		}
	}
	if len(parsed) > MaxSSHKeys {
		return nil, fmt.Errorf("a box can have at most %d SSH keys", MaxSSHKeys)
	}
	return parsed, nil
}
