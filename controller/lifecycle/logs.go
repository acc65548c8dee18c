package lifecycle

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kubectl-gpu/kubectl-gpu/api/reservation"
)

// A user's tails share one Secret, which holds 1 MiB.
const (
	tailLines = 50
	tailBytes = 4 << 10
	maxTails  = 200
	// logTimeout keeps a node that does not answer from holding up the clean-up.
	logTimeout = 3 * time.Second
)

// saveLog keeps the end of a pod's log for its owner. It is not in the record,
// which everyone in the namespace can read, and guests' access ends with the box.
func (c *Controller) saveLog(ctx context.Context, live *reservation.Live, pod *corev1.Pod) {
	if !reservation.HasRun(pod) || pod.Status.HostIP == "" || reservation.Rank(pod) > 0 && live.Options().Job {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, logTimeout)
	defer cancel()
	tail, err := c.Core.CoreV1().Pods(pod.Namespace).GetLogs(pod.Name, &corev1.PodLogOptions{Container: pod.Spec.Containers[0].Name, TailLines: new(int64(tailLines))}).DoRaw(ctx)
	if err != nil || len(tail) == 0 || bytes.HasPrefix(tail, []byte(reservation.LogGone)) {
		return
	}
	// The key sorts by age.
	key := fmt.Sprintf("%d_%s_%d", live.CreatedAt.Unix(), live.UID, reservation.Rank(pod))
	if err := c.storeTail(ctx, live, key, tail[max(len(tail)-tailBytes, 0):]); err != nil {
		klog.ErrorS(err, "Cannot save a log", "pod", klog.KObj(pod))
	}
}

// storeTail works by patches, so that the controller needs no right to read Secrets.
// The webhook lets nobody else create one with this name.
func (c *Controller) storeTail(ctx context.Context, live *reservation.Live, key string, tail []byte) error {
	name := metav1.ObjectMeta{Namespace: live.First().Namespace, Name: reservation.LogsName(live.Owner)}
	if err := c.openLogs(ctx, name, live.Subjects(live.Owner)); err != nil {
		return err
	}
	secret := &corev1.Secret{ObjectMeta: name}
	patch := func(data map[string][]byte) error {
		body, _ := json.Marshal(map[string]map[string][]byte{"data": data}) // Bytes always encode.
		return c.Client.Patch(ctx, secret, client.RawPatch(types.MergePatchType, body))
	}
	err := patch(map[string][]byte{key: tail})
	if apierrors.IsNotFound(err) {
		if err := client.IgnoreAlreadyExists(c.Client.Create(ctx, secret)); err != nil {
			return fmt.Errorf("creating Secret %s: %w", name.Name, err)
		}
		err = patch(map[string][]byte{key: tail})
	}
	if err != nil || len(secret.Data) <= maxTails {
		return err
	}
	oldest := map[string][]byte{}
	for _, key := range slices.Sorted(maps.Keys(secret.Data))[:len(secret.Data)-maxTails] {
		oldest[key] = nil
	}
	return patch(oldest)
}

// openLogs lets a user's logins read their Secret, and nobody else. Logins change,
// so the latest reservation's are the ones let in. A Role or RoleBinding that has
// the name already is replaced, and not added to.
func (c *Controller) openLogs(ctx context.Context, name metav1.ObjectMeta, subjects []rbacv1.Subject) error {
	role := &rbacv1.Role{ObjectMeta: name, Rules: []rbacv1.PolicyRule{
		{APIGroups: []string{""}, Resources: []string{"secrets"}, Verbs: []string{"get"}, ResourceNames: []string{name.Name}},
	}}
	binding := &rbacv1.RoleBinding{ObjectMeta: name, RoleRef: rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "Role", Name: name.Name}, Subjects: subjects}
	var stored rbacv1.RoleBinding
	if c.Client.Get(ctx, client.ObjectKeyFromObject(binding), &stored) == nil && stored.RoleRef == binding.RoleRef && slices.Equal(stored.Subjects, subjects) {
		return nil
	}
	for _, object := range []client.Object{role, binding} {
		err := c.Client.Create(ctx, object)
		if apierrors.IsAlreadyExists(err) {
			err = c.Client.Update(ctx, object)
		}
		if err != nil {
			return fmt.Errorf("storing %T %s: %w", object, name.Name, err)
		}
	}
	return nil
}
