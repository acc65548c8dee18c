package main

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"sigs.k8s.io/yaml"
)

func writePolicy(w io.Writer) error {
	var crd apiextensionsv1.CustomResourceDefinition
	text, err := os.ReadFile("manifests/crds/kubectl-gpu.dev_gpupolicies.yaml")
	if err := cmp.Or(err, yaml.Unmarshal(text, &crd)); err != nil {
		return err
	}
	fmt.Fprint(w, "# Policy reference\n\n<!-- Written by `make generate` from api/v1alpha1. -->\n\n"+
		"These are the fields of the one `GPUPolicy`, which is named `default`. It is optional, and so is each field that is not\n"+
		"marked. A duration is written like `90s` or `1h30m`. A live reservation keeps the times that it was admitted with.\n"+
		"[Installing](admin.md#policy) and [Running a fleet](fleet.md) have examples.\n")
	writeFields(w, "spec", crd.Spec.Versions[0].Schema.OpenAPIV3Schema.Properties["spec"])
	return nil
}

// writeFields writes a table of an object's plain fields, and then a section for each of the others.
func writeFields(w io.Writer, path string, object apiextensionsv1.JSONSchemaProps) {
	fmt.Fprintf(w, "\n## %s\n\n%s\n\n| Field | Type | Meaning |\n| --- | --- | --- |\n", path, sentence(object.Description))
	var sections []func()
	for _, name := range slices.Sorted(maps.Keys(object.Properties)) {
		field := object.Properties[name]
		inner, innerPath := field, strings.TrimPrefix(path+"."+name, "spec.")
		if field.Items != nil {
			inner, innerPath = *field.Items.Schema, innerPath+"[]"
		}
		if len(inner.Properties) > 0 {
			inner.Description = field.Description
			sections = append(sections, func() { writeFields(w, innerPath, inner) })
			continue
		}
		kind := typeOf(field)
		if slices.Contains(object.Required, name) {
			kind += ", required"
		}
		fmt.Fprintf(w, "| `%s` | %s | %s |\n", name, kind, sentence(field.Description))
	}
	for _, section := range sections {
		section()
	}
}

func typeOf(field apiextensionsv1.JSONSchemaProps) string {
	switch {
	case field.Items != nil:
		return "list of " + typeOf(*field.Items.Schema)
	case field.AdditionalProperties != nil:
		return "map to " + typeOf(*field.AdditionalProperties.Schema)
	case field.XIntOrString:
		return "size"
	case field.Format == "date-time":
		return "time"
	case strings.Contains(field.Pattern, "h)?"):
		return "duration"
	case field.Enum != nil:
		var words []string
		for _, word := range field.Enum {
			words = append(words, strings.Trim(string(word.Raw), `"`))
		}
		return strings.Join(words, " or ")
	}
	return field.Type
}

// sentence turns a Go comment, which begins with its field's name, into a cell.
func sentence(comment string) string {
	name, rest, _ := strings.Cut(strings.Join(strings.Fields(comment), " "), " ")
	rest = strings.TrimPrefix(strings.TrimPrefix(rest, "is "), "are ")
	if rest == "" {
		return name
	}
	return strings.ToUpper(rest[:1]) + rest[1:]
}
