package sandbox

import (
	"context"
	"errors"
	"net"
	"strconv"
	"strings"

	"github.com/kubectl-gpu/kubectl-gpu/e2e/supervise"
)

// Addresses inside a real cluster's own network namespace. The two Service
// addresses are on the bridge itself, so no kube-proxy is needed.
const (
	serviceRange = "10.96.0.0/24"
	apiServiceIP = "10.96.0.1"
	dnsIP        = "10.96.0.10"
	bridgeIP     = "10.97.0.1"
	// sandboxRange holds the Services, the nodes and their pods.
	sandboxRange = "10.96.0.0/14"
	apiPort      = 443
)

// controllers are the ones that matter here. The rest only slow the start.
var controllers = []string{
	"deployment", "statefulset", "replicaset", "daemonset", "job", "garbagecollector", "namespace", "serviceaccount", "root-ca-cert-publisher",
	"endpointslice", "podgc", "disruption", "resourcequota", "clusterrole-aggregation",
	"persistentvolume-binder", "pvc-protection", "pv-protection", "ephemeral-volume",
}

// FreePort returns a loopback port that nothing is using.
func FreePort() (string, error) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return "", err
	}
	_, port, err := net.SplitHostPort(listener.Addr().String())
	return port, errors.Join(err, listener.Close())
}

func (c *Cluster) run(name string, argv ...string) error {
	return c.Programs().Add(name, supervise.Program{Argv: argv})
}

func (c *Cluster) startControlPlane(ctx context.Context) error {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return err
	}
	c.Server = "https://" + listener.Addr().String()
	if err := errors.Join(c.startSupervisor(listener), listener.Close(), c.writeCredentials()); err != nil {
		return err
	}
	etcdPort, err := FreePort()
	peerPort, peerErr := FreePort()
	if err := errors.Join(err, peerErr); err != nil {
		return err
	}
	certificate, key := c.Path("tls.crt"), c.Path("tls.key")
	// Anyone on this machine can reach a simulated cluster's etcd, so it asks for the certificate.
	etcd, peer := "https://127.0.0.1:"+etcdPort, "https://127.0.0.1:"+peerPort
	apiFlags := []string{
		c.Tool("kube-apiserver"), "--etcd-servers=" + etcd, "--etcd-cafile=" + certificate, "--etcd-certfile=" + certificate, "--etcd-keyfile=" + key,
		"--tls-cert-file=" + certificate, "--tls-private-key-file=" + key, "--cert-dir=" + c.Dir,
		"--token-auth-file=" + c.Path("tokens.csv"), "--authorization-mode=Node,RBAC", "--allow-privileged",
		"--service-account-issuer=https://kubernetes.default.svc", "--service-account-key-file=" + key, "--service-account-signing-key-file=" + key,
		"--service-cluster-ip-range=" + serviceRange, "--advertise-address=" + bridgeIP, "--enable-aggregator-routing",
		"--kubelet-client-certificate=" + certificate, "--kubelet-client-key=" + key, "--kubelet-preferred-address-types=InternalIP",
	}
	enabled := strings.Join(controllers, ",")
	if c.Simulated {
		// With no node controller, kwok's nodes need no heartbeats.
		apiFlags = append(apiFlags, "--bind-address=127.0.0.1", "--secure-port="+c.Server[strings.LastIndex(c.Server, ":")+1:],
			"--disable-admission-plugins=TaintNodesByCondition", "--endpoint-reconciler-type=none")
	} else {
		apiFlags = append(apiFlags, "--secure-port="+strconv.Itoa(apiPort))
		enabled += ",nodelifecycle,taint-eviction-controller,attachdetach"
	}
	err = errors.Join(
		c.run("etcd", c.Tool("etcd"), "--data-dir="+c.Path("etcd"), "--unsafe-no-fsync", "--log-level=warn", "--quota-backend-bytes=8000000000",
			"--listen-client-urls="+etcd, "--advertise-client-urls="+etcd, "--cert-file="+certificate, "--key-file="+key, "--client-cert-auth", "--trusted-ca-file="+certificate,
			"--listen-peer-urls="+peer, "--initial-advertise-peer-urls="+peer, "--initial-cluster=default="+peer,
			"--peer-cert-file="+certificate, "--peer-key-file="+key, "--peer-client-cert-auth", "--peer-trusted-ca-file="+certificate),
		c.run("kube-apiserver", append(apiFlags, c.APIFlags...)...),
	)
	if err := errors.Join(err, c.WaitForAPIServer(ctx)); err != nil {
		return err
	}
	return errors.Join(
		c.run("kube-controller-manager", c.Tool("kube-controller-manager"), "--kubeconfig="+c.InnerKubeconfig("kube-controller-manager"),
			"--controllers="+enabled, "--use-service-account-credentials", "--root-ca-file="+certificate,
			"--leader-elect=false", "--secure-port=0", "--kube-api-qps=2000", "--kube-api-burst=2000", "--flex-volume-plugin-dir="+c.Path("flex")),
		c.run("kube-scheduler", c.Tool("kube-scheduler"), "--kubeconfig="+c.InnerKubeconfig("kube-scheduler"), "--leader-elect=false", "--secure-port=0"),
	)
}

// WaitForAPIServer returns once the API server is ready.
func (c *Cluster) WaitForAPIServer(ctx context.Context) error {
	admin, err := c.admin()
	if err != nil {
		return err
	}
	return until(ctx, func(ctx context.Context) error {
		return admin.RESTClient().Get().AbsPath("/readyz").MaxRetries(0).Do(ctx).Error()
	})
}
