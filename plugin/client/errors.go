package client

import (
	"errors"
	"fmt"
	"net"
	"net/url"
	"regexp"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
)

// ErrNotInstalled is returned for a cluster without kubectl gpu.
var ErrNotInstalled = errors.New("kubectl gpu is not installed in this cluster; check `kubectl config current-context`, or ask an admin to install it")

// errShutOut is for someone who cannot read what every user can.
var errShutOut = errors.New("kubectl gpu is not installed in this cluster, or you are not one of its users")

// The API server reports our own refusals and outages only as text.
var (
	refusal     = regexp.MustCompile(`(?s)(?:admission webhook "[^"]*` + keys.Group + `" denied the request|ValidatingAdmissionPolicy 'kubectl-gpu[^ ]*' with binding '[^ ]*' denied request): (.*)`)
	webhookDown = regexp.MustCompile(`failed calling webhook "[^"]*` + keys.Group)
)

// IsWebhookDown reports whether a request failed because the webhook did not answer.
func IsWebhookDown(err error) bool { return err != nil && webhookDown.MatchString(err.Error()) }

// Explain turns an error from the cluster into one that a person can act on. A
// refusal by the webhook is passed on in its own words.
func Explain(err error) error {
	const loginAgain = "log in again, and check with `kubectl auth whoami`"
	var status *apierrors.StatusError
	var request *url.Error
	var network *net.OpError
	switch {
	case clientcmd.IsEmptyConfig(err):
		return errors.New("no cluster is configured; set KUBECONFIG, or ask an admin for a kubeconfig")
	case apierrors.IsUnauthorized(err):
		return errors.New("your cluster login has expired or was refused; " + loginAgain)
	case errors.As(err, &request) && strings.Contains(request.Err.Error(), "getting credentials"):
		return fmt.Errorf("your cluster login has expired or its helper failed (%w); %s", request.Err, loginAgain)
	case errors.As(err, &network) && network.Op == "dial" && errors.As(err, &request):
		return fmt.Errorf("cannot reach the cluster: %w", network)
	case !errors.As(err, &status):
		return err
	}
	message, details := status.ErrStatus.Message, status.ErrStatus.Details
	switch {
	case refusal.MatchString(message):
		return errors.New(refusal.FindStringSubmatch(message)[1])
	case IsWebhookDown(err):
		return errors.New("new reservations cannot be made, because the kubectl gpu webhook is not answering; live boxes are not affected. Try again, or tell an admin")
	case apierrors.IsNotFound(err) && details != nil && details.Group == keys.Group && details.Name == "":
		return ErrNotInstalled
	// Where it is installed, every user can read these.
	case apierrors.IsForbidden(err) && details != nil && details.Group == keys.Group && strings.HasPrefix(details.Kind, "gpu") && strings.Contains(message, " cannot list "):
		return errShutOut
	case apierrors.IsForbidden(err) && strings.Contains(message, " cannot "):
		return fmt.Errorf("%w; ask an admin to add you to the kubectl gpu users", err)
	}
	return err
}
