package remote

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubectl-gpu/kubectl-gpu/api/build"
	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/tree"
	"github.com/kubectl-gpu/kubectl-gpu/plugin/client"
)

// Build returns the image of a Dockerfile, by digest. The cluster's builder makes
// it, unless it has made one from the same files.
func Build(ctx context.Context, c *client.Client, source build.Context, log io.Writer) (image string, reused bool, err error) {
	keep, err := source.Filter()
	if err != nil {
		return "", false, err
	}
	hash, err := source.Hash(keep)
	key, keyErr := c.Home.Key()
	if err := cmp.Or(err, keyErr); err != nil {
		return "", false, err
	}
	// An Ed25519 signature is the same each time, and nobody else can make it.
	secret, err := key.Sign(nil, []byte(keys.Group+" build cache"))
	if err != nil {
		return "", false, err
	}
	params := url.Values{
		build.HashParam: {hash}, build.DockerfileParam: {source.Dockerfile}, build.ArchParam: {source.Arch},
		build.CacheParam: {keys.Hash(string(secret.Blob))}, build.OwnerParam: {keys.Hash(c.User)},
	}
	var answer strings.Builder
	switch status, _, err := callBuilder(ctx, c, http.MethodGet, params, nil, &answer); {
	case err != nil:
		return "", false, err
	case status == http.StatusOK:
		return answer.String(), true, nil
	case status != http.StatusNotFound:
		return "", false, fmt.Errorf("the builder cannot be used: %s", answer.String())
	}
	files, writer := io.Pipe()
	go func() { writer.CloseWithError(tree.Pack(writer, source.Dir, keep)) }()
	_, trailer, err := callBuilder(ctx, c, http.MethodPost, params, files, log)
	if image = trailer.Get(build.ImageTrailer); err == nil && image == "" {
		err = fmt.Errorf("%s, so nothing was reserved", cmp.Or(trailer.Get(build.ErrorTrailer), "the builder gave no image"))
	}
	return image, false, err
}

func callBuilder(ctx context.Context, c *client.Client, method string, params url.Values, body io.Reader, answer io.Writer) (status int, trailer http.Header, err error) {
	f, err := openForward(c, keys.BuildNamespace, keys.BuilderPod, keys.BuilderPort)
	switch {
	case apierrors.IsUnauthorized(err):
		return 0, nil, err
	case err != nil:
		return 0, nil, fmt.Errorf("this cluster has no builder that you can use; an admin must install it, and let you in (%s)", err.Error())
	}
	defer f.Close()
	defer context.AfterFunc(ctx, func() { f.Close() })()
	request, err := http.NewRequestWithContext(ctx, method, "http://builder"+build.Path+"?"+params.Encode(), body)
	if err != nil {
		return 0, nil, err
	}
	response, err := (&http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) { return netConn{f}, nil }}).RoundTrip(request)
	if err == nil {
		defer response.Body.Close()
		_, err = io.Copy(answer, response.Body)
	}
	if err != nil {
		return 0, nil, cmp.Or(ctx.Err(), fmt.Errorf("the connection to the builder was lost: %w", err))
	}
	return response.StatusCode, response.Trailer, nil
}
