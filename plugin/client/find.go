package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"al.essio.dev/pkg/shellescape"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-gpu/kubectl-gpu/api/human"
	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/reservation"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
)

// ErrNoSuchBox is wrapped by Find's error when nothing has the name.
var ErrNoSuchBox = errors.New("no reservation")

// Find returns the reservation that a person means by ref: a name, a unique
// prefix of one, an id, OWNER/NAME, or nothing when they have only one. A live
// one comes before one that has ended. Anyone can share a box of any name, so
// without its owner or id, another's is found only if it was once named with its owner.
func (c *Client) Find(ctx context.Context, ref string) (*Box, error) {
	owner, name := SplitRef(ref)
	name = strings.TrimSuffix(name, ".gpu")
	box, err := c.find(ctx, owner, name)
	if err == nil && owner != "" && name != box.ID && !c.Owns(box) {
		c.rememberNamed(box)
	}
	return box, err
}

func (c *Client) find(ctx context.Context, owner, name string) (*Box, error) {
	options := metav1.ListOptions{LabelSelector: keys.UserLabel(cmp.Or(owner, c.User))}
	pods, err := c.Pods().List(ctx, options)
	if err != nil {
		return nil, err
	}
	isMeant := func(b *Box) bool { return b.Owner == cmp.Or(owner, c.User) || owner == "" && b.ID == name }
	exact := func(b *Box) bool { return name == "" || b.Name == name || b.ID == name }
	live := keep(merge(pods.Items, nil), func(b *Box) bool { return !b.State.Final() })
	if box, err := c.pick(keep(live, isMeant), exact); box != nil || err != nil {
		return box, err
	}

	// A past name must not be taken for the prefix of a live one.
	records, err := c.Custom.Records(c.Namespace).List(ctx, options)
	if err != nil {
		return nil, err
	}
	all := merge(pods.Items, records.Items)
	candidates := keep(all, func(b *Box) bool { return isMeant(b) || owner == "" && b.Name == name && c.wasNamed(b, all) })
	if box, err := c.choose(candidates, name, exact); box != nil || err != nil {
		return box, err
	}
	if owner != "" {
		live = keep(live, isMeant)
	}
	return nil, c.notFound(ctx, name, live)
}

// choose returns the live box that matches exactly, or else the last such that ended, or else the same by prefix.
func (c *Client) choose(boxes []*Box, name string, exact func(*Box) bool) (*Box, error) {
	live := keep(boxes, func(b *Box) bool { return !b.State.Final() })
	ended := keep(boxes, func(b *Box) bool { return b.State.Final() })
	slices.Reverse(ended)
	if box, err := c.pick(live, exact); box != nil || err != nil {
		return box, err
	}
	if i := slices.IndexFunc(ended, exact); i >= 0 {
		return ended[i], nil
	}
	prefixed := func(b *Box) bool { return strings.HasPrefix(b.Name, name) }
	if box, err := c.pick(live, prefixed); box != nil || err != nil {
		return box, err
	}
	ended = keep(ended, prefixed)
	if len(ended) > 0 && !slices.ContainsFunc(ended, func(b *Box) bool { return b.Name != ended[0].Name }) {
		return ended[0], nil
	}
	return nil, nil
}

func keep(boxes []*Box, wanted func(*Box) bool) []*Box {
	return slices.DeleteFunc(slices.Clone(boxes), func(b *Box) bool { return !wanted(b) })
}

// pick returns the one box that matches, preferring the user's own.
func (c *Client) pick(boxes []*Box, matches func(*Box) bool) (*Box, error) {
	found := keep(boxes, matches)
	if slices.ContainsFunc(found, c.Owns) {
		found = keep(found, c.Owns)
	}
	switch len(found) {
	case 0:
		return nil, nil
	case 1:
		return found[0], nil
	}
	refs := make([]string, len(found))
	for i, box := range found {
		refs[i] = c.Ref(box)
		if slices.ContainsFunc(found, func(b *Box) bool { return b != box && c.Ref(b) == refs[i] }) {
			refs[i] = box.ID
		}
	}
	return nil, fmt.Errorf("name the reservation that you mean: %s", strings.Join(refs[:min(len(refs), 20)], ", "))
}

func (c *Client) notFound(ctx context.Context, name string, live []*Box) error {
	for _, box := range live {
		if !c.Owns(box) && c.MayEnter(box) && strings.HasPrefix(box.Name, name) {
			return fmt.Errorf("you have %w%s; for the one that is shared with you, name its owner too: %s", ErrNoSuchBox, namedAs(name), c.Ref(box))
		}
	}
	if name == "" {
		return fmt.Errorf("you have %w; start one with `kubectl gpu reserve`", ErrNoSuchBox)
	}
	if reservation.CheckName(name) == nil {
		if others, err := c.Pods().List(ctx, metav1.ListOptions{LabelSelector: keys.Reservation + "=" + name}); err == nil {
			for _, box := range merge(others.Items, nil) {
				if !box.State.Final() && !c.MayEnter(box) {
					return fmt.Errorf("you have %w named %s, but %w", ErrNoSuchBox, name, c.NotShared(box))
				}
			}
		}
	}
	var names []string
	for _, box := range live {
		names = append(names, c.Ref(box))
	}
	if near := human.Near(name, names); len(near) > 0 {
		return fmt.Errorf("there is %w named %q; did you mean %s?", ErrNoSuchBox, name, strings.Join(near, " or "))
	}
	return fmt.Errorf("there is %w named %q in namespace %s; `kubectl gpu list --all` shows yours", ErrNoSuchBox, name, c.Namespace)
}

func namedAs(name string) string {
	if name == "" {
		return ""
	}
	return " named " + strconv.Quote(name)
}

// Owns reports whether the user owns a box.
func (c *Client) Owns(box *Box) bool { return box.Owner == c.User }

// MayEnter reports whether the user is a box's owner or guest.
func (c *Client) MayEnter(box *Box) bool { return c.Owns(box) || slices.Contains(box.Guests, c.User) }

// Ref returns how the user would name a box on the command line.
func (c *Client) Ref(box *Box) string {
	if c.Owns(box) {
		return box.Name
	}
	return shellescape.Quote(human.Plain(box.Owner) + "/" + box.Name)
}

// NotShared is the refusal for someone who is not a box's guest.
func (c *Client) NotShared(box *Box) error {
	return fmt.Errorf("%s is not shared with you; ask its owner to run: kubectl gpu share %s %s", c.Ref(box), box.Name, shellescape.Quote(c.User))
}

// NotUp says why there is no box to connect to.
func (c *Client) NotUp(box *Box) error {
	name, now := c.Ref(box), c.Now()
	switch {
	case box.State == v1alpha1.Queued && box.StartBy != nil:
		return fmt.Errorf("%s is still queued, and promised to start by %s; `kubectl gpu show %[1]s` has its expected start", name, human.Moment(box.StartBy.Time, now))
	case box.State == v1alpha1.Queued:
		return fmt.Errorf("%s is still queued; `kubectl gpu show %[1]s` says why", name)
	case box.State == v1alpha1.Expired && box.ExpiresAt != nil && box.Options.Job:
		return fmt.Errorf("%s expired at %s: %s", name, human.Moment(box.ExpiresAt.Time, now), box.Reason)
	case box.State == v1alpha1.Expired && box.ExpiresAt != nil:
		return fmt.Errorf("%s expired at %s; for another like it, run: kubectl gpu reserve --like %[1]s", name, human.Moment(box.ExpiresAt.Time, now))
	}
	verb := map[v1alpha1.State]string{
		v1alpha1.Starting: "is still starting", v1alpha1.Completed: "has completed", v1alpha1.Expired: "expired", v1alpha1.Cancelled: "was cancelled", v1alpha1.Failed: "failed",
	}[box.State]
	return errors.New(strings.TrimSuffix(name+" "+verb+": "+box.Reason, ": "))
}

// FindLive is Find for commands that need a reservation that has not ended.
func (c *Client) FindLive(ctx context.Context, ref string) (*Box, error) {
	box, err := c.Find(ctx, ref)
	if err == nil && box.State.Final() {
		return nil, c.NotUp(box)
	}
	return box, err
}

// FindUp is Find for commands that need a box to connect to. It waits for one that is starting.
func (c *Client) FindUp(ctx context.Context, ref string) (*Box, error) {
	box, err := c.Find(ctx, ref)
	if err != nil {
		return nil, err
	}
	return c.WaitUntilUp(ctx, box)
}
