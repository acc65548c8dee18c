package runner

import (
	"testing"
	"time"

	"golang.org/x/crypto/ssh"
	"golang.org/x/sys/unix"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/sidecar/podinfo"
)

func TestFindAccount(t *testing.T) {
	t.Setenv("SHELL", "")
	runnable := func(path string) bool { return path == "/bin/sh" || path == "/bin/zsh" || path == "/sbin/nologin" }
	for _, test := range []struct {
		uid          int
		passwd, want string
	}{
		{0, "root:x:0:0:root:/root:/bin/zsh\nbin:x:1:1::/:", "root:x:0:0:root:/home/dev:/bin/zsh\nbin:x:1:1::/:\n"},
		{0, "root:x:0:0::/root:/sbin/nologin\n", "root:x:0:0::/home/dev:/bin/sh\n"},
		{0, "", "root:x:0:0::/home/dev:/bin/sh\n"},
		{1000, "dev:x:5:5::/:\n", "dev:x:5:5::/:\ndev1000:x:1000:1000::/home/dev:/bin/sh\n"},
	} {
		if _, got := findAccount(test.uid, test.passwd, runnable); got != test.want {
			t.Errorf("%q became %q, want %q", test.passwd, got, test.want)
		}
	}
}

func TestWarningsFollowTheEnd(t *testing.T) {
	now := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	for left, want := range map[int]int{60: 30, 30: 15, 20: 5, 5: 5, 1: 1} {
		info := &podinfo.Info{ExpiresAt: now.Add(time.Duration(left) * time.Minute), Terms: keys.Terms{Warnings: []keys.Seconds{300, 1800, 900}}}
		if got := nextAlarm(info, now).Sub(now); got != time.Duration(want)*time.Minute {
			t.Errorf("with %d minutes left the next alarm is in %v, want %d minutes", left, got, want)
		}
	}
}

func FuzzApplyModes(f *testing.F) {
	f.Add([]byte{ssh.VINTR, 0, 0})
	f.Fuzz(func(t *testing.T, rest []byte) {
		applyModes(&unix.Termios{}, rest)
		settings := &unix.Termios{Lflag: unix.ECHO | unix.ISIG}
		applyModes(settings, append([]byte{ssh.ECHO, 0, 0, 0, 0, ssh.VERASE, 0, 0, 0, 8, 0}, rest...))
		if settings.Lflag != unix.ISIG || settings.Cc[unix.VERASE] != 8 {
			t.Errorf("got %+v", settings)
		}
	})
}
