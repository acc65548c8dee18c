package sandbox

import (
	"context"
	_ "embed"
	"errors"
	"path/filepath"

	"github.com/kubectl-gpu/kubectl-gpu/e2e/supervise"
)

//go:embed storage.yaml
var storageClasses string

// VolumeDir holds a folder for each volume and each snapshot.
func (c *Cluster) VolumeDir() string { return c.Path("volumes") }

// SnapshotCRDs returns the path of the snapshot API's definitions.
func (c *Cluster) SnapshotCRDs() string {
	return filepath.Join(c.Checkout, ".cache", "snapshot-crds.yaml")
}

// StartStorage runs the real snapshot controller, and the stand-in for a cloud's driver.
func (c *Cluster) StartStorage(ctx context.Context) error {
	if _, err := c.Kubectl(ctx, "", "apply", "--server-side", "--filename="+c.SnapshotCRDs()); err != nil {
		return err
	}
	admin := c.InnerKubeconfig("admin")
	return errors.Join(
		until(ctx, func(ctx context.Context) error { return c.Apply(ctx, storageClasses) }),
		c.run("snapshot-controller", c.Tool("snapshot-controller"), "--kubeconfig="+admin, "--kube-api-qps=1000", "--kube-api-burst=1000",
			"--retry-interval-start=50ms", "--feature-gates=CSIVolumeGroupSnapshot=false"),
		c.Programs().Add("cloud", supervise.Program{Argv: []string{c.Tool("sandbox"), "cloud", c.Dir}, Env: []string{"KUBECONFIG=" + admin}}),
	)
}
