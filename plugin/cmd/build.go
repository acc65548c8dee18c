package cmd

import (
	"cmp"
	"context"
	"os"
	"path/filepath"

	"github.com/kubectl-gpu/kubectl-gpu/api/build"
	"github.com/kubectl-gpu/kubectl-gpu/api/hardware"
	"github.com/kubectl-gpu/kubectl-gpu/plugin/client"
	"github.com/kubectl-gpu/kubectl-gpu/plugin/remote"
)

// findDockerfile reads the value of --dockerfile: the file, or its folder.
func findDockerfile(path string) (build.Context, error) {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		path = filepath.Join(path, "Dockerfile")
	}
	if info, err := os.Lstat(path); err != nil || !info.Mode().IsRegular() {
		return build.Context{}, usagef("--dockerfile: %s is not a file", path)
	}
	return build.Context{Dir: filepath.Dir(path), Dockerfile: filepath.Base(path)}, nil
}

// build returns the image for a request. It first checks the request, so that a
// mistake is not found only after a long build.
func (a *app) build(ctx context.Context, c *client.Client, request client.Request, source build.Context) (string, error) {
	request.WaitForDisk = true // Whether the disk is free matters only afterwards.
	pod, err := c.Pod(request)
	if err != nil {
		return "", err
	}
	var fleet *client.Fleet
	if err := client.Parallel(func() error {
		_, err := c.Admit(ctx, pod)
		return err
	}, func() (err error) {
		fleet, err = c.Fleet(ctx)
		return err
	}); err != nil {
		return "", err
	}
	t, err := hardware.FindType(fleet.Types, request.Type)
	if err != nil {
		return "", err
	}
	source.Arch = cmp.Or(t.Spec.CPUArchitecture, "amd64")
	image, reused, err := remote.Build(ctx, c, source, a.ErrOut)
	if err == nil {
		a.notef("%s %s.", map[bool]string{true: "Nothing has changed, so the image is still", false: "Built"}[reused], image)
	}
	return image, err
}
