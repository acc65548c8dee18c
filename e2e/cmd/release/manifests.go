package main

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing/fstest"
	"time"

	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/kyaml/filesys"
)

// What manifests/ has in place of the registry and the version.
const devRegistry = "localhost/kubectl-gpu"

var devImage = regexp.MustCompile(devRegistry + `/(\w+):dev`)

// writeManifests writes each part of manifests/ as a plain file, and as a template of the chart.
func (r *release) writeManifests() error {
	chart := fstest.MapFS{}
	add := func(name, text string) {
		chart["kubectl-gpu/"+name] = &fstest.MapFile{Data: []byte(text), Mode: 0o644, ModTime: time.Now()}
	}
	for _, part := range []struct {
		name, dir string
		optional  bool
	}{{"install", ".", false}, {"boxes", "boxes", false}, {"builder", "builder", true}, {"extender", "extender", true}} {
		resources, err := krusty.MakeKustomizer(&krusty.Options{Reorder: krusty.ReorderOptionLegacy, PluginConfig: krusty.MakeDefaultOptions().PluginConfig}).
			Run(filesys.MakeFsOnDisk(), filepath.Join("manifests", part.dir))
		if err != nil {
			return err
		}
		source, err := resources.AsYaml()
		named := func(registry string) string {
			return devImage.ReplaceAllString(strings.Replace(string(source), "  version: dev\n", "  version: "+r.Version+"\n", 1), registry+"/$1:"+r.Version)
		}
		if err := cmp.Or(err, write(part.name+".yaml", named(r.Registry))); err != nil {
			return err
		}
		template := named("{{ .Values.registry }}")
		if part.optional {
			template = "{{- if .Values." + part.name + " }}\n" + template + "{{- end }}\n"
		}
		add("templates/"+part.name+".yaml", template)
	}
	for _, name := range []string{"values.yaml", "templates/users.yaml"} {
		text, err := os.ReadFile(filepath.Join("manifests", "chart", name))
		if err != nil {
			return err
		}
		add(name, strings.Replace(string(text), devRegistry, r.Registry, 1))
	}
	add("Chart.yaml", fmt.Sprintf("apiVersion: v2\nname: kubectl-gpu\ndescription: A shell on your own GPUs, for a set time\nhome: %s\nversion: %s\nappVersion: %s\nkubeVersion: \">=1.34.0-0\"\n",
		r.Repository, r.Version[1:], r.Version))
	return pack("chart.tgz", chart)
}
