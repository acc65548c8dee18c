package sandbox

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"time"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/keyutil"
)

// UserGroup is the group that the user Role is bound to.
const UserGroup = "gpu-users"

// writeCredentials makes one certificate that every server and the kubelets'
// client share, and a token and kubeconfig for everyone who calls the API server.
func (c *Cluster) writeCredentials() error {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "sandbox"}, NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().AddDate(1, 0, 0),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
		IPAddresses: []net.IP{net.ParseIP("127.0.0.1"), net.ParseIP(bridgeIP), net.ParseIP(apiServiceIP)},
	}
	der, certErr := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	keyPEM, keyErr := keyutil.MarshalPrivateKeyToPEM(key)
	err = errors.Join(certErr, keyErr, c.write("tls.key", string(keyPEM)), c.write("tls.crt", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))))

	tokenFile := ""
	token := func(user, group string) string {
		secret := rand.Text()
		tokenFile += fmt.Sprintf("%s,%s,%[2]s,%s\n", secret, user, group)
		return secret
	}
	people := map[string]string{"user1": token("user1", UserGroup), "user2": token("user2", UserGroup), "admin": token("admin", "system:masters")}
	err = errors.Join(err, c.writeKubeconfig("kubeconfig", c.Server, "user1", people), c.writeInnerKubeconfig("admin", people["admin"]))
	for _, name := range []string{"kube-controller-manager", "kube-scheduler"} {
		err = errors.Join(err, c.writeInnerKubeconfig(name, token("system:"+name, "system:authenticated")))
	}
	for _, node := range Nodes() {
		err = errors.Join(err, c.writeInnerKubeconfig(node.Name, token("system:node:"+node.Name, "system:nodes")))
	}
	return errors.Join(err, c.write("tokens.csv", tokenFile))
}

// InnerKubeconfig returns the kubeconfig of a program that runs inside the sandbox.
func (c *Cluster) InnerKubeconfig(name string) string { return c.Path("kubeconfigs", name) }

func (c *Cluster) writeInnerKubeconfig(name, token string) error {
	server := c.Server
	if !c.Simulated {
		server = "https://" + bridgeIP
	}
	return c.writeKubeconfig("kubeconfigs/"+name, server, name, map[string]string{name: token})
}

func (c *Cluster) writeKubeconfig(file, server, current string, tokens map[string]string) error {
	config := clientcmdapi.NewConfig()
	config.CurrentContext = current
	config.Clusters["sandbox"] = &clientcmdapi.Cluster{Server: server, CertificateAuthority: c.Path("tls.crt")}
	for name, token := range tokens {
		config.AuthInfos[name] = &clientcmdapi.AuthInfo{Token: token}
		config.Contexts[name] = &clientcmdapi.Context{Cluster: "sandbox", AuthInfo: name, Namespace: "gpu-boxes"}
	}
	if err := clientcmdapi.FlattenConfig(config); err != nil {
		return err
	}
	return clientcmd.WriteToFile(*config, c.Path(file))
}
