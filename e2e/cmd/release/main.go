// Command release writes a release to dist/, and pushes its images. The Makefile calls it.
package main

import (
	"archive/tar"
	"archive/zip"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
)

const dist = "dist"

// release holds the Makefile's settings.
type release struct {
	Version, Repository, Registry string
	Archives                      []archive
	ldflags                       string
	arches                        []string
}

var versionPattern = regexp.MustCompile(`^v\d+\.\d+\.\d+(-[0-9A-Za-z.-]+)?$`)

func main() {
	var r release
	flag.StringVar(&r.Version, "version", "", "the release")
	flag.StringVar(&r.Repository, "repository", "", "the project's URL")
	flag.StringVar(&r.Registry, "registry", "", "where the images go")
	flag.StringVar(&r.ldflags, "ldflags", "", "for the linker")
	arches := flag.String("arches", "", "the images' CPU architectures")
	push := flag.Bool("push", false, "push the images, and leave out the plugin")
	flag.Parse()
	r.arches, r.Registry = strings.Fields(*arches), strings.TrimSuffix(strings.TrimSpace(r.Registry), "/")
	if err := r.run(*push); err != nil {
		fmt.Fprintln(os.Stderr, "release:", err)
		os.Exit(1)
	}
}

func (r *release) run(push bool) error {
	if !versionPattern.MatchString(r.Version) {
		return fmt.Errorf("VERSION is %q; it must be like v1.2.3", r.Version)
	}
	if _, err := r.tag("sidecar"); err != nil {
		return fmt.Errorf("REGISTRY must be like registry.example.com/kubectl-gpu: %w", err)
	}
	if err := errors.Join(os.RemoveAll(dist), os.Mkdir(dist, 0o755)); err != nil {
		return err
	}
	steps := []func() error{r.writeManifests, func() error { return r.writeImages(push) }}
	if !push {
		steps = append(steps, r.writePlugins)
	}
	for _, step := range append(steps, writeChecksums) {
		if err := step(); err != nil {
			return err
		}
	}
	fmt.Printf("%s is in %s/, with manifests that name %s.\n", r.Version, dist, r.Registry)
	return nil
}

// build compiles programs for a platform, and returns their folder.
func (r *release) build(system, arch string, packages ...string) (string, error) {
	fmt.Printf("Building %s for %s/%s...\n", strings.Join(packages, " "), system, arch)
	dir := filepath.Join(".cache", "release", system+"-"+arch) + string(filepath.Separator)
	cmd := exec.Command("go", append([]string{"build", "-ldflags", r.ldflags, "-o", dir}, packages...)...)
	cmd.Env, cmd.Stderr = append(os.Environ(), "GOOS="+system, "GOARCH="+arch), os.Stderr
	return dir, cmd.Run()
}

func hashOf(file string) (string, error) {
	data, err := os.ReadFile(filepath.Join(dist, file))
	return fmt.Sprintf("%x", sha256.Sum256(data)), err
}

func writeChecksums() error {
	entries, err := os.ReadDir(dist)
	var sums strings.Builder
	for _, entry := range entries {
		hash, hashErr := hashOf(entry.Name())
		err = errors.Join(err, hashErr)
		fmt.Fprintf(&sums, "%s  %s\n", hash, entry.Name())
	}
	return errors.Join(err, write("checksums.txt", sums.String()))
}

func write(file, text string) error {
	return os.WriteFile(filepath.Join(dist, file), []byte(text), 0o644)
}

// pack writes files as a zip, tar or gzipped tar file, by its name.
func pack(name string, files fs.FS) error {
	file, err := os.Create(filepath.Join(dist, name))
	if err != nil {
		return err
	}
	switch filepath.Ext(name) {
	case ".zip":
		archive := zip.NewWriter(file)
		return errors.Join(archive.AddFS(files), archive.Close(), file.Close())
	case ".tar":
		archive := tar.NewWriter(file)
		return errors.Join(archive.AddFS(files), archive.Close(), file.Close())
	}
	compressor := gzip.NewWriter(file)
	archive := tar.NewWriter(compressor)
	return errors.Join(archive.AddFS(files), archive.Close(), compressor.Close(), file.Close())
}
