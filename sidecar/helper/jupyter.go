package helper

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/sidecar/wire"
)

const jupyterPatience = 2 * time.Minute

// Jupyter starts JupyterLab unless it is running, and prints where it is.
func Jupyter([]string) error {
	state, err := lock(filepath.Join(wire.UserDir, "jupyter.json"))
	if err != nil {
		return err
	}
	defer state.Close()
	var server keys.JupyterServer
	if json.NewDecoder(state).Decode(&server) != nil || !listening(server.Port) {
		if server, err = startJupyter(); err != nil {
			return err
		}
		data, err := json.Marshal(server)
		if err != nil {
			return fmt.Errorf("encoding JupyterLab's address: %w", err)
		}
		if err := os.WriteFile(state.Name(), data, 0o600); err != nil {
			return fmt.Errorf("recording JupyterLab's address: %w", err)
		}
	}
	return json.NewEncoder(os.Stdout).Encode(server)
}

func listening(port int) bool {
	conn, err := net.Dial("tcp", "127.0.0.1:"+strconv.Itoa(port))
	if err == nil {
		conn.Close()
	}
	return err == nil
}

func startJupyter() (keys.JupyterServer, error) {
	server := keys.JupyterServer{Port: 8888, Token: rand.Text()}
	program, err := exec.LookPath("jupyter-lab")
	if err != nil {
		// This is where `pip install --user` puts it.
		program, err = exec.LookPath(filepath.Join(keys.Home, ".local/bin/jupyter-lab"))
	}
	if err != nil {
		return server, errors.New("the image has no JupyterLab; run `pip install --user jupyterlab` in the box, or use an image that has it")
	}
	for listening(server.Port) {
		server.Port++
	}
	output, err := os.Create(filepath.Join(wire.UserDir, "jupyter.log"))
	if err != nil {
		return server, err
	}
	defer output.Close()
	cmd := exec.Command(program, "--no-browser", "--allow-root", "--ip=127.0.0.1", "--port="+strconv.Itoa(server.Port), "--ServerApp.port_retries=0")
	// In the environment, the token is not shown by ps.
	cmd.Env, cmd.Dir = append(os.Environ(), "JUPYTER_TOKEN="+server.Token), keys.Home
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = output, output, &syscall.SysProcAttr{Setsid: true}
	if err := cmd.Start(); err != nil {
		return server, err
	}
	exited := make(chan error, 1)
	go func() { exited <- cmd.Wait() }()
	for timeout := time.After(jupyterPatience); !listening(server.Port); {
		select {
		case err := <-exited:
			text, _ := os.ReadFile(output.Name())
			lines := keys.Lines(string(text))
			return server, errors.Join(fmt.Errorf("JupyterLab stopped as it started:\n%s", strings.Join(lines[max(len(lines)-10, 0):], "\n")), err)
		case <-timeout:
			return server, errors.Join(fmt.Errorf("JupyterLab did not start within %s; see %s", jupyterPatience, output.Name()), cmd.Process.Kill())
		case <-time.After(50 * time.Millisecond):
		}
	}
	return server, nil
}

// lock opens a file for one process at a time. The runner and the plugin can
// both ask for the same thing as a box starts.
func lock(path string) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}
