package job

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
)

// keepMoved brings back the folder that the command started in, if the command moved it
// to a place that goes with the box. The folder was opened before the command ran.
func (j *job) keepMoved(folder *os.File, output io.Writer) {
	place, err := os.Readlink(fmt.Sprint("/proc/self/fd/", folder.Fd()))
	if err != nil || !exists(place) {
		return // It has been deleted.
	}
	if isSameFile(place, j.work()) || j.isLeftAlone(place) {
		return
	}
	target := j.work()
	if isTaken(target) {
		target = filepath.Join(j.work(), j.freeName("work.moved"))
	}
	if err := move(place, target); err != nil {
		notef(output, "its folder was moved to %q, which goes with the box, and could not be brought back: %v", place, err)
		markStranded()
		return
	}
	notef(output, "its folder was moved to %q, which goes with the box. It is kept as %q.", place, target)
}

func isSameFile(path, other string) bool {
	info, err := os.Stat(path)
	if err != nil {
		return false
	}
	otherInfo, err := os.Stat(other)
	return err == nil && os.SameFile(info, otherInfo)
}

func move(source, target string) error {
	if err := os.MkdirAll(filepath.Dir(target), 0o755); err != nil {
		return err
	}
	return os.Rename(source, target)
}
