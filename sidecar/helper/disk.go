package helper

import (
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
)

func diskUse() (used, total int64) {
	var stat unix.Statfs_t
	if unix.Statfs(keys.Home, &stat) != nil {
		return 0, 0
	}
	used = int64(stat.Blocks-stat.Bfree) * stat.Bsize
	return used, used + int64(stat.Bavail)*stat.Bsize
}

// IsFull reports whether the file system of a folder has next to no room left.
func IsFull(folder string) bool { return Room(folder) < 1<<20 }

// Room returns the bytes that can still be written in a folder, or a great many if that is not known.
func Room(folder string) int64 {
	var stat unix.Statfs_t
	if unix.Statfs(folder, &stat) != nil || stat.Blocks == 0 {
		return math.MaxInt64
	}
	return int64(stat.Bavail) * stat.Bsize
}

// List prints one folder's entries, and how full the disk is.
func List(args []string) error {
	if len(args) != 1 {
		return fmt.Errorf("%w: list FOLDER", ErrUsage)
	}
	entries, err := os.ReadDir(args[0])
	if err != nil {
		return err
	}
	listing := keys.Listing{Items: []keys.File{}}
	listing.UsedBytes, listing.TotalBytes = diskUse()
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			listing.Items = append(listing.Items, keys.File{Name: entry.Name(), Mode: info.Mode().String(), Bytes: info.Size(), Modified: info.ModTime().UTC()})
		}
	}
	return json.NewEncoder(os.Stdout).Encode(listing)
}

// Warm reads the whole home once. A volume made from a snapshot fetches each
// block on first use, and this takes that wait from the user. Metadata comes
// first, because it is what ls and git status wait for.
func Warm([]string) error {
	_ = unix.Setpriority(unix.PRIO_PGRP, 0, 19) // At normal priority it is only less polite.
	walk := func(visit func(path string, entry fs.DirEntry)) {
		_ = filepath.WalkDir(keys.Home, func(path string, entry fs.DirEntry, err error) error {
			if err == nil {
				visit(path, entry)
			}
			return nil
		})
	}
	walk(func(_ string, entry fs.DirEntry) { _, _ = entry.Info() })
	count := 0
	walk(func(path string, entry fs.DirEntry) {
		if !entry.Type().IsRegular() {
			return
		}
		if file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NOATIME|unix.O_NONBLOCK, 0); err == nil {
			_, _ = io.Copy(io.Discard, file)
			// The point is the volume's blocks, not to fill the page cache.
			_ = unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED)
			file.Close()
			count++
		}
	})
	fmt.Printf("warmed the restored disk: %d files\n", count)
	return nil
}
