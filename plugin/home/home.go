// Package home is the plugin's folder on the user's machine: its SSH key, the
// generated ssh_config, settings and caches.
package home

import (
	"crypto/ed25519"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/crypto/ssh"
)

// KeyFile is the private key's name in the folder.
const KeyFile = "id_ed25519"

// Dir is the folder's absolute path.
type Dir string

// Find returns $KUBECTL_GPU_HOME, or else ~/.kube/gpu.
func Find() (Dir, error) {
	if dir := os.Getenv("KUBECTL_GPU_HOME"); dir != "" {
		dir, err := filepath.Abs(dir)
		return Dir(dir), err
	}
	dir, err := os.UserHomeDir()
	return Dir(filepath.Join(dir, ".kube", "gpu")), err
}

// Path returns the path of a file in the folder.
func (d Dir) Path(name string) string { return filepath.Join(string(d), name) }

// ReadJSON reads a file into the value that into points to.
func (d Dir) ReadJSON(name string, into any) error {
	data, err := os.ReadFile(d.Path(name))
	if err != nil {
		return err
	}
	if err := json.Unmarshal(data, into); err != nil {
		return fmt.Errorf("%s: %w", d.Path(name), err)
	}
	return nil
}

// WriteJSON replaces a file.
func (d Dir) WriteJSON(name string, value any) error {
	data, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
	}
	return Replace(d.Path(name), append(data, '\n'), 0o600)
}

// Replace writes a file so that no reader sees it half written. It is for files
// that only the plugin writes; Edit is for those that a user may have set up.
func Replace(path string, data []byte, mode fs.FileMode) error {
	return publish(path, data, mode, os.Rename)
}

func publish(path string, data []byte, mode fs.FileMode, place func(from, to string) error) error {
	partial, err := writeTemp(filepath.Dir(path), ".partial-", data, mode)
	if err != nil {
		return fmt.Errorf("writing %s: %w", path, err)
	}
	defer os.Remove(partial)
	return place(partial, path)
}

// writeTemp returns the path of a new file in dir that holds all of data.
func writeTemp(dir, prefix string, data []byte, mode fs.FileMode) (path string, err error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", err
	}
	file, err := os.CreateTemp(dir, prefix)
	if err != nil {
		return "", err
	}
	defer func() {
		if err != nil {
			file.Close()
			os.Remove(file.Name())
		}
	}()
	if _, err := file.Write(data); err != nil {
		return "", err
	}
	if err := file.Chmod(mode); err != nil {
		return "", err
	}
	return file.Name(), file.Close()
}

// Key is the plugin's SSH key.
type Key struct {
	ssh.Signer
	// Public is the key as an authorized_keys line.
	Public string
}

// Key returns the plugin's key, which it makes on first use.
func (d Dir) Key() (Key, error) {
	path := d.Path(KeyFile)
	if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
		if err := makeKey(path); err != nil {
			return Key{}, fmt.Errorf("making an SSH key: %w", err)
		}
	}
	data, err := ReadUserFile(path)
	if err != nil {
		return Key{}, fmt.Errorf("reading the SSH key: %w", err)
	}
	signer, err := ssh.ParsePrivateKey(data)
	if err != nil {
		// It may be a good key of the user's own, with a passphrase.
		return Key{}, fmt.Errorf("%s cannot be used (%w); move it away, and a new key will be made", path, err)
	}
	return Key{signer, strings.TrimSpace(string(ssh.MarshalAuthorizedKey(signer.PublicKey())))}, nil
}

func makeKey(path string) error {
	_, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return err
	}
	block, err := ssh.MarshalPrivateKey(private, "kubectl-gpu")
	if err != nil {
		return err
	}
	// A link never replaces, so commands that race all end up with one key.
	if err := publish(path, pem.EncodeToMemory(block), 0o600, os.Link); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}
