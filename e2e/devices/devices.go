// Package devices is a device plugin for GPUs that do not exist. As NVIDIA's
// does, it tells a container which ones it has in NVIDIA_VISIBLE_DEVICES.
package devices

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"k8s.io/apimachinery/pkg/util/wait"
	plugin "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
)

type server struct {
	plugin.UnimplementedDevicePluginServer
	devices []*plugin.Device
	isGPU   bool
}

// Serve offers count devices of a resource to the node's kubelet, until ctx ends.
func Serve(ctx context.Context, node, resource string, count int) error {
	name := filepath.Base(resource)
	s := &server{isGPU: strings.HasPrefix(resource, "nvidia.com/")}
	for i := range count {
		s.devices = append(s.devices, &plugin.Device{ID: fmt.Sprintf("%s-%s-%d", strings.ToUpper(name), node, i), Health: plugin.Healthy})
	}
	// The kubelet empties the folder when it starts, and then makes its own socket.
	if err := wait.PollUntilContextCancel(ctx, 50*time.Millisecond, true, func(context.Context) (bool, error) {
		_, err := os.Stat(plugin.KubeletSocket)
		return err == nil, nil
	}); err != nil {
		return err
	}
	socket := filepath.Join(plugin.DevicePluginPath, name+".sock")
	_ = os.Remove(socket) // It is there only after a restart.
	listener, err := net.Listen("unix", socket)
	if err != nil {
		return err
	}
	rpc := grpc.NewServer()
	plugin.RegisterDevicePluginServer(rpc, s)
	served := make(chan error, 1)
	go func() { served <- rpc.Serve(listener) }()
	defer rpc.Stop()

	kubelet, err := grpc.NewClient("unix://"+plugin.KubeletSocket, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return err
	}
	defer kubelet.Close()
	if _, err := plugin.NewRegistrationClient(kubelet).Register(ctx,
		&plugin.RegisterRequest{Version: plugin.Version, Endpoint: filepath.Base(socket), ResourceName: resource}); err != nil {
		return err
	}
	select {
	case err := <-served:
		return err
	case <-ctx.Done():
		return nil
	}
}

func (*server) GetDevicePluginOptions(context.Context, *plugin.Empty) (*plugin.DevicePluginOptions, error) {
	return &plugin.DevicePluginOptions{}, nil
}

func (s *server) ListAndWatch(_ *plugin.Empty, stream plugin.DevicePlugin_ListAndWatchServer) error {
	err := stream.Send(&plugin.ListAndWatchResponse{Devices: s.devices})
	<-stream.Context().Done()
	return err
}

func (s *server) Allocate(_ context.Context, request *plugin.AllocateRequest) (*plugin.AllocateResponse, error) {
	response := &plugin.AllocateResponse{}
	for _, container := range request.GetContainerRequests() {
		allocation := &plugin.ContainerAllocateResponse{}
		if s.isGPU {
			allocation.Envs = map[string]string{"NVIDIA_VISIBLE_DEVICES": strings.Join(container.GetDevicesIds(), ",")}
		}
		response.ContainerResponses = append(response.ContainerResponses, allocation)
	}
	return response, nil
}
