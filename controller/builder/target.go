package builder

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"github.com/kubectl-gpu/kubectl-gpu/api/build"
	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
)

// target is where one user's images go.
type target struct {
	// base is the policy's repository, and repository the user's below it.
	base       string
	repository name.Repository
	insecure   bool
	// cache is the user's secret.
	cache string
}

// tag names a build by its files and its user's secret, so that nobody else can put an image there.
func (t target) tag(hash string) name.Tag { return t.repository.Tag(keys.Hash(hash, t.cache)) }

var errNotOurs = errors.New("the request is not one of this plugin's; install the cluster's release of it")

func (b *Builder) targetOf(ctx context.Context, params url.Values) (target, error) {
	base, err := b.Repository(ctx)
	if base == "" {
		return target{}, cmp.Or(err, errors.New("an admin must name a registry in the GPUPolicy's images.repository"))
	}
	t, owner := target{base: base, cache: params.Get(build.CacheParam)}, params.Get(build.OwnerParam)
	if !wordPattern.MatchString(t.cache) || !wordPattern.MatchString(owner) || build.OwnerOf(build.Repository("", owner)) != owner {
		return target{}, errNotOurs
	}
	var options []name.Option
	if base, t.insecure = strings.CutPrefix(base, "http://"); t.insecure {
		options = append(options, name.Insecure)
	}
	t.repository, err = name.NewRepository(build.Repository(base, owner), options...)
	return t, err
}

// writeSourcePolicy has BuildKit refuse every image that was built here as a build's
// input. The builder's credential can pull them all, and it cannot tell who is asking.
func (t target) writeSourcePolicy(path string) error {
	type selector struct {
		Identifier string `json:"identifier"`
		MatchType  string `json:"match_type"`
	}
	type rule struct {
		Action   string   `json:"action"`
		Selector selector `json:"selector"`
	}
	policy, err := json.Marshal(map[string][]rule{"rules": {
		{"DENY", selector{build.OwnedPattern, "REGEX"}},
		{"DENY", selector{build.UnownedPattern(t.base), "REGEX"}},
	}})
	if err != nil {
		return fmt.Errorf("encoding the source policy: %w", err)
	}
	return os.WriteFile(path, policy, 0o600)
}

// lookUp returns the image that was built from a hash, by digest, or "".
func (t target) lookUp(ctx context.Context, hash string) (string, error) {
	found, err := remote.Head(t.tag(hash), remote.WithContext(ctx), remote.WithAuthFromKeychain(authn.DefaultKeychain))
	if refusal := new(transport.Error); errors.As(err, &refusal) && refusal.StatusCode == http.StatusNotFound {
		return "", nil
	}
	if err != nil {
		return "", fmt.Errorf("asking the registry: %w", err)
	}
	return t.repository.Digest(found.Digest.String()).Name(), nil
}
