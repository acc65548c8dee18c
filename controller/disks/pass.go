package disks

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kubectl-gpu/kubectl-gpu/api/reservation"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
)

// pass is one look at one disk.
type pass struct {
	*Controller
	disk *v1alpha1.Disk
	// stored is the status as the API server has it.
	stored v1alpha1.DiskStatus
	policy v1alpha1.DiskPolicy
	// claim is nil when there is none, or when foreignClaim is set.
	claim *corev1.PersistentVolumeClaim
	// foreignClaim is set when a claim that this controller did not make has the disk's name.
	foreignClaim bool
	snapshots    snapshots
	// holder has the disk mounted, or is about to. waiting is oldest first.
	holder  *reservation.Live
	waiting []*reservation.Live
	// lastUse is the latest reservation that could have written to the disk.
	lastUse v1alpha1.Reservation
	// finished is the latest of those that has ended and let go of it.
	finished *v1alpha1.Reservation
	next     time.Duration
}

func (p *pass) run(ctx context.Context, key client.ObjectKey) error {
	if err := p.readStorage(ctx, key); err != nil {
		return err
	}
	if err := p.readUse(ctx, key); err != nil {
		return err
	}
	if p.disk.Name == "" {
		return p.createDisk(ctx, key)
	}
	if p.isUsurper() {
		return p.removeUsurper(ctx)
	}
	if err := p.recoverStatus(ctx); err != nil {
		return err
	}
	p.noteUse()
	p.noteDeletion()
	if p.isDueForPurge() {
		return p.purge(ctx)
	}
	status := &p.disk.Status
	if p.foreignClaim {
		status.Message, status.ObservedGeneration = reservation.ForeignClaim, p.disk.Generation
		return p.save(ctx)
	}
	for _, step := range []func(context.Context) error{
		p.keepLabels, p.readVolume, p.copySource, p.fallBackOnSnapshot, p.snapshotAfterUse, p.answerRequest,
		p.beginOwnOperation, p.continueOperation, p.ensureClaim, p.grow, p.releaseOldVolumes, p.prune,
	} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	status.Snapshots, status.ObservedGeneration = p.summarizeSnapshots(), p.disk.Generation
	return p.save(ctx)
}

func (p *pass) readStorage(ctx context.Context, key client.ObjectKey) error {
	var policies v1alpha1.GPUPolicyList
	if err := p.Client.List(ctx, &policies); err != nil {
		return fmt.Errorf("reading the policy: %w", err)
	}
	p.policy = policies.Settings().Disks
	if err := p.API.Get(ctx, key, p.disk); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("reading disk %s: %w", key.Name, err)
	}
	p.stored = *p.disk.Status.DeepCopy()
	claim := &corev1.PersistentVolumeClaim{}
	if err := p.API.Get(ctx, key, claim); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("reading claim %s: %w", key.Name, err)
	}
	if reservation.IsOfDisk(claim, key.Name) {
		p.claim = claim
	} else {
		p.foreignClaim = claim.Name != ""
	}
	return p.readSnapshots(ctx, key)
}

// readUse finds the reservations that have the disk, wait for it, or last had it.
func (p *pass) readUse(ctx context.Context, key client.ObjectKey) error {
	own := []client.ListOption{client.InNamespace(key.Namespace), client.MatchingFields{byDisk: key.Name}, client.UnsafeDisableDeepCopy}
	var pods corev1.PodList
	if err := p.Client.List(ctx, &pods, own...); err != nil {
		return fmt.Errorf("listing the boxes of disk %s: %w", key.Name, err)
	}
	var records v1alpha1.ReservationRecordList
	if err := p.Client.List(ctx, &records, own...); err != nil {
		return fmt.Errorf("listing the past reservations of disk %s: %w", key.Name, err)
	}
	slices.SortFunc(records.Items, func(a, b v1alpha1.ReservationRecord) int { return reservation.Compare(&a.Reservation, &b.Reservation) })
	for _, record := range records.Items {
		p.considerLastUse(record.Reservation)
	}
	var holding []types.UID
	for _, live := range reservation.Group(pods.Items) {
		switch {
		case holdsDisk(live.First()):
			p.holder, holding = live, append(holding, live.UID)
			p.considerLastUse(live.Reservation)
		case live.State == v1alpha1.Queued && (p.disk.Name == "" || live.Owner == p.disk.Spec.Owner):
			p.waiting = append(p.waiting, live)
		}
	}
	for _, record := range slices.Backward(records.Items) {
		r := record.Reservation
		hasLetGo := r.State.Final() && couldWrite(r) && !slices.Contains(holding, r.UID)
		if hasLetGo && (p.finished == nil || p.finished.StartedAt.Before(r.StartedAt)) {
			p.finished = &r
		}
	}
	return nil
}

func holdsDisk(pod *corev1.Pod) bool { return pod.Spec.NodeName != "" && !reservation.Stopped(pod) }

func couldWrite(r v1alpha1.Reservation) bool {
	return r.StartedAt != nil && r.Type != v1alpha1.ReaderType
}

func (p *pass) considerLastUse(r v1alpha1.Reservation) {
	if !couldWrite(r) {
		return
	}
	// A past reservation's times are whole seconds, and a live one's are not.
	if p.lastUse.StartedAt == nil || r.StartedAt.Unix() >= p.lastUse.StartedAt.Unix() {
		p.lastUse = r
	}
}

// noteUse begins this pass's status. The steps set the message and the warning afresh.
func (p *pass) noteUse() {
	status := &p.disk.Status
	status.Message, status.Warning, status.Holder = "", "", ""
	if p.holder != nil {
		status.Holder = p.holder.Name
	}
	ended := p.lastUse.EndedAt
	if ended != nil && (status.LastUsed == nil || status.LastUsed.Before(ended)) {
		status.LastUsed = ended
	}
}

// save stores the disk's state. The backups go first, so that whatever the
// status tells a user outlasts the Disk.
func (p *pass) save(ctx context.Context) error {
	if err := p.writeBackups(ctx); err != nil {
		return err
	}
	return p.writeStatus(ctx)
}

// writeStatus stores the status if it has changed. It fails if the Disk has changed since it was read.
func (p *pass) writeStatus(ctx context.Context) error {
	if equality.Semantic.DeepEqual(p.stored, p.disk.Status) {
		return nil
	}
	if err := p.Client.Status().Update(ctx, p.disk); err != nil {
		return fmt.Errorf("storing the status of disk %s: %w", p.disk.Name, err)
	}
	p.stored = *p.disk.Status.DeepCopy()
	return nil
}

// lookAgain asks for another pass within d.
func (p *pass) lookAgain(d time.Duration) {
	d = max(d, 100*time.Millisecond)
	if p.next == 0 || d < p.next {
		p.next = d
	}
}

// reached reports whether a time has come, and otherwise asks for a pass then.
func (p *pass) reached(t time.Time) bool {
	left := t.Sub(p.Clock.Now())
	if left > 0 {
		p.lookAgain(left)
	}
	return left <= 0
}

// keepLabels follows a change of owner, so that the new one's list has the disk.
func (p *pass) keepLabels(ctx context.Context) error {
	labels := reservation.UserLabels(p.disk.Spec.Owner, nil)
	if maps.Equal(labels, p.disk.Labels) {
		return nil
	}
	// The answer to an update has the stored status, not this pass's.
	changed := p.disk.DeepCopy()
	changed.Labels = labels
	if err := p.Client.Update(ctx, changed); err != nil {
		return fmt.Errorf("labelling disk %s: %w", p.disk.Name, err)
	}
	p.disk.ObjectMeta = changed.ObjectMeta
	return nil
}
