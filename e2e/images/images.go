// Package images builds container images from local files, with no Docker.
package images

import (
	"archive/tar"
	"bytes"
	"cmp"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// Spec describes an image.
type Spec struct {
	Name string
	// Busybox adds this machine's static busybox, with all its commands.
	Busybox bool
	// Programs are found on PATH, and come with their shared libraries.
	Programs []string
	// Folders are copied to the same place, with the libraries of the libraries in them.
	Folders []string
	// Copies maps a path in the image to a local file.
	Copies map[string]string
	// Files maps a path in the image to its text. Scripts are made executable.
	Files  map[string]string
	Config v1.Config
	// Arch is this machine's, unless set.
	Arch string
}

// Component describes the image of one of our programs.
func Component(name, image, binary string) Spec {
	return Spec{Name: image, Copies: map[string]string{"/" + name: binary}, Config: v1.Config{Entrypoint: []string{"/" + name}, User: "65532"}}
}

type entry struct {
	data []byte
	mode int64
	link string
}

type layer map[string]entry

// Layer returns the image's one layer, as an uncompressed tar file.
func (s Spec) Layer() ([]byte, error) {
	files := layer{}
	if s.Busybox {
		if err := files.addBusybox(); err != nil {
			return nil, err
		}
	}
	for _, program := range s.Programs {
		local, err := exec.LookPath(program)
		if err == nil {
			err = files.addLinked("/usr/bin/"+path.Base(program), local)
		}
		if err != nil {
			return nil, err
		}
		files["/bin/"+path.Base(program)] = entry{link: "/usr/bin/" + path.Base(program)}
	}
	for _, folder := range s.Folders {
		if err := files.addFolder(folder); err != nil {
			return nil, err
		}
	}
	for target, local := range s.Copies {
		if err := files.add(target, local); err != nil {
			return nil, err
		}
	}
	for target, text := range s.Files {
		files[target] = entry{data: []byte(text), mode: map[bool]int64{true: 0o755, false: 0o644}[strings.HasPrefix(text, "#!")]}
	}
	return files.tar()
}

func (l layer) add(target, local string) error {
	data, err := os.ReadFile(local)
	l[target] = entry{data: data, mode: 0o755}
	return err
}

var libraryPattern = regexp.MustCompile(`(/\S+) \(0x`)

func (l layer) addLinked(target, local string) error {
	listing, _ := exec.Command("ldd", local).Output() // It fails for a static program or a script.
	for _, match := range libraryPattern.FindAllStringSubmatch(string(listing), -1) {
		if _, added := l[match[1]]; !added {
			if err := l.add(match[1], match[1]); err != nil {
				return err
			}
		}
	}
	return l.add(target, local)
}

func (l layer) addFolder(folder string) error {
	return filepath.WalkDir(folder, func(local string, _ fs.DirEntry, err error) error {
		if info, statErr := os.Stat(local); err != nil || statErr != nil || !info.Mode().IsRegular() {
			return err
		}
		if strings.HasSuffix(local, ".so") {
			return l.addLinked(local, local)
		}
		return l.add(local, local)
	})
}

func (l layer) addBusybox() error {
	local, err := exec.LookPath("busybox")
	if err != nil {
		return err
	}
	commands, err := exec.Command(local, "--list").Output()
	if err != nil {
		return fmt.Errorf("listing busybox's commands: %w", err)
	}
	for command := range strings.FieldsSeq(string(commands)) {
		l["/bin/"+command] = entry{link: "busybox"}
	}
	l["/usr/bin/env"] = entry{link: "/bin/busybox"}
	return l.addLinked("/bin/busybox", local)
}

func (l layer) tar() ([]byte, error) {
	var buffer bytes.Buffer
	archive := tar.NewWriter(&buffer)
	headers := map[string]*tar.Header{"/tmp": {Typeflag: tar.TypeDir, Mode: 0o1777}}
	for target, e := range l {
		if headers[target] = (&tar.Header{Mode: e.mode, Size: int64(len(e.data)), Linkname: e.link}); e.link != "" {
			headers[target].Typeflag = tar.TypeSymlink
		}
		for dir := path.Dir(target); dir != "/" && headers[dir] == nil; dir = path.Dir(dir) {
			headers[dir] = &tar.Header{Typeflag: tar.TypeDir, Mode: 0o755}
		}
	}
	for _, target := range slices.Sorted(maps.Keys(headers)) {
		headers[target].Name = target[1:]
		if err := archive.WriteHeader(headers[target]); err != nil {
			return nil, err
		}
		if _, err := archive.Write(l[target].data); err != nil {
			return nil, err
		}
	}
	err := archive.Close()
	return buffer.Bytes(), err
}

// Image returns the image that has a layer.
func (s Spec) Image(layer v1.Layer) (v1.Image, error) {
	base, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: cmp.Or(s.Arch, runtime.GOARCH), Config: s.Config, RootFS: v1.RootFS{Type: "layers"}})
	if err != nil {
		return nil, err
	}
	return mutate.AppendLayers(base, layer)
}

// Archive writes the image as `docker save` would, uncompressed for speed, and
// returns its id.
func (s Spec) Archive(file string) (string, error) {
	tag, err := name.NewTag(s.Name)
	if err != nil {
		return "", err
	}
	data, err := s.Layer()
	if err != nil {
		return "", fmt.Errorf("building %s: %w", s.Name, err)
	}
	image, err := s.Image(static.NewLayer(data, types.DockerUncompressedLayer))
	if err != nil {
		return "", err
	}
	id, err := image.ConfigName()
	if err != nil {
		return "", err
	}
	return id.String(), tarball.WriteToFile(file, tag, image)
}
