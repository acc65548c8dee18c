package podinfo

import (
	"fmt"
	"testing"
)

func FuzzParseMap(f *testing.F) {
	f.Add("line\n\"quoted\" = \xff")
	f.Fuzz(func(t *testing.T, value string) {
		_, _ = parseMap(value)
		// This is how the kubelet writes the file.
		if got, err := parseMap(fmt.Sprintf("a=%q\nb=%q", value, "next")); err != nil || got["a"] != value || got["b"] != "next" {
			t.Errorf("%q read as %q, %v", value, got, err)
		}
	})
}
