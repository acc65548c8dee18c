package admit

import (
	"errors"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
)

// setJob books the time that a job needs for its files, and refuses one whose results would reach nobody.
func (b *box) setJob() error {
	command := b.workspace().Args
	if !keys.IsJob(command) || b.terms.Reader {
		return nil
	}
	job, err := keys.ParseJob(command[len(keys.JobCommand):])
	if err != nil {
		return err
	}
	b.terms.SharedFolder = b.hasPersonalClaim()
	if (job.Packed || job.Upload) && !job.Attached && !b.terms.StoresJob() {
		return errors.New("with no disk, the results of a detached job could never be fetched; leave out --detach, or give it a disk")
	}
	// Programs have all of the grace, so this comes after it.
	b.terms.Collect = b.terms.Teardown
	b.terms.Teardown += b.terms.Collect
	return nil
}
