package main

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/kubectl-gpu/kubectl-gpu/e2e/images"
)

var components = []string{"scheduler", "webhook", "controller", "sidecar"}

func (r *release) tag(component string) (name.Tag, error) {
	return name.NewTag(r.Registry+"/"+component+":"+r.Version, name.StrictValidation)
}

// writeImages pushes the images, or else writes them as an OCI archive.
func (r *release) writeImages(push bool) error {
	indexes := map[string]v1.ImageIndex{}
	var packages []string
	for _, component := range components {
		indexes[component], packages = mutate.IndexMediaType(empty.Index, types.DockerManifestList), append(packages, "./"+component)
	}
	for _, arch := range r.arches {
		dir, err := r.build("linux", arch, packages...)
		if err != nil {
			return err
		}
		for _, component := range components {
			image, err := imageOf(component, dir, arch)
			if err != nil {
				return err
			}
			indexes[component] = mutate.AppendManifests(indexes[component], mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: arch}}})
		}
	}
	dir := filepath.Join(dist, "images")
	defer os.RemoveAll(dir)
	stored, err := layout.Write(dir, empty.Index)
	for _, component := range components {
		tag, _ := r.tag(component) // run has checked it.
		switch {
		case err != nil:
		case push:
			fmt.Println("Pushing", tag)
			err = remote.WriteIndex(tag, indexes[component], remote.WithAuthFromKeychain(authn.DefaultKeychain))
		default:
			err = stored.AppendIndex(indexes[component], layout.WithAnnotations(map[string]string{"org.opencontainers.image.ref.name": tag.Name()}))
		}
	}
	if err != nil || push {
		return err
	}
	return pack("images.tar", os.DirFS(dir))
}

func imageOf(component, dir, arch string) (v1.Image, error) {
	spec := images.Component(component, "", dir+component)
	spec.Arch, spec.Copies["/LICENSE"] = arch, "LICENSE"
	data, err := spec.Layer()
	if err != nil {
		return nil, err
	}
	layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(data)), nil }, tarball.WithCompressedCaching)
	if err != nil {
		return nil, err
	}
	return spec.Image(layer)
}
