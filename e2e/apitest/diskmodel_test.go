package apitest

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
	. "github.com/kubectl-gpu/kubectl-gpu/e2e/harness"
)

var diskSteps = flag.Int("disk-steps", 8, "how many things the model test of disks does")

// modelDisk is what the owner has been told about a disk.
type modelDisk struct {
	id, name string
	keep     int
	deleted  bool
	// holds is what the next box must find.
	holds string
	// byHand and replaced are what must be in some snapshot.
	byHand, replaced []string
}

// diskModel does things to disks at random, and knows what must come of them.
type diskModel struct {
	*diskOwner
	t      *testing.T
	random *rand.Rand
	disks  []*modelDisk
	// count makes names and contents unique.
	count    int
	deck     []string
	hasDealt bool
}

const maxModelDisks = 3

func drawFrom[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func (m *diskModel) unique(stem string) string {
	m.count++
	return fmt.Sprint(stem, m.count)
}

// upset may kill the controller, delete a Disk object, or both, at about the time that the controller works on it.
func (m *diskModel) upset(id string) {
	kills, deletes, pause := m.random.IntN(4) == 0, m.random.IntN(2) == 0, drawFrom(m.random, 0, 10, 30, 100, 300, 1000)
	if !kills && !deletes {
		return
	}
	m.t.Logf("  after %d ms, kill the controller: %t; delete the object: %t", pause, kills, deletes)
	time.Sleep(time.Duration(pause) * time.Millisecond)
	if kills {
		resume := stop(m.t, "controller")
		defer resume()
	}
	if deletes {
		m.deleteObject(id)
	}
}

// requestOutcome is what the owner learns of a request.
type requestOutcome int

const (
	requestDone requestOutcome = iota
	// requestRefused must have changed nothing.
	requestRefused
	// requestUnanswered was lost with the Disk object.
	requestUnanswered
)

func (m *diskModel) request(d *modelDisk, request v1alpha1.DiskRequest) requestOutcome {
	requestID := m.ask(d.id, request)
	m.upset(d.id)
	status := m.settled(d.id).Status
	switch {
	case status.Answered != requestID:
		m.t.Log("  not answered")
		return requestUnanswered
	case status.Refusal != "":
		m.t.Logf("  refused: %s", status.Refusal)
		return requestRefused
	}
	return requestDone
}

// anySnapshot picks one of a disk's ready snapshots, or returns "".
func (m *diskModel) anySnapshot(d *modelDisk) (name, holds string) {
	place, saved := m.random.Float64(), m.saved(d.id)
	// Names differ from run to run, and the order does not.
	var names []string
	for _, s := range m.settled(d.id).Status.Snapshots {
		if _, ready := saved[s.Name]; ready {
			names = append(names, s.Name)
		}
	}
	if len(names) == 0 {
		return "", ""
	}
	name = names[int(place*float64(len(names)))]
	return name, saved[name]
}

func (m *diskModel) write(d *modelDisk) {
	text := m.unique("write-")
	m.visit(d.id, visit{want: d.holds, write: text, zone: drawFrom(m.random, "", "", "a", "b")})
	d.holds = text
	m.upset(d.id)
}

func (m *diskModel) read(d *modelDisk) { m.visit(d.id, visit{want: d.holds}) }

func (m *diskModel) snapshot(d *modelDisk) {
	if m.request(d, takeSnapshot) == requestDone {
		d.byHand = append(d.byHand, d.holds)
	}
}

func (m *diskModel) restore(d *modelDisk) {
	name, holds := m.anySnapshot(d)
	if name != "" && m.request(d, restoreTo(name)) == requestDone {
		d.replaced, d.holds = append(d.replaced, d.holds), holds
	}
}

func (m *diskModel) deleteSnapshot(d *modelDisk) {
	name, holds := m.anySnapshot(d)
	if name == "" {
		return
	}
	m.t.Logf("  it holds %q", holds)
	// The owner has discarded it by asking, even if the answer is lost after the deletion.
	if m.request(d, v1alpha1.DiskRequest{Action: v1alpha1.DeleteSnapshot, Snapshot: name}) != requestRefused {
		discarded := func(text string) bool { return text == holds }
		d.byHand, d.replaced = slices.DeleteFunc(d.byHand, discarded), slices.DeleteFunc(d.replaced, discarded)
	}
}

func (m *diskModel) move(d *modelDisk) {
	m.request(d, v1alpha1.DiskRequest{Action: v1alpha1.Move, Zone: drawFrom(m.random, "a", "b")})
}

func (m *diskModel) archive(d *modelDisk) {
	if m.volumeFolder(d.id) == "" {
		m.write(d) // Only a volume can be archived.
	}
	m.request(d, archive)
}

func (m *diskModel) clone(d *modelDisk) {
	if len(m.disks) == maxModelDisks {
		return
	}
	clone := &modelDisk{name: m.unique("disk-"), keep: m.random.IntN(2), holds: d.holds}
	disk, err := m.api.CreateDisk(m.t.Context(), v1alpha1.DiskSpec{Name: clone.name, Keep: &clone.keep, Source: &v1alpha1.DiskSource{Disk: d.id}})
	Check(m.t, err)
	clone.id, m.disks = disk.Name, append(m.disks, clone)
	m.upset(d.id)
}

func (m *diskModel) change(d *modelDisk) {
	d.name, d.keep = m.unique("disk-"), drawFrom(m.random, 0, 0, 1, 2)
	m.edit(d.id, func(spec *v1alpha1.DiskSpec) { spec.Name, spec.Keep = d.name, &d.keep })
	m.upset(d.id)
}

func (m *diskModel) toggleDeleted(d *modelDisk) {
	d.deleted = !d.deleted
	m.edit(d.id, func(spec *v1alpha1.DiskSpec) { spec.Deleted = d.deleted })
	m.upset(d.id)
}

// outlive lets the time pass for which things are kept. One disk always stays.
func (m *diskModel) outlive(d *modelDisk) {
	if d.deleted && len(m.disks) > 1 {
		m.outliveDeletion(d.id)
		m.disks = slices.DeleteFunc(m.disks, func(other *modelDisk) bool { return other == d })
		return
	}
	m.outliveRestores(d.id)
	d.replaced = nil
}

// deal draws from a shuffled deck. The first deck is small, so that a short run does each of the main things.
func (m *diskModel) deal() string {
	if len(m.deck) == 0 {
		m.deck = []string{"write", "read", "restore", "restore", "snapshot", "archive", "clone", "move"}
		if m.hasDealt {
			m.deck = append(m.deck, "write", "write", "write", "read", "restore", "archive", "change", "delete a snapshot of", "delete", "outlive")
		}
		m.random.Shuffle(len(m.deck), func(i, j int) { m.deck[i], m.deck[j] = m.deck[j], m.deck[i] })
	}
	choice := m.deck[0]
	m.deck, m.hasDealt = m.deck[1:], true
	return choice
}

func (m *diskModel) step(number int) {
	actions := map[string]func(*modelDisk){
		"write": m.write, "read": m.read, "snapshot": m.snapshot, "restore": m.restore, "delete a snapshot of": m.deleteSnapshot,
		"move": m.move, "archive": m.archive, "clone": m.clone, "change": m.change,
		"delete": m.toggleDeleted, "undelete": m.toggleDeleted, "outlive": m.outlive,
	}
	d, choice := drawFrom(m.random, m.disks...), m.deal()
	if d.deleted {
		choice = drawFrom(m.random, "undelete", "outlive")
	}
	m.t.Logf("step %d: %s %s", number, choice, d.name)
	actions[choice](d)
}

// check fails the test if a disk is not as its owner was told. A disk with no volume is checked by its next box.
func (m *diskModel) check(d *modelDisk) {
	spec := m.settled(d.id).Spec
	if spec.Name != d.name || spec.Keep == nil || *spec.Keep != d.keep || spec.Deleted != d.deleted {
		m.t.Fatalf("the disk is %+v, want %+v", spec, *d)
	}
	got, hasVolume := fileIn(m.volumeFolder(d.id))
	if hasVolume && got != d.holds {
		m.t.Fatalf("the volume of %s holds %q, want %q", d.name, got, d.holds)
	}
	saved := slices.Collect(maps.Values(m.saved(d.id)))
	for _, text := range slices.Concat(d.byHand, d.replaced) {
		if text != "" && !slices.Contains(saved, text) {
			m.t.Fatalf("%s has lost %q; its snapshots hold %q", d.name, text, saved)
		}
	}
}

// Every acknowledged write can still be reached, unless its owner discarded it and its time is up.
func TestDisksLoseNoWrite(t *testing.T) {
	m := &diskModel{diskOwner: newDiskOwner(t), t: t, random: rand.New(rand.NewPCG(*faultSeed, 0))}
	first := &modelDisk{name: m.unique("disk-"), keep: 1}
	first.id, m.disks = m.newDisk(v1alpha1.DiskSpec{Name: first.name, Keep: &first.keep}), []*modelDisk{first}
	m.write(first)
	for number := range *diskSteps {
		m.step(number)
		for _, d := range m.disks {
			m.check(d)
		}
	}
	for _, d := range m.disks {
		if d.deleted {
			m.toggleDeleted(d)
		}
		m.read(d)
	}
}
