package harness

import (
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"

	"k8s.io/client-go/rest"
)

// Through returns the same user, whose requests each wait for hold before they reach the API server.
func (u *User) Through(hold func(*http.Request)) *User {
	u.T.Helper()
	config, err := u.Config("admin")
	Check(u.T, err)
	config.NextProtos = []string{"http/1.1"} // A port-forward cannot go over HTTP/2.
	transport, err := rest.TransportFor(rest.AnonymousClientConfig(config))
	Check(u.T, err)
	target, err := url.Parse(u.Server)
	Check(u.T, err)
	proxy := &httputil.ReverseProxy{Transport: transport, FlushInterval: -1, ErrorLog: log.New(io.Discard, "", 0), Rewrite: func(r *httputil.ProxyRequest) {
		hold(r.In)
		r.SetURL(target)
	}}
	server := httptest.NewUnstartedServer(proxy)
	server.EnableHTTP2, server.Config.ErrorLog = true, proxy.ErrorLog
	server.StartTLS()
	u.T.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	through := *u
	through.Flags = append(slices.Clone(u.Flags), "--server="+server.URL, "--insecure-skip-tls-verify")
	return &through
}
