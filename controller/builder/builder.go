// Package builder serves --dockerfile builds beside a BuildKit daemon. Users reach
// it by port-forward, so they never hold the daemon's socket or the registry's credential.
package builder

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/kubectl-gpu/kubectl-gpu/api/build"
	"github.com/kubectl-gpu/kubectl-gpu/api/clientset"
	"github.com/kubectl-gpu/kubectl-gpu/api/human"
	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/tree"
)

const (
	maxBuilds    = 4
	longestBuild = 2 * time.Hour
)

var (
	hashPattern = regexp.MustCompile(`^[0-9a-f]{64}$`)
	wordPattern = regexp.MustCompile(`^[a-z0-9]{1,64}$`)
)

// Builder is the handler.
type Builder struct {
	// Buildctl is BuildKit's client program.
	Buildctl string
	// Repository returns the policy's.
	Repository func(context.Context) (string, error)

	slots chan struct{}
}

// Handler returns the builder's routes.
func (b *Builder) Handler() http.Handler {
	b.slots = make(chan struct{}, maxBuilds)
	mux := http.NewServeMux()
	mux.HandleFunc("GET "+build.Path, b.serveLookUp)
	mux.HandleFunc("POST "+build.Path, b.serveBuild)
	return mux
}

func (b *Builder) repository(ctx context.Context) (repository name.Repository, insecure bool, err error) {
	text, err := b.Repository(ctx)
	if text == "" {
		return repository, false, cmp.Or(err, errors.New("an admin must name a registry in the GPUPolicy's images.repository"))
	}
	var options []name.Option
	if text, insecure = strings.CutPrefix(text, "http://"); insecure {
		options = append(options, name.Insecure)
	}
	repository, err = name.NewRepository(text, options...)
	return repository, insecure, err
}

// lookUp returns the image that was built from a hash, by digest, or "".
func (b *Builder) lookUp(ctx context.Context, hash string) (string, error) {
	repository, _, err := b.repository(ctx)
	if err != nil || !hashPattern.MatchString(hash) {
		return "", err
	}
	found, err := remote.Head(repository.Tag(hash), remote.WithContext(ctx), remote.WithAuthFromKeychain(authn.DefaultKeychain))
	if refusal := new(transport.Error); errors.As(err, &refusal) && refusal.StatusCode == http.StatusNotFound {
		return "", nil
	}
	if err != nil {
		return "", fmt.Errorf("asking the registry: %w", err)
	}
	return repository.Digest(found.Digest.String()).Name(), nil
}

func (b *Builder) serveLookUp(w http.ResponseWriter, r *http.Request) {
	switch image, err := b.lookUp(r.Context(), r.FormValue(build.HashParam)); {
	case err != nil:
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
	case image == "":
		http.NotFound(w, r)
	default:
		fmt.Fprint(w, image)
	}
}

func (b *Builder) serveBuild(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithTimeout(r.Context(), longestBuild)
	defer cancel()
	w.Header().Set("Trailer", build.ImageTrailer+", "+build.ErrorTrailer)
	// Tar's headers come on top of the files.
	image, err := b.build(ctx, r.URL.Query(), http.MaxBytesReader(w, r.Body, 2*build.MaxContext), flusher{w})
	if _, _ = (flusher{w}).Write(nil); err != nil {
		w.Header().Set(build.ErrorTrailer, human.Plain(err.Error()))
	}
	w.Header().Set(build.ImageTrailer, image)
}

type flusher struct{ http.ResponseWriter }

func (f flusher) Write(p []byte) (int, error) {
	n, err := f.ResponseWriter.Write(p)
	return n, cmp.Or(err, http.NewResponseController(f.ResponseWriter).Flush())
}

func (b *Builder) build(ctx context.Context, params url.Values, files io.Reader, log io.Writer) (string, error) {
	repository, insecure, err := b.repository(ctx)
	if err != nil {
		return "", err
	}
	source, cache := build.Context{Dockerfile: params.Get(build.DockerfileParam), Arch: params.Get(build.ArchParam)}, params.Get(build.CacheParam)
	if !filepath.IsLocal(source.Dockerfile) || !wordPattern.MatchString(source.Arch) || !wordPattern.MatchString(cache) {
		return "", errors.New("the request is not one of this plugin's")
	}
	dir, err := os.MkdirTemp("", "build")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(dir)
	source.Dir = filepath.Join(dir, "context")
	if err := tree.Unpack(files, tree.Target{Path: source.Dir}); err != nil {
		return "", fmt.Errorf("receiving the files: %w", err)
	}
	// As a link, it would make this container's own files the build's.
	if info, err := os.Lstat(source.Dir); err != nil || !info.IsDir() {
		return "", errors.New("the files are not a folder")
	}
	// Only once the body has ended is a client that goes away noticed.
	_, _ = io.Copy(io.Discard, files)
	hash, err := source.Hash(nil)
	if err != nil {
		return "", err
	}
	if len(b.slots) == maxBuilds {
		fmt.Fprintf(log, "Waiting for one of %d other builds to end.\n", maxBuilds)
	}
	select {
	case b.slots <- struct{}{}:
		defer func() { <-b.slots }()
	case <-ctx.Done():
		return "", ctx.Err()
	}
	cmd := exec.CommandContext(ctx, b.Buildctl, "build", "--progress=plain", "--frontend=dockerfile.v0",
		"--local=context="+source.Dir, "--local=dockerfile="+source.Dir, "--opt=filename="+source.Dockerfile, "--opt=platform=linux/"+source.Arch,
		"--opt=build-arg:BUILDKIT_CACHE_MOUNT_NS="+cache, fmt.Sprintf("--output=type=image,name=%s,push=true,registry.insecure=%t", repository.Tag(hash).Name(), insecure))
	cmd.Stdout, cmd.Stderr = log, log
	if err := cmd.Run(); err != nil {
		return "", fmt.Errorf("the build failed (%w)", cmp.Or(ctx.Err(), err))
	}
	image, err := b.lookUp(ctx, hash)
	if err == nil && image == "" {
		err = errors.New("the registry does not have the image that was pushed to it")
	}
	return image, err
}

// Main serves builds on the pod's loopback until the process is ended.
func Main(buildctl string) error {
	config, err := rest.InClusterConfig()
	if err != nil {
		return err
	}
	custom, err := clientset.NewForConfig(config)
	if err != nil {
		return err
	}
	// Files must arrive with the modes that they were hashed with.
	syscall.Umask(0)
	b := &Builder{Buildctl: buildctl, Repository: func(ctx context.Context) (string, error) {
		policies, err := custom.Policies.List(ctx, metav1.ListOptions{})
		if err != nil {
			return "", err
		}
		return policies.Settings().Images.Repository, nil
	}}
	return (&http.Server{Addr: fmt.Sprint("127.0.0.1:", keys.BuilderPort), Handler: b.Handler(), ReadHeaderTimeout: time.Minute}).ListenAndServe()
}
