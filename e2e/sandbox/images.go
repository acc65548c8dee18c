package sandbox

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"golang.org/x/sync/errgroup"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/e2e/images"
)

const pauseImage = "localhost/kubectl-gpu/pause:dev"

// ImageName returns the name that the manifests and the sandbox give an image.
func ImageName(name string) string { return "localhost/kubectl-gpu/" + name + ":dev" }

// Components are the programs that run as Deployments.
var Components = []string{"scheduler", "webhook", "controller"}

// Workspace is the sandbox's default image. Like a CUDA image on Debian, it asks
// for every GPU, has its own PATH, and loses that PATH in /etc/profile.
func Workspace() images.Spec {
	return images.Spec{
		Name: ImageName("workspace"), Busybox: true, Programs: []string{"bash", "nohup", "ssh", "scp"},
		Files: map[string]string{
			"/etc/passwd":        "root:x:0:0:root:/root:/bin/bash\n",
			"/etc/group":         "root:x:0:\n",
			"/etc/profile":       "PATH=/usr/bin:/bin\nfor script in /etc/profile.d/*.sh; do . \"$script\"; done\n",
			"/etc/skel/.profile": "PS1='\\u@\\h:\\w\\$ '\n",
			"/usr/local/cuda/bin/nvidia-smi": `#!/bin/sh
i=0
for id in $(echo "$NVIDIA_VISIBLE_DEVICES" | tr , ' '); do
  [ "$id" = void ] || echo "GPU $i: simulated (UUID: $id)"
  i=$((i + 1))
done
`,
		},
		Config: v1.Config{Cmd: []string{"bash"}, Env: []string{"PATH=/usr/local/cuda/bin:/usr/bin:/bin", "NVIDIA_VISIBLE_DEVICES=all"}},
	}
}

func (c *Cluster) loadImages(ctx context.Context) error {
	if c.Simulated {
		return nil
	}
	var err error
	if !c.Bare {
		_, err = c.loadProduct(ctx)
	}
	_, pauseErr := c.LoadImage(ctx, images.Spec{Name: pauseImage, Busybox: true, Config: v1.Config{Entrypoint: []string{"sleep", "infinity"}, Env: []string{"PATH=/bin"}}})
	_, workspaceErr := c.LoadImage(ctx, Workspace())
	return errors.Join(err, pauseErr, workspaceErr)
}

// loadProduct returns the components whose images have changed.
func (c *Cluster) loadProduct(ctx context.Context) (changed []string, err error) {
	for _, name := range append([]string{"sidecar"}, Components...) {
		loaded, err := c.LoadImage(ctx, images.Component(name, ImageName(name), c.Product(name)))
		if err != nil {
			return nil, err
		}
		if loaded && name != "sidecar" {
			changed = append(changed, name)
		}
	}
	return changed, nil
}

// LoadImage builds an image and gives it to every node, unless they have it.
func (c *Cluster) LoadImage(ctx context.Context, spec images.Spec) (loaded bool, err error) {
	marker := path.Join("images", keys.Hash(spec.Name))
	archive := c.Path(keys.Hash(spec.Name) + ".tar")
	defer os.Remove(archive)
	id, err := spec.Archive(archive)
	if before, _ := os.ReadFile(c.Path(marker)); err != nil || string(before) == id {
		return false, err
	}
	var imports errgroup.Group
	for _, node := range Nodes() {
		imports.Go(func() error {
			_, err := output(c.ctr(ctx, node.Name, "images", "import", archive))
			return err
		})
	}
	if err := imports.Wait(); err != nil {
		return false, err
	}
	return true, c.write(marker, id)
}

// ctr returns a command for one node's containerd.
func (c *Cluster) ctr(ctx context.Context, node string, args ...string) *exec.Cmd {
	// The socket's whole path could be too long to dial.
	cmd := exec.CommandContext(ctx, c.Tool("ctr"), append([]string{"--address=/proc/self/cwd/containerd.sock", "--namespace=k8s.io"}, args...)...)
	cmd.Dir = c.Path("nodes", node)
	return cmd
}

// KillContainer sends SIGKILL to a container's first process.
func (c *Cluster) KillContainer(ctx context.Context, node, id string) error {
	_, err := output(c.ctr(ctx, node, "tasks", "kill", "--signal=KILL", id))
	return err
}

// RemoveImage takes an image's name from one node.
func (c *Cluster) RemoveImage(ctx context.Context, node, image string) error {
	_, err := output(c.ctr(ctx, node, "images", "remove", image))
	return err
}

// HasImage reports whether a node has an image.
func (c *Cluster) HasImage(ctx context.Context, node, image string) bool {
	names, _ := output(c.ctr(ctx, node, "images", "list", "--quiet"))
	return slices.Contains(strings.Fields(names), image)
}
