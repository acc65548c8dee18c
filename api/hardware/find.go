package hardware

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/kubectl-gpu/kubectl-gpu/api/human"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
)

// FindType returns the type that a person means by typed. Case is ignored, and
// "h100-mig-1g" is the smallest slice with that compute share.
func FindType(types []v1alpha1.GPUType, typed string) (*v1alpha1.GPUType, error) {
	name := strings.ToLower(strings.TrimSpace(typed))
	var smallest *v1alpha1.GPUType
	var names []string
	for i := range types {
		t := &types[i]
		if t.Name == name {
			return t, nil
		}
		if t.Name != v1alpha1.ReaderType {
			names = append(names, t.Name)
		}
		if t.Spec.Class == v1alpha1.ClassSlice && strings.HasPrefix(t.Name, name+".") && (smallest == nil || smaller(t, smallest)) {
			smallest = t
		}
	}
	if smallest != nil {
		return smallest, nil
	}
	if len(names) == 0 {
		return nil, errors.New("this cluster has no GPU types; an admin should check that its nodes have GPU labels and a device plugin")
	}
	slices.Sort(names)
	if near := human.Near(name, names); len(near) > 0 {
		return nil, fmt.Errorf("unknown GPU type %q; did you mean %s? `kubectl gpu availability` lists them all", typed, strings.Join(near, " or "))
	}
	return nil, fmt.Errorf("unknown GPU type %q; this cluster has %s", typed, strings.Join(names, ", "))
}

// smaller puts a plain profile before one of the same size with media engines.
func smaller(a, b *v1alpha1.GPUType) bool {
	if c := a.Spec.GPUMemory.Cmp(b.Spec.GPUMemory); c != 0 {
		return c < 0
	}
	return a.Name < b.Name
}
