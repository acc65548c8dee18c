// Package podinfo reads the box's own pod from its downward-API volume, which
// works with every other component down.
package podinfo

import (
	"fmt"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
)

// pollInterval is used instead of inotify, whose instances a node has few of.
const pollInterval = 100 * time.Millisecond

// Info is the pod at one moment.
type Info struct {
	Name, ID, Owner string
	Rank            int
	Terms           keys.Terms
	ExpiresAt       time.Time
	// Warm is set when the disk has just been made from a snapshot.
	Warm bool
	// EndReason is set once the reservation has been ended.
	EndReason string
	// Notices warn of what could end the box early.
	Notices []string
	// Keys holds the public keys of the owner and of each guest, by user name.
	Keys map[string][]string
}

// Read returns the pod as the volume at dir has it now.
func Read(dir string) (*Info, error) {
	labels, err := readMap(filepath.Join(dir, "labels"))
	if err != nil {
		return nil, err
	}
	annotations, err := readMap(filepath.Join(dir, "annotations"))
	if err != nil {
		return nil, err
	}
	info := &Info{
		Name: labels[keys.Reservation], ID: labels[keys.ID], Owner: annotations[keys.Owner],
		ExpiresAt: keys.ParseTime(annotations[keys.ExpiresAt]), Keys: map[string][]string{}, Warm: annotations[keys.Warm] != "",
		Notices: keys.Notices(annotations),
	}
	info.Rank, _ = strconv.Atoi(labels[keys.Rank])
	if reason, ended := annotations[keys.EndReason]; ended {
		info.EndReason = reason + "."
	}
	guests := keys.Lines(annotations[keys.Guests])
	for name, value := range annotations {
		if user, key, _ := strings.Cut(value, "\n"); strings.HasPrefix(name, keys.GuestKeyPrefix) && slices.Contains(guests, user) {
			info.Keys[user] = append(info.Keys[user], key)
		}
	}
	info.Keys[info.Owner] = keys.Lines(annotations[keys.SSHKeys])
	info.Terms, err = keys.ParseTerms(annotations[keys.TermsKey])
	return info, err
}

func readMap(path string) (map[string]string, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	return parseMap(string(data))
}

// parseMap reads the kubelet's format: a line of key="Go-quoted value" for each entry.
func parseMap(text string) (map[string]string, error) {
	entries := map[string]string{}
	for _, line := range keys.Lines(text) {
		key, quoted, _ := strings.Cut(line, "=")
		value, err := strconv.Unquote(quoted)
		if err != nil {
			return nil, fmt.Errorf("the value of %q: %w", key, err)
		}
		entries[key] = value
	}
	return entries, nil
}

// Watch returns the pod, and a channel of its later versions.
func Watch(dir string) (*Info, <-chan *Info, error) {
	// The kubelet updates the volume by pointing this link at a new folder.
	version := func() string {
		target, _ := os.Readlink(filepath.Join(dir, "..data"))
		return target
	}
	seen := version()
	first, err := Read(dir)
	if err != nil {
		return nil, nil, err
	}
	changes := make(chan *Info)
	go func() {
		for range time.Tick(pollInterval) {
			current := version()
			if current == seen {
				continue
			}
			seen = current
			if info, err := Read(dir); err != nil {
				log.Printf("reading the pod: %v", err)
			} else {
				changes <- info
			}
		}
	}()
	return first, changes, nil
}

// HasDisk reports whether the home stays. In a gang only rank 0 has the disk.
func (i *Info) HasDisk() bool { return i.Terms.DiskID != "" && i.Rank == 0 }

// Left describes the time that remains, for a person.
func (i *Info) Left(now time.Time) string {
	left := max(i.ExpiresAt.Sub(now), 0).Round(time.Second)
	text := left.String()
	if left >= 2*time.Minute {
		text = strings.Replace(strings.TrimSuffix(left.Round(time.Minute).String(), "0s"), "h0m", "h", 1)
	}
	return fmt.Sprintf("%s ends in %s, at %s", i.Name, text, keys.NoticeTime(i.ExpiresAt))
}

// ExtendHint gives the command that buys more time.
func (i *Info) ExtendHint() string {
	return "For more time, run this on your own machine: kubectl gpu extend " + i.Name + " --hours 1"
}

// GangKey returns the key with which a gang's members know each other, and its file's text.
func GangKey() (ssh.Signer, []byte, error) {
	pem, err := os.ReadFile(filepath.Join(keys.GangDir, keys.GangKeyFile))
	if err != nil {
		return nil, nil, err
	}
	key, err := ssh.ParsePrivateKey(pem)
	return key, pem, err
}
