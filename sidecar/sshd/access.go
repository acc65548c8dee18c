package sshd

import (
	"io"
	"slices"
	"sync"
	"time"

	"golang.org/x/crypto/ssh"
)

// keyPatience covers the kubelet's delay in passing on a key that was just added.
const keyPatience = 10 * time.Second

// login is a key, and the user whose it must be. An empty user is anyone.
type login struct{ user, key string }

// access is who may connect.
type access struct {
	mu   sync.Mutex
	keys map[string][]string
	// changed is closed and replaced at each update.
	changed chan struct{}
}

func newAccess(keys map[string][]string) *access {
	a := &access{changed: make(chan struct{})}
	a.update(keys)
	return a
}

func (a *access) update(lines map[string][]string) {
	keys := map[string][]string{}
	for user, lines := range lines {
		for _, line := range lines {
			// A key with options is left out, since they would not be enforced.
			if key, _, options, _, err := ssh.ParseAuthorizedKey([]byte(line)); err == nil && len(options) == 0 {
				keys[user] = append(keys[user], formatKey(key))
			}
		}
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	close(a.changed)
	a.keys, a.changed = keys, make(chan struct{})
}

// check reports whether a login is allowed, and when to ask again.
func (a *access) check(l login) (bool, <-chan struct{}) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for user, keys := range a.keys {
		if (l.user == "" || l.user == user) && slices.Contains(keys, l.key) {
			return true, a.changed
		}
	}
	return false, a.changed
}

func (a *access) allows(l login) bool {
	allowed, _ := a.check(l)
	return allowed
}

func (a *access) await(l login) bool {
	for timeout := time.After(keyPatience); ; {
		allowed, changed := a.check(l)
		if allowed {
			return true
		}
		select {
		case <-changed:
		case <-timeout:
			return false
		}
	}
}

func (a *access) closeWhenRevoked(l login, conn io.Closer, done <-chan struct{}) {
	for {
		allowed, changed := a.check(l)
		if !allowed {
			conn.Close()
			return
		}
		select {
		case <-changed:
		case <-done:
			return
		}
	}
}
