package admit

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/reservation"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
)

// loginKey is the entry, in a user name's ConfigMap, that holds the login which has it.
const loginKey = "login"

// claimName gives a user name to the first login that uses it, and refuses any other.
// Nothing in two logins says whether they are one person's, so only an admin can.
// Names are claimed with no rule too, since a later rule could shorten a login to one.
func (h *Handler) claimName(ctx context.Context, request admission.Request, names v1alpha1.UserNames) error {
	login := request.UserInfo.Username
	if err := names.CheckKeepsPerson(login); err != nil {
		return refusal{err, reservation.LoginsMerged}
	}
	isSamePerson := func(first string) bool { return first == login || names.MayChange(first) && names.MayChange(login) }
	short := names.Short(login)
	key := client.ObjectKey{Namespace: keys.SystemNamespace, Name: "login-" + keys.Hash(short)}
	var stored corev1.ConfigMap
	if h.Cache.Get(ctx, key, &stored) == nil && isSamePerson(stored.Data[loginKey]) {
		return nil
	}
	var options []client.CreateOption
	if isDryRun(request) {
		options = append(options, client.DryRunAll)
	}
	err := h.Writer.Create(ctx, &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name},
		Data:       map[string]string{"name": short, loginKey: login},
	}, options...)
	if !apierrors.IsAlreadyExists(err) {
		return failed("storing your user name", err)
	}
	if err := h.API.Get(ctx, key, &stored); err != nil {
		return failed("reading who has your user name", err)
	}
	if isSamePerson(stored.Data[loginKey]) {
		return nil
	}
	return refusal{fmt.Errorf("you would own things as %s, and another login has that name. An admin must change the policy's userNames "+
		"to give you another or, if that name's disks are yours, delete the ConfigMap %s or add the name to userNames.personal", short, key), reservation.LoginsMerged}
}

// admitLogin is called when someone adds their login to a live box, which is what
// lets the guards and the box's Role know them.
func (h *Handler) admitLogin(ctx context.Context, request admission.Request) (changes, error) {
	_, pod, err := decode[corev1.Pod](request)
	if err != nil {
		return changes{}, err
	}
	settings, err := h.policy(ctx)
	if err != nil {
		return changes{}, err
	}
	names := reservation.NamesOf(pod)
	names.Personal = settings.UserNames.Personal
	return changes{}, h.claimName(ctx, request, names)
}
