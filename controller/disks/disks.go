// Package disks keeps each Disk's claim and snapshots.
//
// The controller can be killed between any two writes. So each pass reads the
// disk, its claim and its snapshots past the cache, stores what it is about to
// do in the status before doing it, and gives snapshots names that make taking
// one safe to repeat.
package disks

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/reservation"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
	"github.com/kubectl-gpu/kubectl-gpu/controller/boxes"
)

// Controller reconciles one disk.
type Controller struct {
	Client client.Client
	API    client.Reader
	Clock  clock.PassiveClock
}

const byDisk = "disk"

// Setup registers the controller.
func (c *Controller) Setup(m ctrl.Manager) error {
	diskOf := func(object client.Object) []string {
		if id := object.GetLabels()[keys.DiskID]; id != "" {
			return []string{id}
		}
		return nil
	}
	toDisk := handler.EnqueueRequestsFromMapFunc(func(_ context.Context, object client.Object) (requests []reconcile.Request) {
		ids := diskOf(object)
		// A claim that is not ours matters too, if it has a disk's name.
		if _, isClaim := object.(*corev1.PersistentVolumeClaim); isClaim && strings.HasPrefix(object.GetName(), keys.PrivatePrefix) {
			ids = []string{object.GetName()}
		}
		for _, id := range ids {
			requests = append(requests, reconcile.Request{NamespacedName: types.NamespacedName{Namespace: object.GetNamespace(), Name: id}})
		}
		return requests
	})
	toAll := handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, _ client.Object) (requests []reconcile.Request) {
		var disks v1alpha1.DiskList
		_ = c.Client.List(ctx, &disks, client.UnsafeDisableDeepCopy) // A cache cannot fail.
		for i := range disks.Items {
			requests = append(requests, reconcile.Request{NamespacedName: client.ObjectKeyFromObject(&disks.Items[i])})
		}
		return requests
	})
	return errors.Join(
		m.GetFieldIndexer().IndexField(context.Background(), &corev1.Pod{}, byDisk, diskOf),
		m.GetFieldIndexer().IndexField(context.Background(), &v1alpha1.ReservationRecord{}, byDisk, diskOf),
		m.Add(manager.RunnableFunc(c.adoptArchives)),
		ctrl.NewControllerManagedBy(m).Named("disks").WithOptions(controller.Options{MaxConcurrentReconciles: boxes.Workers}).
			For(&v1alpha1.Disk{}).Watches(&corev1.Pod{}, toDisk).Watches(&corev1.PersistentVolumeClaim{}, toDisk).
			Watches(&v1alpha1.ReservationRecord{}, toDisk).Watches(&v1alpha1.GPUPolicy{}, toAll).Complete(c),
	)
}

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
	// present holds the reservations whose pod may still have it mounted.
	present []types.UID
	next    time.Duration
}

// Reconcile implements reconcile.Reconciler.
func (c *Controller) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	if enabled, err := boxes.Enabled(ctx, c.Client, request.Namespace); !enabled {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	p := &pass{Controller: c, disk: &v1alpha1.Disk{}}
	err := p.read(ctx, request.NamespacedName)
	switch {
	case err != nil:
	case p.disk.Name == "":
		err = p.createDisk(ctx, request.NamespacedName)
	default:
		err = p.run(ctx)
	}
	if apierrors.IsConflict(err) || apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
		return reconcile.Result{}, nil // Whoever changed it has caused another pass.
	}
	return reconcile.Result{RequeueAfter: p.next}, err
}

func (p *pass) read(ctx context.Context, key client.ObjectKey) error {
	var policies v1alpha1.GPUPolicyList
	var pods corev1.PodList
	var records v1alpha1.ReservationRecordList
	own := []client.ListOption{client.InNamespace(key.Namespace), client.MatchingFields{byDisk: key.Name}, client.UnsafeDisableDeepCopy}
	p.claim = &corev1.PersistentVolumeClaim{}
	if err := errors.Join(
		client.IgnoreNotFound(p.API.Get(ctx, key, p.disk)), client.IgnoreNotFound(p.API.Get(ctx, key, p.claim)), p.readSnapshots(ctx, key),
		p.Client.List(ctx, &policies), p.Client.List(ctx, &pods, own...), p.Client.List(ctx, &records, own...),
	); err != nil {
		return err
	}
	if !reservation.IsOfDisk(p.claim, key.Name) {
		p.foreignClaim, p.claim = p.claim.Name != "", nil
	}
	p.stored, p.policy = *p.disk.Status.DeepCopy(), policies.Settings().Disks
	used := func(r v1alpha1.Reservation) {
		if r.StartedAt != nil && r.Type != v1alpha1.ReaderType && (p.lastUse.StartedAt == nil || !r.StartedAt.Truncate(time.Second).Before(p.lastUse.StartedAt.Truncate(time.Second))) {
			p.lastUse = r
		}
	}
	slices.SortFunc(records.Items, func(a, b v1alpha1.ReservationRecord) int { return reservation.Compare(&a.Reservation, &b.Reservation) })
	for _, record := range records.Items {
		used(record.Reservation)
	}
	for _, live := range reservation.Group(pods.Items) {
		switch pod := live.First(); {
		case pod.Spec.NodeName != "" && !reservation.Stopped(pod):
			p.holder, p.present = live, append(p.present, live.UID)
			used(live.Reservation)
		case live.State == v1alpha1.Queued:
			p.waiting = append(p.waiting, live)
		}
	}
	for _, record := range slices.Backward(records.Items) {
		r := record.Reservation
		if r.State.Final() && r.StartedAt != nil && r.Type != v1alpha1.ReaderType && !slices.Contains(p.present, r.UID) && (p.finished == nil || p.finished.StartedAt.Before(r.StartedAt)) {
			p.finished = &r
		}
	}
	return nil
}

func (p *pass) run(ctx context.Context) error {
	status := &p.disk.Status
	if status.Message, status.Warning, status.Holder = "", "", ""; p.holder != nil {
		status.Holder = p.holder.Name
	}
	if ended := p.lastUse.EndedAt; ended != nil && (status.LastUsed == nil || status.LastUsed.Before(ended)) {
		status.LastUsed = ended
	}
	if purged, err := p.purgeIfDue(ctx); purged || err != nil {
		return err
	}
	if p.foreignClaim {
		status.Message, status.ObservedGeneration = reservation.ForeignClaim, p.disk.Generation
		return p.save(ctx)
	}
	for _, step := range []func(context.Context) error{
		p.keepLabels, p.readVolume, p.copySource, p.snapshotAfterUse, p.answerRequest, p.beginOwnOperation, p.continueOperation,
		p.ensureClaim, p.grow, p.releaseOldVolumes, p.prune,
	} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	status.Snapshots, status.ObservedGeneration = p.snapshots.summary(p.disk.Name), p.disk.Generation
	return p.save(ctx)
}

// save stores the status if it has changed.
func (p *pass) save(ctx context.Context) error {
	if equality.Semantic.DeepEqual(p.stored, p.disk.Status) {
		return nil
	}
	err := p.Client.Status().Update(ctx, p.disk)
	p.stored = *p.disk.Status.DeepCopy()
	return err
}

// lookAgain asks for another pass within d.
func (p *pass) lookAgain(d time.Duration) {
	if d = max(d, 100*time.Millisecond); p.next == 0 || d < p.next {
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
	status := p.disk.Status
	p.disk.Labels = labels
	err := p.Client.Update(ctx, p.disk)
	p.disk.Status = status
	return err
}

// identity goes on claims and snapshots, so that a Disk can be made again from them.
func (p *pass) identity(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Namespace: p.disk.Namespace, Name: name, Labels: map[string]string{keys.DiskID: p.disk.Name},
		Annotations: map[string]string{keys.Owner: p.disk.Spec.Owner, keys.Disk: p.disk.Spec.Name},
	}
}

// createDisk makes the Disk for data that has none, or for a first use.
func (p *pass) createDisk(ctx context.Context, key client.ObjectKey) error {
	disk := &v1alpha1.Disk{ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name}}
	var from map[string]string
	switch latest := p.snapshots.latest(); {
	case p.claim != nil && p.claim.DeletionTimestamp == nil:
		from = p.claim.Annotations
	case latest != nil:
		from = latest.Annotations
	case len(p.waiting) > 0:
		from = map[string]string{keys.Owner: p.waiting[0].Owner, keys.Disk: p.waiting[0].Disk}
	default:
		return nil
	}
	disk.Spec, disk.Labels = v1alpha1.DiskSpec{Name: from[keys.Disk], Owner: from[keys.Owner]}, reservation.UserLabels(from[keys.Owner], nil)
	return client.IgnoreAlreadyExists(p.Client.Create(ctx, disk))
}

// purgeIfDue destroys a disk that was deleted long enough ago. The Disk goes
// last, or it would be made again from what is left.
func (p *pass) purgeIfDue(ctx context.Context) (bool, error) {
	status := &p.disk.Status
	if !p.disk.Spec.Deleted {
		status.DeletedAt = nil
		return false, nil
	}
	if status.DeletedAt == nil {
		status.DeletedAt = new(metav1.NewTime(p.Clock.Now()))
	}
	if p.holder != nil || !p.reached(status.DeletedAt.Add(p.policy.KeepDeleted.D())) {
		return false, nil
	}
	if p.claim == nil && len(p.snapshots.items) == 0 && len(status.OldVolumes) == 0 {
		return true, client.IgnoreNotFound(p.Client.Delete(ctx, p.disk))
	}
	p.lookAgain(time.Second)
	err := errors.Join(p.dropOldVolumes(ctx), p.deleteSnapshots(ctx, p.snapshots.items), p.save(ctx))
	if p.claim != nil {
		err = errors.Join(err, client.IgnoreNotFound(p.Client.Delete(ctx, p.claim)))
	}
	return true, err
}
