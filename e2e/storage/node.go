package storage

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"
	mount "k8s.io/mount-utils"
)

const socket = "/var/lib/kubelet/plugins_registry/sandbox-disks.sock"

// node is the driver's part on a node.
type node struct {
	csi.UnimplementedNodeServer
	registration.UnimplementedRegistrationServer
	name, dir string
}

// RunNode mounts the volumes under dir for one kubelet, until ctx ends.
func RunNode(ctx context.Context, name, dir string) error {
	_ = os.Remove(socket) // It is there only after a restart.
	if err := os.MkdirAll(filepath.Dir(socket), 0o750); err != nil {
		return err
	}
	listener, err := net.Listen("unix", socket)
	if err != nil {
		return err
	}
	server, n := grpc.NewServer(), &node{name: name, dir: dir}
	csi.RegisterNodeServer(server, n)
	registration.RegisterRegistrationServer(server, n)
	context.AfterFunc(ctx, server.Stop)
	return server.Serve(listener)
}

func (*node) GetInfo(context.Context, *registration.InfoRequest) (*registration.PluginInfo, error) {
	return &registration.PluginInfo{Type: registration.CSIPlugin, Name: Driver, Endpoint: socket, SupportedVersions: []string{"1.0.0"}}, nil
}

func (*node) NotifyRegistrationStatus(context.Context, *registration.RegistrationStatus) (*registration.RegistrationStatusResponse, error) {
	return &registration.RegistrationStatusResponse{}, nil
}

func (n *node) NodeGetInfo(context.Context, *csi.NodeGetInfoRequest) (*csi.NodeGetInfoResponse, error) {
	return &csi.NodeGetInfoResponse{NodeId: n.name}, nil
}

func (*node) NodeGetCapabilities(context.Context, *csi.NodeGetCapabilitiesRequest) (*csi.NodeGetCapabilitiesResponse, error) {
	return &csi.NodeGetCapabilitiesResponse{}, nil
}

// attachment is a link that names where a volume is mounted.
func (n *node) attachment(volume string) string { return filepath.Join(n.dir, volume+".attached") }

func (n *node) NodePublishVolume(_ context.Context, request *csi.NodePublishVolumeRequest) (*csi.NodePublishVolumeResponse, error) {
	volume, target := request.GetVolumeId(), request.GetTargetPath()
	// Like a block device, it is attached to one machine at a time.
	if request.GetVolumeCapability().GetAccessMode().GetMode() != csi.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER {
		if err := os.Symlink(n.name+target, n.attachment(volume)); err != nil {
			if holder, _ := os.Readlink(n.attachment(volume)); holder != n.name+target {
				return nil, fmt.Errorf("volume %s is still attached elsewhere", volume)
			}
		}
	}
	mounter := mount.NewWithoutSystemd("")
	if mounted, _ := mounter.IsMountPoint(target); mounted {
		return &csi.NodePublishVolumeResponse{}, nil
	}
	if err := os.MkdirAll(target, 0o750); err != nil {
		return nil, err
	}
	return &csi.NodePublishVolumeResponse{}, mounter.Mount(filepath.Join(n.dir, volume), target, "", []string{"bind"})
}

func (n *node) NodeUnpublishVolume(_ context.Context, request *csi.NodeUnpublishVolumeRequest) (*csi.NodeUnpublishVolumeResponse, error) {
	err := mount.CleanupMountPoint(request.GetTargetPath(), mount.NewWithoutSystemd(""), true)
	if holder, _ := os.Readlink(n.attachment(request.GetVolumeId())); err == nil && holder == n.name+request.GetTargetPath() {
		err = os.Remove(n.attachment(request.GetVolumeId()))
	}
	return &csi.NodeUnpublishVolumeResponse{}, err
}
