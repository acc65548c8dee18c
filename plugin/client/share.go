package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/reservation"
)

// guestName returns the name by which a box knows someone who was given by login or by short name.
func guestName(box *Box, typed string) string {
	if slices.Contains(box.Guests, typed) {
		return typed
	}
	return reservation.NamesOf(box.Live.First()).Short(typed)
}

// Share lets a guest into a box, with any keys of theirs. With no guest, the
// keys are the user's own.
func (c *Client) Share(ctx context.Context, box *Box, guest string, sshKeys []string) error {
	guest = guestName(box, guest)
	if guest == "" && slices.Contains(box.Guests, c.User) {
		guest = c.User
	}
	if guest == box.Owner {
		return fmt.Errorf("%s owns %s already", guest, box.Name)
	}
	return c.editAll(ctx, box, func(pod *corev1.Pod) (reservation.Patch, error) {
		if guest == "" {
			return addOwnerKeys(pod, sshKeys)
		}
		guests := keys.Lines(pod.Annotations[keys.Guests])
		if !slices.Contains(guests, guest) {
			guests = append(guests, guest)
		}
		patch := reservation.SetGuests(pod, guests)
		for _, key := range sshKeys {
			patch.Annotations[guestKeyName(guest, key)] = new(guest + "\n" + key)
		}
		return patch, reservation.CheckGuests(guests)
	})
}

// Unshare puts a guest out, or removes keys, and ends their connections.
func (c *Client) Unshare(ctx context.Context, box *Box, guest string, sshKeys []string) error {
	guest = guestName(box, guest)
	if guest != "" && !slices.Contains(box.Guests, guest) {
		return fmt.Errorf("%s is not shared with %q; its guests are: %s", box.Name, guest, strings.Join(append(slices.Clone(box.Guests), "nobody")[:max(len(box.Guests), 1)], ", "))
	}
	removed := func(line string) bool {
		parsed, _ := reservation.ParseSSHKeys(line) // A line that does not parse matches nothing.
		return len(parsed) == 1 && slices.Contains(sshKeys, parsed[0])
	}
	found := guest != ""
	err := c.editAll(ctx, box, func(pod *corev1.Pod) (reservation.Patch, error) {
		patch := reservation.SetGuests(pod, slices.DeleteFunc(keys.Lines(pod.Annotations[keys.Guests]), func(g string) bool { return g == guest }))
		if own := keys.Lines(pod.Annotations[keys.SSHKeys]); slices.ContainsFunc(own, removed) {
			patch.Annotations[keys.SSHKeys] = new(strings.Join(slices.DeleteFunc(own, removed), "\n"))
		}
		for name, value := range pod.Annotations {
			if _, key, _ := strings.Cut(value, "\n"); strings.HasPrefix(name, keys.GuestKeyPrefix) && removed(key) {
				patch.Annotations[name] = nil
			}
		}
		if reservation.Rank(pod) == reservation.Rank(box.Live.First()) {
			found = found || len(patch.Annotations) > 0
		}
		return patch, nil
	})
	if err == nil && !found {
		return fmt.Errorf("%s has none of those keys", box.Name)
	}
	return err
}

func guestKeyName(user, key string) string { return keys.GuestKeyPrefix + keys.Hash(user, key) }

func addOwnerKeys(pod *corev1.Pod, added []string) (reservation.Patch, error) {
	lines := keys.Lines(pod.Annotations[keys.SSHKeys])
	added = slices.DeleteFunc(slices.Clone(added), func(key string) bool { return slices.Contains(lines, key) })
	if len(added) == 0 {
		return reservation.Patch{}, nil
	}
	if len(lines)+len(added) > reservation.MaxSSHKeys {
		return reservation.Patch{}, fmt.Errorf("a box can have at most %d SSH keys", reservation.MaxSSHKeys)
	}
	return reservation.Annotate(keys.SSHKeys, strings.Join(append(lines, added...), "\n")), nil
}

// RegisterKey makes sure that a pod has this machine's key, so that its owner or
// guest can connect from anywhere with no set-up.
func (c *Client) RegisterKey(ctx context.Context, box *Box, pod *corev1.Pod, key string) error {
	_, err := c.edit(ctx, pod, func(pod *corev1.Pod) (reservation.Patch, error) {
		if c.Owns(box) {
			return addOwnerKeys(pod, []string{key})
		}
		if name := guestKeyName(c.User, key); pod.Annotations[name] == "" {
			return reservation.Annotate(name, c.User+"\n"+key), nil
		}
		return reservation.Patch{}, nil
	})
	return err
}

// maxKeyFile is far above MaxSSHKeys of the largest keys.
const maxKeyFile = 1 << 20

var githubName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_-]{0,38}$`)

// KeyReader reads the public keys that --ssh-key names.
type KeyReader struct {
	// GitHub is the site's address, with no slash at the end.
	GitHub string
}

// Read returns the keys in a file, or those of the account in "github:NAME".
func (k KeyReader) Read(ctx context.Context, source string) ([]string, error) {
	var body io.ReadCloser
	var err error
	what := source
	if scheme, account, _ := strings.Cut(source, ":"); strings.EqualFold(scheme, "github") {
		account = strings.TrimPrefix(strings.TrimSpace(account), "@")
		what = "the GitHub account " + account
		body, err = k.fetch(ctx, account)
	} else {
		body, err = os.Open(source)
	}
	if err != nil {
		return nil, err
	}
	defer body.Close()
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(body, unicode.BOMOverride(transform.Nop)), maxKeyFile+1))
	if err == nil && len(text) > maxKeyFile {
		err = errors.New("it is over 1 MiB")
	}
	var parsed []string
	if err == nil {
		parsed, err = reservation.ParseSSHKeys(string(text))
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", what, err)
	}
	if len(parsed) == 0 {
		return nil, fmt.Errorf("%s has no SSH keys", what)
	}
	return parsed, nil
}

func (k KeyReader) fetch(ctx context.Context, account string) (io.ReadCloser, error) {
	if !githubName.MatchString(account) {
		return nil, fmt.Errorf("%q is not a GitHub account name", account)
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, k.GitHub+"/"+account+".keys", nil)
	if err != nil {
		return nil, err
	}
	response, err := (&http.Client{Timeout: 15 * time.Second}).Do(request)
	if err != nil {
		return nil, fmt.Errorf("cannot reach GitHub: %v", err) //nolint:errorlint // Wrapped, it would be explained as the cluster's.
	}
	if response.StatusCode == http.StatusOK {
		return response.Body, nil
	}
	response.Body.Close()
	if response.StatusCode == http.StatusNotFound {
		return nil, fmt.Errorf("there is no GitHub account %s", account)
	}
	return nil, fmt.Errorf("GitHub answered %s for the keys of %s", response.Status, account)
}
