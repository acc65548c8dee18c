package client

import (
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/plugin/home"
)

// namedDir has an empty file for each box of someone else's that the user has
// named with its owner. The file's time is when they last did.
const namedDir = "named"

// namedLifetime is longer than a box usually lasts, and only keeps the folder small.
const namedLifetime = 30 * 24 * time.Hour

func (c *Client) namedPath(box *Box) string {
	return c.Home.Path(filepath.Join(namedDir, keys.Hash(c.Login, string(box.UID))))
}

// rememberNamed lets a box's bare name reach it from now on. If that cannot be
// stored, the user only has to name its owner again.
func (c *Client) rememberNamed(box *Box) {
	_ = home.Replace(c.namedPath(box), nil, 0o600)
	entries, _ := os.ReadDir(c.Home.Path(namedDir))
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && c.Now().Sub(info.ModTime()) > namedLifetime {
			_ = os.Remove(c.Home.Path(filepath.Join(namedDir, entry.Name())))
		}
	}
}

// wasNamed reports whether the user has named a box with its owner, and has had
// none of their own with that name since.
func (c *Client) wasNamed(box *Box, all []*Box) bool {
	named, err := os.Stat(c.namedPath(box))
	return err == nil && !slices.ContainsFunc(all, func(own *Box) bool {
		return c.Owns(own) && own.Name == box.Name && (own.EndedAt == nil || !own.EndedAt.Time.Before(named.ModTime().Truncate(time.Second)))
	})
}
