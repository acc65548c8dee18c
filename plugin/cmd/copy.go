package cmd

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"

	"github.com/kubectl-gpu/kubectl-gpu/api/human"
	"github.com/kubectl-gpu/kubectl-gpu/api/reservation"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
	"github.com/kubectl-gpu/kubectl-gpu/plugin/client"
	"github.com/kubectl-gpu/kubectl-gpu/plugin/remote"
)

// place is one side of a copy.
type place struct {
	inBox     bool
	ref, path string
}

// parsePlace reads NAME:PATH as scp does: a path that begins like a local one is local.
func parsePlace(text string) place {
	ref, path, inBox := strings.Cut(text, ":")
	if !inBox || filepath.IsAbs(text) || strings.HasPrefix(text, ".") || filepath.VolumeName(text) != "" {
		return place{path: text}
	}
	return place{true, ref, path}
}

func (a *app) copy() *cobra.Command {
	var rank int
	var source, target place
	cmd := &cobra.Command{
		Use:   "cp SRC DST",
		Short: "Copy files or folders into or out of a box",
		Long: `Copy files or folders into or out of a box, as cp -r would. The box's side is
NAME:PATH, or :PATH if you have only one, and is relative to /home/dev.

A copy out can also name a disk, or a reservation that has ended, and needs no
GPU. With --rank all, a copy out puts each rank's files in DST/rank-N.`,
		Example: `  kubectl gpu cp ./src train:
  kubectl gpu cp train:checkpoints .
  kubectl gpu cp --rank all config.yaml train:/tmp/`,
		Args: cobra.MatchAll(cobra.ExactArgs(2), func(_ *cobra.Command, args []string) error {
			if source, target = parsePlace(args[0]), parsePlace(args[1]); source.inBox == target.inBox {
				return errors.New("exactly one side must be in a box, written as NAME:PATH")
			}
			return nil
		}),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, _ []string) error {
			if _, err := os.Stat(source.path); !source.inBox && err != nil {
				return err
			}
			box, done, err := a.findFiles(ctx, c, source.ref+target.ref, source.inBox)
			if err != nil {
				return err
			}
			defer done()
			return a.withByteCount("Copied", func(bytes *atomic.Int64) error {
				return eachRank(ctx, c, box, rank, func(own int, conn *remote.Conn) error {
					if target.inBox {
						return conn.Upload(ctx, source.path, target.path, bytes)
					}
					into := target.path
					if rank == allRanks {
						into = filepath.Join(into, fmt.Sprintf("rank-%d", own))
						if err := os.MkdirAll(into, 0o755); err != nil {
							return err
						}
					}
					return conn.Download(ctx, source.path, into, bytes)
				})
			})
		}),
	}
	addRankFlag(cmd, &rank)
	return cmd
}

// findFiles returns a box that has the files that ref means: a live
// reservation's or, for reading, those on a disk.
func (a *app) findFiles(ctx context.Context, c *client.Client, ref string, reading bool) (box *client.Box, done func(), err error) {
	box, err = c.Find(ctx, ref)
	exact := err == nil && (ref == "" || strings.EqualFold(c.Ref(box), ref) || box.ID == ref)
	if reading && (!exact || box.State.Final()) {
		disks, listErr := c.Disks(ctx, "")
		if listErr != nil {
			return nil, nil, listErr
		}
		if disk, missing := reservation.FindDisk(disks, ref); missing == nil {
			return a.openDisk(ctx, c, disk)
		}
		if err == nil && box.State.Final() {
			if i := slices.IndexFunc(disks, func(d v1alpha1.Disk) bool { return d.Name == box.DiskID }); i >= 0 {
				return a.openDisk(ctx, c, &disks[i])
			}
			if box.Options.SharedFolder {
				return a.openJob(ctx, c, box)
			}
		}
	}
	if err == nil {
		box, err = c.WaitUntilUp(ctx, box)
	}
	return box, func() {}, err
}

// withByteCount shows, on a terminal, how far a transfer has got.
func (a *app) withByteCount(verb string, transfer func(*atomic.Int64) error) error {
	var bytes atomic.Int64
	done := make(chan error)
	go func() { done <- transfer(&bytes) }()
	line, began := statusLine{w: a.ErrOut}, a.now()
	defer line.clear()
	for {
		select {
		case err := <-done:
			return err
		case <-time.After(250 * time.Millisecond):
			if isTerminal(a.ErrOut) {
				line.show("", fmt.Sprintf("%s %s (%s/s)", verb, human.Size(bytes.Load()), human.Size(int64(float64(bytes.Load())/a.now().Sub(began).Seconds()))))
			}
		}
	}
}
