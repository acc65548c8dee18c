package harness

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/reservation"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
	plugin "github.com/kubectl-gpu/kubectl-gpu/plugin/client"
)

// User is one person at one machine.
type User struct {
	*World
	T         testing.TB
	Namespace string
	// Flags are added to every kubectl command.
	Flags []string
	// Home is the person's home, and the folder that their commands run in.
	Home string
	Env  []string
}

// As returns a context's user at a new machine, in the same namespace.
func (u *User) As(context string, flags ...string) *User {
	home := filepath.Join(u.T.TempDir(), "my home")
	Check(u.T, os.Mkdir(home, 0o700))
	return &User{
		World: u.World, T: u.T, Namespace: u.Namespace, Home: home,
		Flags: append([]string{"--context=" + context, "--namespace=" + u.Namespace}, flags...),
		Env:   slices.Concat(os.Environ(), u.World.Env(), []string{"HOME=" + home, "KUBECTL_GPU_HOME=", "TZ=UTC", "SSH_AUTH_SOCK="}),
	}
}

// Command is a program that a user runs.
type Command struct {
	*exec.Cmd
	t              testing.TB
	stdout, stderr Buffer
}

// Buffer is output that can be read while it is written.
type Buffer struct {
	mu   sync.Mutex
	data bytes.Buffer
}

func (b *Buffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.data.Write(p)
}

func (b *Buffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.data.String()
}

// Command prepares any program.
func (u *User) Command(program string, args ...string) *Command {
	ctx, cancel := context.WithTimeout(u.T.Context(), 3*Patience)
	u.T.Cleanup(cancel)
	c := &Command{Cmd: exec.CommandContext(ctx, program, args...), t: u.T}
	c.Env, c.Dir, c.Stdout, c.Stderr, c.WaitDelay = u.Env, u.Home, &c.stdout, &c.stderr, 5*time.Second
	return c
}

// Kubectl prepares a kubectl command. The line is split at spaces, and more is not.
func (u *User) Kubectl(line string, more ...string) *Command {
	args := append(strings.Fields(line), more...)
	end := slices.Index(args, "--")
	if end < 0 {
		end = len(args)
	}
	return u.Command(u.Tool("kubectl"), slices.Insert(args, end, u.Flags...)...)
}

// GPU prepares a `kubectl gpu` command.
func (u *User) GPU(line string, more ...string) *Command { return u.Kubectl("gpu "+line, more...) }

// Input gives the command its standard input.
func (c *Command) Input(text string) *Command {
	c.Stdin = strings.NewReader(text)
	return c
}

// Background starts the command.
func (c *Command) Background() *Command {
	c.t.Helper()
	Check(c.t, c.Start())
	return c
}

// Result is how a command ended.
type Result struct {
	Status         int
	Stdout, Stderr string
}

// Result runs the command if need be, and waits for its end.
func (c *Command) Result() Result {
	if c.Process == nil {
		if err := c.Start(); err != nil {
			return Result{Status: -1, Stderr: err.Error()}
		}
	}
	_ = c.Wait() // The status says how it went.
	return Result{c.ProcessState.ExitCode(), c.stdout.String(), c.stderr.String()}
}

// Expect checks the command's exit status, and that its output has each text.
func (c *Command) Expect(status int, texts ...string) Result {
	c.t.Helper()
	result := c.Result()
	if result.Status != status || !containsAll(result.Stdout+result.Stderr, texts) {
		c.t.Fatalf("%q: got status %d, want %d with %q\n%s%s", c.Args[1:], result.Status, status, texts, result.Stdout, result.Stderr)
	}
	return result
}

// Prints checks that the command succeeds with exactly this standard output.
func (c *Command) Prints(want string) {
	c.t.Helper()
	if got := c.Expect(0).Stdout; got != want {
		c.t.Fatalf("%q printed %.2000q, want %.2000q", c.Args[1:], got, want)
	}
}

// Await waits until a command in the background has printed each text, and returns its output.
func (c *Command) Await(texts ...string) string {
	c.t.Helper()
	var output string
	Eventually(c.t, func() error {
		output = c.stdout.String() + c.stderr.String()
		return Want(containsAll(output, texts), "%q has not printed %q:\n%s", c.Args[1:], texts, output)
	})
	return output
}

func containsAll(text string, parts []string) bool {
	return !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(text, part) })
}

// Sees repeats a `kubectl gpu` command until its output has each text.
func (u *User) Sees(line string, texts ...string) {
	u.T.Helper()
	Eventually(u.T, func() error {
		result := u.GPU(line).Result()
		return Want(containsAll(result.Stdout+result.Stderr, texts), "%q does not print %q:\n%s%s", line, texts, result.Stdout, result.Stderr)
	})
}

// JSON runs a `kubectl gpu` command with -o json.
func JSON[T any](u *User, line string, more ...string) (value T) {
	u.T.Helper()
	Check(u.T, json.Unmarshal([]byte(u.GPU(line, append(more, "-o=json")...).Expect(0).Stdout), &value))
	return value
}

// Reserve runs `reserve`, with no disk unless the line names one.
func (u *User) Reserve(format string, args ...any) v1alpha1.Reservation {
	u.T.Helper()
	return JSON[v1alpha1.Reservation](u, "reserve --disk none "+fmt.Sprintf(format, args...))
}

// Show runs `show`.
func (u *User) Show(name string) v1alpha1.Reservation {
	u.T.Helper()
	return JSON[v1alpha1.Reservation](u, "show "+name)
}

// Until waits for a reservation to meet a condition.
func (u *User) Until(name string, holds func(v1alpha1.Reservation) bool) (r v1alpha1.Reservation) {
	u.T.Helper()
	Eventually(u.T, func() error {
		r = u.Show(name)
		return Want(holds(r), "%s is %+v", name, r)
	})
	return r
}

// Becomes waits for a reservation to have a state, and a reason with some text.
func (u *User) Becomes(name string, state v1alpha1.State, reason string) v1alpha1.Reservation {
	u.T.Helper()
	return u.Until(name, func(r v1alpha1.Reservation) bool { return r.State == state && strings.Contains(r.Reason, reason) })
}

// Available waits for the availability that a line asks for to meet a condition.
func (u *User) Available(line string, holds func(plugin.Availability) bool) plugin.Availability {
	u.T.Helper()
	var list struct{ Items []plugin.Availability }
	Eventually(u.T, func() error {
		result := u.GPU("availability -o json " + line).Result()
		list.Items = nil
		return Want(json.Unmarshal([]byte(result.Stdout), &list) == nil && len(list.Items) == 1 && holds(list.Items[0]), "availability %s is %+v", line, result)
	})
	return list.Items[0]
}

// Pods returns a reservation's pods by rank.
func (u *User) Pods(name string) []corev1.Pod {
	u.T.Helper()
	var pods corev1.PodList
	Check(u.T, u.Admin.List(u.T.Context(), &pods, client.InNamespace(u.Namespace), client.MatchingLabels{keys.Reservation: name}))
	slices.SortFunc(pods.Items, func(a, b corev1.Pod) int { return reservation.Rank(&a) - reservation.Rank(&b) })
	return pods.Items
}

// Gone waits until a reservation has no pods.
func (u *User) Gone(name string) {
	u.T.Helper()
	Eventually(u.T, func() error { return Want(len(u.Pods(name)) == 0, "%s still has pods", name) })
}

// Write makes a file in the user's home, and returns its path.
func (u *User) Write(name, text string) string {
	u.T.Helper()
	path := filepath.Join(u.Home, name)
	Check(u.T, os.MkdirAll(filepath.Dir(path), 0o700))
	Check(u.T, os.WriteFile(path, []byte(text), 0o700))
	return path
}

// Read returns a file in the user's home.
func (u *User) Read(name string) string {
	u.T.Helper()
	data, err := os.ReadFile(filepath.Join(u.Home, name))
	Check(u.T, err)
	return string(data)
}
