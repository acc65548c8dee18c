package sshd

import (
	"io"
	"log"
	"time"
)

// useInterval is the least time between two lines that say the box is in use.
const useInterval = 10 * time.Second

var used = make(chan struct{}, 1)

// noteUse records that someone is using the box.
func noteUse() {
	select {
	case used <- struct{}{}:
	default:
	}
}

// logUse keeps the time of the log's last line close to that of the last use.
// The controller reads it there, because a box has no credential to report with.
func logUse() {
	log.Print("serving")
	for range used {
		log.Print("in use")
		time.Sleep(useInterval)
	}
}

// inUse counts whatever is read as use. A terminal's output is not passed through
// it, since a clock in tmux, or the warning that a box is idle, is not use.
type inUse struct{ io.Reader }

func (r inUse) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	if n > 0 {
		noteUse()
	}
	return n, err
}
