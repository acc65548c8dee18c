package cmd

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/url"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/plugin/client"
	"github.com/kubectl-gpu/kubectl-gpu/plugin/remote"
)

func (a *app) jupyter() *cobra.Command {
	var port int
	cmd := &cobra.Command{
		Use: "jupyter [NAME]", Args: cobra.MaximumNArgs(1),
		Short:   "Start JupyterLab in a box, and forward it to this machine",
		Example: "  kubectl gpu jupyter train",
		RunE: a.withClient(func(ctx context.Context, c *client.Client, args []string) error {
			box, err := c.FindUp(ctx, optional(args))
			if err != nil {
				return err
			}
			return a.runJupyter(ctx, c, box, port)
		}),
	}
	addFlag(cmd, &port, "port", "", "N", "the local port (default 8888, or any that is free)", parseCount)
	return cmd
}

func startJupyter(ctx context.Context, conn *remote.Conn) (server keys.JupyterServer, err error) {
	var answer bytes.Buffer
	if err := conn.Helper(ctx, nil, &answer, "jupyter"); err != nil {
		return server, err
	}
	return server, json.Unmarshal(answer.Bytes(), &server)
}

// checkJupyter is for a `reserve --jupyter` that does not stay to forward.
func (a *app) checkJupyter(ctx context.Context, c *client.Client, box *client.Box) error {
	return eachRank(ctx, c, box, 0, func(_ int, conn *remote.Conn) error {
		if _, err := startJupyter(ctx, conn); err != nil {
			return stillStands(box, err)
		}
		a.notef("JupyterLab is running. For its link, run: kubectl gpu jupyter %s", box.Name)
		return nil
	})
}

func (a *app) runJupyter(ctx context.Context, c *client.Client, box *client.Box, port int) error {
	return eachRank(ctx, c, box, 0, func(_ int, conn *remote.Conn) error {
		server, err := startJupyter(ctx, conn)
		if err != nil {
			return err
		}
		listen := func(port int) (net.Listener, error) { return net.Listen("tcp", "127.0.0.1:"+strconv.Itoa(port)) }
		listener, err := listen(cmp.Or(port, 8888))
		if err != nil && port == 0 {
			listener, err = listen(0)
		}
		if err != nil {
			return err
		}
		fmt.Fprintf(a.Out, "http://%s/lab?token=%s\n", listener.Addr(), url.QueryEscape(server.Token))
		a.notef("Forwarding until Ctrl-C. JupyterLab and its kernels keep running after that.")
		return conn.Forward(ctx, listener, server.Port)
	})
}
