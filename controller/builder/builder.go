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
	"syscall"
	"time"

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

var wordPattern = regexp.MustCompile(`^[a-z0-9]{1,64}$`)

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

func (b *Builder) serveLookUp(w http.ResponseWriter, r *http.Request) {
	var image string
	to, err := b.targetOf(r.Context(), r.URL.Query())
	if err == nil {
		image, err = to.lookUp(r.Context(), r.FormValue(build.HashParam))
	}
	switch {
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
	to, err := b.targetOf(ctx, params)
	if err != nil {
		return "", err
	}
	source := build.Context{Dockerfile: params.Get(build.DockerfileParam), Arch: params.Get(build.ArchParam)}
	if !filepath.IsLocal(source.Dockerfile) || !wordPattern.MatchString(source.Arch) {
		return "", errNotOurs
	}
	dir, err := os.MkdirTemp("", "build")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(dir)
	sourcePolicy := filepath.Join(dir, "policy.json")
	if err := to.writeSourcePolicy(sourcePolicy); err != nil {
		return "", err
	}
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
	cmd := exec.CommandContext(ctx, b.Buildctl, "build", "--progress=plain", "--frontend=dockerfile.v0", "--source-policy-file="+sourcePolicy,
		"--local=context="+source.Dir, "--local=dockerfile="+source.Dir, "--opt=filename="+source.Dockerfile, "--opt=platform=linux/"+source.Arch,
		"--opt=build-arg:BUILDKIT_CACHE_MOUNT_NS="+to.cache, fmt.Sprintf("--output=type=image,name=%s,push=true,registry.insecure=%t", to.tag(hash).Name(), to.insecure))
	cmd.Stdout, cmd.Stderr = log, log
	if err := cmd.Run(); err != nil {
		return "", fmt.Errorf("the build failed (%w)", cmp.Or(ctx.Err(), err))
	}
	image, err := to.lookUp(ctx, hash)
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
