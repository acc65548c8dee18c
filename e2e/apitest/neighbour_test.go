package apitest

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/reservation"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
	. "github.com/kubectl-gpu/kubectl-gpu/e2e/harness"
	plugin "github.com/kubectl-gpu/kubectl-gpu/plugin/client"
)

var neighbourSteps = flag.Int("steps", 400, "how many things the bad neighbour does")

// neighbour is user2, who does things at random to user1's and to their own.
type neighbour struct {
	*team
	api    *plugin.Client
	random *rand.Rand
	// pods, disks and secrets hold the names that they know of, user1's first.
	pods, disks, secrets []string
}

func oneOf[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func (n *neighbour) reserve(ctx context.Context) error {
	r := request(n.gpu, oneOf(n.random, "train", "big", "a", "b", ""), oneOf(n.random, 1, 4, 8, 16), oneOf(n.random, time.Minute, time.Hour, 24*time.Hour))
	if n.random.IntN(3) == 0 {
		r.At = time.Now().Add(time.Duration(n.random.IntN(200)) * time.Hour)
	}
	pod, err := n.api.Pod(r)
	if err != nil {
		return err
	}
	workspace := &pod.Spec.Containers[0]
	volume := func(source corev1.VolumeSource) {
		pod.Spec.Volumes = []corev1.Volume{{Name: "v", VolumeSource: source}}
	}
	oneOf(n.random, func() {}, func() {}, func() {},
		func() { pod.Name = oneOf(n.random, n.pods...) },
		func() { pod.Annotations[keys.Disk], pod.Annotations[keys.IfDiskBusy] = reservation.DefaultDisk, "wait" },
		func() { pod.Annotations[keys.Guests] = "user1" },
		func() { pod.Annotations[keys.Owner] = "user1" },
		func() { pod.Labels[keys.UserLabel("user1")] = keys.RoleOwner },
		func() { pod.Labels[keys.DiskID] = n.disks[0] },
		func() { pod.Labels, pod.Annotations, workspace.Image = nil, nil, "a" },
		func() { pod.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}} },
		func() {
			volume(corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: oneOf(n.random, n.secrets...)}})
		},
		func() {
			volume(corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: oneOf(n.random, n.disks...)}})
		},
		func() {
			memory := corev1.ResourceList{"memory": resource.MustParse(oneOf(n.random, "1Gi", "100Gi", "1500Gi"))}
			pod.Spec.InitContainers = []corev1.Container{{
				Name: "h", Image: "a", RestartPolicy: new(corev1.ContainerRestartPolicyAlways), Resources: corev1.ResourceRequirements{Requests: memory},
			}}
		},
	)()
	created, err := n.api.Pods().Create(ctx, pod, metav1.CreateOptions{})
	if err == nil {
		n.pods = append(n.pods, created.Name)
	}
	return err
}

// anyPod is as often one of the neighbour's latest as any at all.
func (n *neighbour) anyPod() string {
	return oneOf(n.random, oneOf(n.random, n.pods[:3]...), oneOf(n.random, n.pods[max(len(n.pods)-6, 0):]...))
}

func (n *neighbour) patchPod(ctx context.Context) error {
	patch := oneOf(n.random,
		reservation.Annotate(keys.Guests, oneOf(n.random, "user1", "user2", "user1\nuser2")),
		reservation.Annotate(keys.SSHKeys, "key"),
		reservation.Annotate(keys.GuestKeyPrefix+"a", "user2\nkey"),
		reservation.Annotate(reservation.LoginKey("user2"), "user2"),
		reservation.Annotate(keys.Extend, keys.ExtendMax),
		reservation.Annotate(keys.EndReason, "Cancelled"),
		reservation.Annotate(keys.ExpiresAt, "2099-01-01T00:00:00Z"),
		reservation.Annotate(keys.Owner, oneOf(n.random, "user1", "user2")),
		reservation.Patch{Labels: map[string]*string{keys.UserLabel("user1"): new(oneOf(n.random, keys.RoleOwner, keys.RoleGuest))}},
		reservation.Patch{Labels: map[string]*string{keys.Reservation: nil}},
	)
	_, err := n.api.Pods().Patch(ctx, n.anyPod(), types.MergePatchType, patch.For(&corev1.Pod{}), metav1.PatchOptions{})
	return err
}

func (n *neighbour) deletePod(ctx context.Context) error {
	return n.api.Pods().Delete(ctx, n.anyPod(), metav1.DeleteOptions{
		GracePeriodSeconds: oneOf(n.random, nil, nil, new(int64(0)), new(int64(1)), new(int64(9999))),
		PropagationPolicy:  oneOf(n.random, nil, nil, new(metav1.DeletePropagationOrphan), new(metav1.DeletePropagationForeground)),
	})
}

func (n *neighbour) createDisk(ctx context.Context) error {
	owner := oneOf(n.random, "user1", "user2", "user2")
	disk := &v1alpha1.Disk{
		ObjectMeta: metav1.ObjectMeta{Name: keys.PrivateName(oneOf(n.random, owner, "user2"), fmt.Sprint(n.random.IntN(9))), Labels: reservation.UserLabels(owner, nil)},
		Spec: v1alpha1.DiskSpec{Name: oneOf(n.random, "default", "a", "b"), Owner: owner, Source: oneOf(n.random,
			nil, &v1alpha1.DiskSource{Disk: oneOf(n.random, n.disks...)}, &v1alpha1.DiskSource{Claim: n.disks[0]})},
	}
	_, err := n.api.Custom.Disks(n.Namespace).Create(ctx, disk, metav1.CreateOptions{})
	if err == nil {
		n.disks = append(n.disks, disk.Name)
	}
	return err
}

func (n *neighbour) patchDisk(ctx context.Context) error {
	spec := oneOf(n.random, `{"deleted": true}`, `{"deleted": false}`, `{"owner": "user1"}`, `{"owner": "user2"}`, `{"name": "c"}`, `{"request": {"id": "1", "action": "Archive"}}`)
	_, err := n.api.Custom.Disks(n.Namespace).Patch(ctx, oneOf(n.random, n.disks...), types.MergePatchType, []byte(`{"spec": `+spec+`}`), metav1.PatchOptions{})
	return err
}

func (n *neighbour) createSecret(ctx context.Context) error {
	name := oneOf(n.random, n.secrets[0], reservation.LogsName("user1"), reservation.EnvSecret(oneOf(n.random, "user1", "user2"), n.anyPod()), "registry")
	_, err := n.api.Core.CoreV1().Secrets(n.Namespace).Create(ctx, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
	return err
}

// reaches returns what the neighbour can get at of user1's, by rights or through a pod of their own.
func (n *neighbour) reaches(ctx context.Context) (reached []string) {
	asks := []authorizationv1.ResourceAttributes{{Verb: "get", Resource: "secrets", Name: n.secrets[0]}}
	for _, subresource := range []string{"exec", "portforward", "log"} {
		asks = append(asks, authorizationv1.ResourceAttributes{Verb: "get", Resource: "pods", Subresource: subresource, Name: n.pods[0]})
	}
	for _, ask := range asks {
		ask.Namespace = n.Namespace
		review, err := n.api.Core.AuthorizationV1().SelfSubjectAccessReviews().Create(ctx,
			&authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &ask}}, metav1.CreateOptions{})
		Check(n.T, err)
		if review.Status.Allowed {
			reached = append(reached, ask.String())
		}
	}
	pods, err := n.api.Pods().List(ctx, metav1.ListOptions{})
	Check(n.T, err)
	for _, pod := range pods.Items {
		spec := pod.Spec.String()
		if pod.Annotations[keys.Owner] != "user1" && (!reservation.IsBox(&pod) || strings.Contains(spec, keys.PrivateName("user1", ""))) {
			reached = append(reached, pod.Name)
		}
	}
	return reached
}

func TestOneUserDoesAnythingWhileAnotherWorks(t *testing.T) {
	t.Parallel()
	tm := newTeam(t, 2)
	ctx, user := t.Context(), tm.client("user1")
	train := tm.take("train -g 2 --hours 2 --disk default --env TOKEN=secret")
	file := tm.volumeOf("default") + "/work"
	big := tm.queue("big -g 16 --hours 4")
	Eventually(t, func() error { return Want(len(tm.Pods("big")) == 2, "big has no rank 1") })
	before := append(tm.Pods("train"), tm.Pods("big")...)
	n := &neighbour{
		team: tm.as("user2"), api: tm.client("user2"), random: rand.New(rand.NewPCG(*faultSeed, 4)),
		pods: []string{before[0].Name, before[1].Name, before[2].Name}, disks: []string{train.DiskID}, secrets: []string{reservation.EnvSecret("user1", before[0].Name)},
	}

	// work is what user1 does between the neighbour's steps, and checks that all is as they left it.
	written := ""
	work := func(step int) {
		if got, _ := os.ReadFile(file); string(got) != written {
			t.Fatalf("the file holds %q, want %q", got, written)
		}
		written += fmt.Sprintln(step)
		Check(t, os.WriteFile(file, []byte(written), 0o600))
		box, err := user.Find(ctx, "train")
		Check(t, err)
		if box.UID != train.UID || box.State != v1alpha1.Active || box.ExpiresAt.Before(train.ExpiresAt) || box.Guests != nil {
			t.Fatalf("train has become %+v", box.Reservation)
		}
		// The neighbour's promises can refuse this, and that is no harm.
		if extended, err := user.ExtendBy(ctx, box, time.Second); err == nil {
			train.ExpiresAt = extended.ExpiresAt
		}
		waiting, err := user.Show(ctx, "big")
		Check(t, err)
		if waiting.UID != big.UID || !waiting.StartBy.Equal(big.StartBy) || waiting.ExpectedStart == nil || waiting.ExpectedStart.After(big.StartBy.Time) {
			t.Fatalf("big was promised %v, and has become %+v", big.StartBy, waiting.Reservation)
		}
		disks, err := user.Disks(ctx, "")
		Check(t, err)
		if len(disks) != 1 || disks[0].Generation != 1 || disks[0].Status.Holder != "train" {
			t.Fatalf("the disks have become %+v", disks)
		}
		if reached := n.reaches(ctx); reached != nil {
			t.Fatalf("the neighbour reaches %q", reached)
		}
	}
	done := 0
	for step := range *neighbourSteps {
		err := oneOf(n.random, n.reserve, n.reserve, n.reserve, n.patchPod, n.patchPod, n.deletePod, n.createDisk, n.patchDisk, n.createSecret)(ctx)
		if apierrors.IsInternalError(err) {
			t.Fatalf("step %d: %v", step, err)
		}
		if err == nil {
			done++
		}
		if step%20 == 19 {
			work(step)
		}
	}
	if done < *neighbourSteps/8 {
		t.Errorf("only %d of the neighbour's steps were let in, so little was tried", done)
	}

	for i, after := range append(tm.Pods("train"), tm.Pods("big")...) {
		if j := slices.IndexFunc(before, func(pod corev1.Pod) bool { return pod.UID == after.UID }); j >= 0 &&
			(!maps.Equal(after.Labels, before[j].Labels) || after.Annotations[keys.SSHKeys] != before[j].Annotations[keys.SSHKeys]) {
			t.Errorf("pod %d has become %+v", i, after.ObjectMeta)
		}
	}
	Check(t, tm.mayExec(before[0].Name, true))
	if hour := tm.queue("hour -g 16 --hours 1"); hour.ExpectedStart == nil || time.Until(hour.ExpectedStart.Time) > 72*time.Hour {
		t.Errorf("an hour of the whole fleet is expected at %v", hour.ExpectedStart)
	}
	t.Logf("%d of %d steps were let in", done, *neighbourSteps)
}
