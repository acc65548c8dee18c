package sandbox

import (
	"context"
	"errors"
	"net"
	"net/http"
	"os"
	"time"

	"github.com/google/go-containerregistry/pkg/registry"
)

// Registry is where the nodes and pods of a real cluster reach its image registry, without TLS.
const Registry = bridgeIP + ":5000"

// registrySocket is how this machine reaches it.
const registrySocket = "registry.sock"

// ServeRegistry is the body of the registry's process. It keeps its images in memory.
func (c *Cluster) ServeRegistry() error {
	// The socket's whole path could be too long to listen on.
	if err := errors.Join(os.Chdir(c.Dir), os.RemoveAll(registrySocket)); err != nil {
		return err
	}
	listener, err := net.Listen("unix", registrySocket)
	if err != nil {
		return err
	}
	server := &http.Server{Addr: Registry, Handler: registry.New(), ReadHeaderTimeout: time.Minute}
	go func() { _ = server.Serve(listener) }() // It ends with the process.
	return server.ListenAndServe()
}

// ReachRegistry returns a loopback address for the registry, which lasts until ctx ends.
func (c *Cluster) ReachRegistry(ctx context.Context) (string, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	context.AfterFunc(ctx, func() { listener.Close() })
	go forward(listener, "unix", c.Path(registrySocket))
	return listener.Addr().String(), nil
}
