package main

import (
	"cmp"
	"os"
	"path"
	"strings"
	"testing/fstest"
	"text/template"
	"time"
)

// archive is the plugin for one platform.
type archive struct{ OS, Arch, File, Program, SHA256 string }

func (r *release) writePlugins() error {
	licence, err := os.ReadFile("LICENSE")
	if err != nil {
		return err
	}
	for _, platform := range []string{"linux/amd64", "linux/arm64", "darwin/amd64", "darwin/arm64", "windows/amd64"} {
		a := archive{OS: path.Dir(platform), Arch: path.Base(platform), Program: "kubectl-gpu"}
		extension := ".tar.gz"
		if a.OS == "windows" {
			a.Program, extension = a.Program+".exe", ".zip"
		}
		a.File = strings.Join([]string{"kubectl-gpu", r.Version, a.OS, a.Arch}, "_") + extension
		dir, err := r.build(a.OS, a.Arch, "./plugin/kubectl-gpu")
		if err != nil {
			return err
		}
		program, err := os.ReadFile(dir + a.Program)
		now := time.Now()
		if err := cmp.Or(err, pack(a.File, fstest.MapFS{a.Program: {Data: program, Mode: 0o755, ModTime: now}, "LICENSE": {Data: licence, Mode: 0o644, ModTime: now}})); err != nil {
			return err
		}
		if a.SHA256, err = hashOf(a.File); err != nil {
			return err
		}
		r.Archives = append(r.Archives, a)
	}
	krew, err := template.ParseFiles("krew.yaml")
	if err != nil {
		return err
	}
	var manifest strings.Builder
	return cmp.Or(krew.Execute(&manifest, r), write("gpu.yaml", manifest.String()))
}
