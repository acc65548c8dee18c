package doctor

import (
	"context"
	"os/exec"
	"slices"
	"strings"
	"sync"

	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/reservation"
	"github.com/kubectl-gpu/kubectl-gpu/plugin/client"
	"github.com/kubectl-gpu/kubectl-gpu/plugin/sshconfig"
)

func (e *exam) identity(ctx context.Context) (string, error) {
	if _, refusal := e.try(ctx, client.Request{}); apierrors.ReasonForError(refusal) == reservation.LoginsMerged {
		e.find(Fault, client.Explain(refusal).Error(), "Pass that on to an admin.")
	}
	if e.User != e.Login {
		return "the cluster takes you for " + e.Login + ", which policy shortens to " + e.User, nil
	}
	if strings.Contains(e.User, ":assumed-role/") && !strings.Contains(e.User, "/AWSReservedSSO_") {
		e.find(Warning, "the cluster takes you for "+e.User+", which may change at your next login and leave you without your disks", "An admin should set userNames in the GPUPolicy.")
	}
	return "the cluster takes you for " + e.User, nil
}

func (e *exam) namespace(ctx context.Context) (string, error) {
	const security = "pod-security.kubernetes.io/enforce"
	ns, err := e.Core.CoreV1().Namespaces().Get(ctx, e.Namespace, metav1.GetOptions{})
	label := "kubectl label namespace " + e.Namespace + " --overwrite "
	switch {
	case apierrors.IsNotFound(err):
		e.find(Fault, "there is no namespace "+e.Namespace, "Name another with -n. An admin makes the usual one by applying boxes.yaml.")
	case err != nil:
		return "", err
	case ns.Labels[keys.Enabled] != "true":
		e.find(Fault, e.Namespace+" does not take reservations", "Name another with -n, or have an admin run: "+label+keys.Enabled+"=true")
	case ns.Labels[security] == "restricted":
		e.find(Fault, e.Namespace+" refuses boxes, whose first process is root", label+security+"=baseline")
	}
	return e.Namespace + " takes reservations", nil
}

// A right is "VERB RESOURCE[.GROUP][/SUBRESOURCE]".
var (
	needed = []string{
		"create pods", "list pods", "watch pods", "patch pods", "create secrets", "list events",
		"list reservationrecords." + keys.Group, "list disks." + keys.Group, "create disks." + keys.Group, "update disks." + keys.Group,
	}
	// Each of these goes round a guard.
	tooWide = []string{
		"create pods/eviction", "create pods/binding", "create bindings", "patch pods/status", "create pods/exec", "create pods/attach", "create pods/portforward",
		"get pods/log", "patch pods/ephemeralcontainers", "get secrets", "list secrets", "delete secrets", "patch pods/resize", "create persistentvolumeclaims", "create deployments.apps", "create jobs.batch",
		"create rolebindings.rbac.authorization.k8s.io", "delete disks." + keys.Group,
	}
)

func (e *exam) rights(ctx context.Context) (string, error) {
	var mu sync.Mutex // guards has
	has := map[string]bool{}
	var calls []func() error
	for _, right := range slices.Concat(needed, tooWide) {
		calls = append(calls, func() error {
			asked := &authorizationv1.ResourceAttributes{Namespace: e.Namespace}
			asked.Verb, asked.Resource, _ = strings.Cut(right, " ")
			asked.Resource, asked.Subresource, _ = strings.Cut(asked.Resource, "/")
			asked.Resource, asked.Group, _ = strings.Cut(asked.Resource, ".")
			review, err := e.Core.AuthorizationV1().SelfSubjectAccessReviews().Create(ctx,
				&authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: asked}}, metav1.CreateOptions{})
			mu.Lock()
			defer mu.Unlock()
			has[right] = err == nil && review.Status.Allowed
			return err
		})
	}
	if err := client.Parallel(calls...); err != nil {
		return "", err
	}
	if has["create pods/eviction"] && has["delete disks."+keys.Group] {
		return "you are an admin here; check a user's rights with --as USER --as-group GROUP", nil
	}
	if lacks := slices.DeleteFunc(slices.Clone(needed), func(right string) bool { return has[right] }); len(lacks) > 0 {
		e.find(Fault, "you cannot "+strings.Join(lacks, ", "), "An admin can run: "+e.LetIn())
	}
	if extra := slices.DeleteFunc(slices.Clone(tooWide), func(right string) bool { return !has[right] }); len(extra) > 0 {
		e.find(Warning, "you can "+strings.Join(extra, ", ")+", which reaches other people's boxes or disks", "Users should have only the role kubectl-gpu-user in "+e.Namespace+".")
	}
	return "you have a user's rights, and no more", nil
}

func (e *exam) ssh(context.Context) (string, error) {
	if _, missing := exec.LookPath("ssh"); missing != nil {
		e.find(Warning, "there is no ssh on your PATH; connect and cp work without it, and editors do not", "Install OpenSSH's client.")
	} else if !sshconfig.IsInstalled(e.Home) {
		e.find(Warning, "ssh and editors cannot reach your boxes yet", "kubectl gpu ssh-config --install")
	}
	return "ssh NAME.gpu is set up", nil
}
