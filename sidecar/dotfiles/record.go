package dotfiles

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"
)

// record says, for each dotfile, which content needs no saving: what the home had
// when the box started, or what the box has saved since.
type record map[string]seen

type seen struct {
	// ID is empty if there was no such file.
	ID     string
	Edited time.Time
}

// withRecord lets one process at a time read and change the record: the runner, or a `gpu dotfiles`.
// The record is empty the first time. What change did is stored even if it fails.
func (h Home) withRecord(change func(record) error) error {
	lock, err := os.OpenFile(h.Record+".lock", os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return fmt.Errorf("locking %s: %w", lock.Name(), err)
	}
	r := record{}
	before, err := os.ReadFile(h.Record)
	if err == nil {
		err = json.Unmarshal(before, &r)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("reading %s: %w", h.Record, err)
	}
	if r == nil {
		r = record{} // The file held "null".
	}
	changeErr := change(r)
	return errors.Join(changeErr, h.writeRecord(r, before))
}

func (h Home) writeRecord(r record, before []byte) error {
	data, err := json.Marshal(r)
	if err != nil {
		return fmt.Errorf("encoding %s: %w", h.Record, err)
	}
	if bytes.Equal(data, before) {
		return nil
	}
	// It goes with the pod, so it need not outlast the machine.
	partial, err := writePartial(filepath.Dir(h.Record), bytes.NewReader(data), 0o600, false)
	if err != nil {
		return fmt.Errorf("writing %s: %w", h.Record, err)
	}
	return os.Rename(partial, h.Record)
}
