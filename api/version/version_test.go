package version

import "testing"

func TestMismatch(t *testing.T) {
	for pair, want := range map[[2]string]bool{
		{"v0.2.0", "v0.2.7"}: false, {"v0.2.0", "v0.3.0"}: true, {"v1.2.0", "v0.2.0"}: true, {"v0.2.1-3-gabc", "v0.2.0"}: false,
		{"dev", "v0.2.0"}: false, {"v0.2.0", ""}: false, {"v0.0.0-20300101000000-abc", "v0.2.0"}: false,
	} {
		if got := Mismatch(pair[0], pair[1]); (got != "") != want {
			t.Errorf("%v: got %q", pair, got)
		}
	}
}
