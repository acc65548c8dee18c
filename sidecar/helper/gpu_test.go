package helper

import (
	"strings"
	"testing"
)

func TestANearlyFullDiskIsWarnedOf(t *testing.T) {
	at := func(used int64) string {
		return fullness("data", func() (int64, int64) { return used << 30, 100 << 30 })
	}
	if quiet, loud := at(89), at(95); quiet != "" || !strings.Contains(loud, "95% full") || !strings.Contains(loud, "disk resize data ") {
		t.Errorf("got %q and %q", quiet, loud)
	}
}
