package job

import (
	"cmp"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/ranked"
	"github.com/kubectl-gpu/kubectl-gpu/api/results"
	"github.com/kubectl-gpu/kubectl-gpu/api/tree"
	"github.com/kubectl-gpu/kubectl-gpu/sidecar/helper"
	"github.com/kubectl-gpu/kubectl-gpu/sidecar/programs"
	"github.com/kubectl-gpu/kubectl-gpu/sidecar/wire"
)

// failed is the status of a job that went wrong in some way other than its command's own.
const failed Status = 1

// lead runs the job on every rank, and returns its outcome.
func (j *job) lead(log *jobLog, spec string) Status {
	members := j.members()
	var status Status
	if exists(startedFile) {
		status = j.afterRestart(log, members)
	} else if err := j.prepare(members); err != nil {
		log.notef("the job could not start: %v", err)
		status = failed
	} else {
		status = j.runAll(log, members, spec)
	}
	if exists(startedFile) && !j.merge(log, members) {
		status = cmp.Or(status, failed)
	}
	if exists(strandedFile) {
		log.notef("the box stays until its time is up, so that you can copy those files with `kubectl gpu cp --rank N`. Then cancel it.")
		status = cmp.Or(status, failed)
	}
	if status != 0 && helper.IsFull(j.dir) {
		log.notef("%s", j.fullAdvice())
	}
	return status
}

func (j *job) fullAdvice() string {
	if j.Terms.SharedFolder || !j.HasDisk() {
		return "the storage that holds " + j.dir + " is full."
	}
	return fmt.Sprintf("your disk is full. To grow it, run: kubectl gpu disk resize %s SIZE", j.Terms.Disk)
}

// prepare gives every rank the job's files, and records them.
func (j *job) prepare(members []*member) error {
	if err := os.MkdirAll(j.work(), 0o755); err != nil {
		return fmt.Errorf("making its folder: %w", err)
	}
	if j.Terms.SharedFolder && j.HasDisk() {
		j.linkFromHome()
	}
	// The plugin connects only when the last rank is up, which can be minutes after this one.
	if err := eachMember(members, (*member).awaitUp); err != nil {
		return err
	}
	j.allUp = time.Now()
	if err := j.receiveFiles(); err != nil {
		return err
	}
	if err := j.recordSent(); err != nil {
		return err
	}
	if !j.Terms.SharedFolder {
		if err := eachMember(members, func(m *member) error { return m.give(j.work()) }); err != nil {
			return err
		}
	}
	return checkNotEnding()
}

func checkNotEnding() error {
	if ending, isEnding := wire.ReadEnding(); isEnding {
		return errors.New(ending.Why)
	}
	return nil
}

func eachMember(members []*member, step func(*member) error) error {
	var all errgroup.Group
	for _, m := range members {
		all.Go(func() error {
			if err := step(m); err != nil {
				return fmt.Errorf("rank %d: %w", m.rank, err)
			}
			return nil
		})
	}
	return all.Wait()
}

// linkFromHome has a folder on shared storage appear among the disk's other jobs.
func (j *job) linkFromHome() {
	link := filepath.Join(keys.Home, keys.JobDir(j.ID))
	// A full disk need not stop the job, and `results` finds the folder without the link.
	if os.MkdirAll(filepath.Dir(link), 0o755) == nil {
		_ = os.Symlink(j.dir, link)
	}
}

func (j *job) receiveFiles() error {
	lastSign := j.allUp
	for j.Upload && !exists(uploadedFile) {
		if err := checkNotEnding(); err != nil {
			return err
		}
		if programs.IsCopying() {
			lastSign = time.Now()
		}
		if time.Since(lastSign) > clientPatience {
			return errors.New("its files never came, because submit must keep running until they are copied")
		}
		time.Sleep(pollInterval)
	}
	if !j.Packed {
		return nil
	}
	var parts []io.Reader
	for {
		part, err := os.Open(filepath.Join(keys.JobInputDir, strconv.Itoa(len(parts))))
		if errors.Is(err, fs.ErrNotExist) {
			break
		}
		if err != nil {
			return fmt.Errorf("reading its files: %w", err)
		}
		defer part.Close()
		parts = append(parts, part)
	}
	stream, err := gzip.NewReader(io.MultiReader(parts...))
	if err != nil {
		return fmt.Errorf("reading its files: %w", err)
	}
	return tree.Unpack(stream, tree.Target{Path: j.work(), Name: "."})
}

func (j *job) recordSent() error {
	sent, err := results.Take(j.work())
	if err != nil {
		return fmt.Errorf("recording its files: %w", err)
	}
	return sent.Save(j.sentFile())
}

// runAll runs the command on each rank until all have succeeded or one has not, and
// then stops whatever is left on any.
func (j *job) runAll(log *jobLog, members []*member, spec string) Status {
	reports := make(chan report, j.Terms.Members)
	over := make(chan struct{})
	var ranks sync.WaitGroup
	var lines sync.Mutex
	ranks.Go(func() {
		if len(members) == 0 {
			j.runPart(log, reports, over)
			return
		}
		output := ranked.NewWriter(log, &lines, 0)
		defer output.Flush()
		j.runPart(output, reports, over)
	})
	for _, m := range members {
		ranks.Go(func() {
			output := ranked.NewWriter(log, &lines, m.rank)
			defer output.Flush()
			m.beginStaging(over)
			m.runPart(spec, output, reports, over)
			// Its programs have gone, so its files need not wait for a rank that is still saving.
			m.finishStaging()
		})
	}

	var all []report
	end := sync.OnceFunc(func() { close(over) })
	for range j.Terms.Members {
		r := <-reports
		all = append(all, r)
		if r.Status != 0 || r.Ending != nil {
			end()
		}
	}
	end()
	ranks.Wait()
	status, why := outcome(all)
	if why != "" {
		log.notef("the job was stopped: %s", why)
	} else if status != 0 && len(members) > 0 {
		first := slices.IndexFunc(all, func(r report) bool { return r.Status != 0 })
		log.notef("rank %d was the first to fail.", all[first].Rank)
	}
	return status
}

// outcome returns the status of the first rank to fail, and why the job was stopped if
// it was. Programs that save and exit with 0 as they are stopped have not finished.
func outcome(reports []report) (status Status, why string) {
	var ending *wire.Ending
	for _, r := range reports {
		if status == 0 {
			ending = cmp.Or(ending, r.Ending)
			status = r.Status
		}
	}
	switch {
	case ending == nil:
		return status, ""
	case ending.Cause == keys.Released:
		return 0, ending.Why
	}
	return cmp.Or(status, failed), ending.Why
}

// afterRestart closes a job whose command was killed with the workspace. It may not be safe to run twice.
func (j *job) afterRestart(log *jobLog, members []*member) Status {
	log.notef("the workspace was killed, or the process that looks after the job was, so the job is over.")
	explainKills(log, false)
	var ranks sync.WaitGroup
	ranks.Go(func() {
		_ = Stop(nil) // If the runner has gone, so have the programs.
		j.keepLinked(log)
	})
	for _, m := range members {
		ranks.Go(func() {
			_ = m.run(nil, "job-stop") // A rank that cannot be reached is named when its files are merged.
			m.finishStaging()
		})
	}
	ranks.Wait()
	return killed
}

// merge makes one tree of all the ranks' files, and reports whether that is complete.
func (j *job) merge(log *jobLog, members []*member) (complete bool) {
	if j.Terms.SharedFolder {
		return true
	}
	sent, err := results.Load(j.sentFile())
	if err != nil {
		sent = results.Record{} // With this, nothing is replaced.
	}
	complete = true
	for _, m := range members {
		merged := results.Merge(m.staged, j.work(), sent, m.rank)
		if err := errors.Join(m.fault, merged.Left.Err()); err != nil {
			log.notef("some files of rank %d may be missing or out of date: %v", m.rank, err)
			complete = false
		}
		if m.fault != nil && m.stager != nil {
			log.notef("rank %d still has them, in %s.", m.rank, j.work())
			markStranded()
		}
	}
	_ = os.Remove(filepath.Join(j.dir, keys.JobRanks)) // It goes only if it is empty.
	return complete
}

// markStranded keeps the box up after the job, for files that it has the only copy of.
func markStranded() {
	_ = os.WriteFile(strandedFile, nil, 0o600) // The log has named them, which is all that is left to do.
}
