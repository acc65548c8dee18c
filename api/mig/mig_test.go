package mig

import (
	"maps"
	"reflect"
	"strings"
	"testing"
)

// everyCut calls f with each cut of up to one more slice of a shape than could fit.
func everyCut(shape int, c Cut, f func(Cut)) {
	if shape == len(c) {
		f(c)
		return
	}
	for c[shape] = 0; c[shape] <= Most(shape)+1; c[shape]++ {
		everyCut(shape+1, c, f)
	}
}

// The placements that `nvidia-smi mig -lgipp` prints on an A100 and an H100.
var placements = []string{"0 1 2 3 4 5 6", "01 23 45 67", "01 23 45", "0123 4567", "0123", "01234567"}

func TestLegalAgreesWithAnExhaustiveSearch(t *testing.T) {
	type placement struct {
		shape int
		cells string
	}
	var all []placement
	for shape, line := range placements {
		for cells := range strings.FieldsSeq(line) {
			all = append(all, placement{shape, cells})
		}
	}
	legal := map[Cut]bool{}
subsets:
	for subset := range 1 << len(all) {
		var c Cut
		taken := ""
		for i, p := range all {
			if subset>>i&1 == 0 {
				continue
			}
			if strings.ContainsAny(taken, p.cells) {
				continue subsets
			}
			c, taken = c.With(p.shape), taken+p.cells
		}
		legal[c] = true
	}
	everyCut(0, Cut{}, func(c Cut) {
		if c.Legal() != legal[c] {
			t.Errorf("Legal says %v of %v", c.Legal(), c)
		}
	})
}

func TestNVIDIAsLayouts(t *testing.T) {
	// The all-PROFILE and all-balanced layouts of mig-parted's default configuration.
	for product, layouts := range map[string][]map[string]int{
		"NVIDIA-A100-SXM4-40GB": {{"1g.5gb": 7}, {"1g.10gb": 4}, {"2g.10gb": 3}, {"3g.20gb": 2}, {"4g.20gb": 1}, {"7g.40gb": 1}, {"1g.5gb": 2, "2g.10gb": 1, "3g.20gb": 1}},
		"A100-SXM4-80GB":        {{"1g.10gb": 7}, {"1g.20gb": 4}, {"1g.10gb": 2, "2g.20gb": 1, "3g.40gb": 1}},
		"NVIDIA-H100-80GB-HBM3": {{"1g.10gb": 7}, {"1g.20gb": 4}, {"2g.20gb": 3}, {"3g.40gb": 2}, {"4g.40gb": 1}, {"7g.80gb": 1}, {"1g.10gb": 2, "2g.20gb": 1, "3g.40gb": 1}},
		"NVIDIA-H200":           {{"1g.18gb": 7}, {"1g.35gb": 4}, {"2g.35gb": 3}, {"3g.71gb": 2}, {"4g.71gb": 1}, {"7g.141gb": 1}, {"1g.18gb": 2, "2g.35gb": 1, "3g.71gb": 1}},
		"NVIDIA-B200":           {{"1g.23gb": 7}, {"1g.45gb": 4}, {"2g.45gb": 3}, {"3g.90gb": 2}, {"4g.90gb": 1}, {"7g.180gb": 1}, {"1g.23gb": 2, "2g.45gb": 1, "3g.90gb": 1}},
	} {
		layout, err := ModelOf(product).Parse(8, layouts)
		if err != nil || !reflect.DeepEqual(layout.Sliced(), layouts) {
			t.Errorf("%s: got %v, %v", product, layout.Sliced(), err)
		}
	}
	for _, product := range []string{"NVIDIA-H100-NVL", "NVIDIA-GB200", "NVIDIA-GH200-480GB", "NVIDIA-A10G", "Tesla-T4", ""} {
		if ModelOf(product) != nil {
			t.Errorf("%q was given a geometry", product)
		}
	}
}

func TestParse(t *testing.T) {
	balanced := map[string]int{" 1G": 2, "2g": 1, "3g.90gb": 1}
	layout, err := b200.Parse(8, []map[string]int{balanced, balanced})
	want := map[string]int{WholeResource: 6, ResourcePrefix + "1g.23gb": 4, ResourcePrefix + "2g.45gb": 2, ResourcePrefix + "3g.90gb": 2}
	if err != nil || !maps.Equal(layout.Devices(), want) {
		t.Errorf("got %v, %v", layout.Devices(), err)
	}
	for want, sliced := range map[string][]map[string]int{
		"does not fit":   {{"3g": 2, "1g": 1}},
		"is empty":       {{}},
		"no profile":     {{"1g.10gb": 1}},
		"holds 0 to 7":   {{"1g": -1}},
		"the node has 2": {balanced, balanced, balanced},
	} {
		if _, err := b200.Parse(2, sliced); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%v: got %v, want %q", sliced, err, want)
		}
	}
}
