package client

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-gpu/kubectl-gpu/api/clientset"
	"github.com/kubectl-gpu/kubectl-gpu/api/hardware"
	"github.com/kubectl-gpu/kubectl-gpu/api/human"
	"github.com/kubectl-gpu/kubectl-gpu/api/keys"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
)

// Fleet is what the cluster offers, at one moment.
type Fleet struct {
	Types  []v1alpha1.GPUType
	Policy v1alpha1.GPUPolicySpec
	// Stale is set when the scheduler is not running.
	Stale bool
	Now   time.Time
}

// Fleet reads the types, the policy and the scheduler's health in one round trip.
func (c *Client) Fleet(ctx context.Context) (*Fleet, error) {
	fleet := &Fleet{}
	err := Parallel(func() error {
		types, err := c.Custom.Types.List(ctx, metav1.ListOptions{})
		if err == nil {
			fleet.Types = slices.DeleteFunc(types.Items, func(t v1alpha1.GPUType) bool { return t.Name == v1alpha1.ReaderType })
		}
		return err
	}, func() (err error) {
		fleet.Policy, err = c.Policy(ctx)
		return err
	}, func() error {
		running, err := c.IsRunning(ctx, keys.SchedulerLease)
		fleet.Stale = !running
		return err
	})
	fleet.Now = c.Now()
	return fleet, err
}

// IsRunning reports whether a component holds its lease.
func (c *Client) IsRunning(ctx context.Context, name string) (bool, error) {
	lease, err := c.Core.CoordinationV1().Leases(keys.SystemNamespace).Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return false, nil
	}
	return err == nil && clientset.IsHeld(lease, c.Now()), err
}

// Availability is when one type could be had, for one duration.
type Availability struct {
	Type         string `json:"type"`
	Architecture string `json:"architecture,omitempty"`
	// GPUMemory is in bytes.
	GPUMemory   int64 `json:"gpuMemory,omitempty"`
	Total       int   `json:"total"`
	Free        int   `json:"free"`
	Unavailable int   `json:"unavailable"`
	// Spot counts the units that only --spot can have.
	Spot int `json:"spot,omitempty"`
	// OnDemand says how more can come to be, if they can.
	OnDemand string            `json:"onDemand,omitempty"`
	Outages  []v1alpha1.Outage `json:"outages,omitempty"`
	// Largest is the largest request that would start now.
	Largest   int         `json:"largest"`
	Queued    int         `json:"queued"`
	UpdatedAt metav1.Time `json:"updatedAt"`
	Stale     bool        `json:"stale,omitempty"`
	// Seconds is the duration that the starts are for.
	Seconds int64  `json:"seconds"`
	Sizes   []Size `json:"sizes"`
}

// Size is when a request of one size would start.
type Size struct {
	GPUs int `json:"gpus"`
	// ExpectedStart is null when none can be foreseen.
	ExpectedStart *metav1.Time `json:"expectedStart"`
	// NowForSeconds is set when only a shorter request would start now.
	NowForSeconds int64 `json:"nowForSeconds,omitempty"`
}

// Availability describes one type, or all of them when typed is empty. A zero
// duration means the policy's default.
func (f *Fleet) Availability(typed string, duration time.Duration) ([]Availability, error) {
	types := f.Types
	if typed != "" {
		t, err := hardware.FindType(types, typed)
		if err != nil {
			return nil, err
		}
		types = []v1alpha1.GPUType{*t}
	}
	all := []Availability{}
	var limit time.Duration
	for _, t := range types {
		longest := f.Policy.Longest(t.Spec.Class)
		limit = max(limit, longest)
		duration := cmp.Or(duration, f.Policy.DurationFor(t.Spec.Class))
		if duration > longest || t.Status.MaxSize == 0 && t.Status.Queued == 0 && typed == "" {
			continue
		}
		a := Availability{
			Type: t.Name, Architecture: cmp.Or(t.Spec.Architecture, t.Spec.CPUArchitecture), GPUMemory: t.Spec.GPUMemory.Value(),
			Total: t.Status.Total, Free: t.Status.Free, Unavailable: t.Status.Unavailable, Queued: t.Status.Queued,
			Spot: t.Status.Spot, OnDemand: t.Status.OnDemand, Outages: t.Status.Outages,
			UpdatedAt: t.Status.UpdatedAt, Stale: f.Stale, Seconds: int64(duration.Seconds()), Sizes: []Size{},
		}
		for _, windows := range t.Status.Sizes {
			size := f.lookUp(windows, duration)
			if f.IsNow(size) {
				a.Largest = size.GPUs
			}
			if windows.Listed {
				a.Sizes = append(a.Sizes, size)
			}
		}
		all = append(all, a)
	}
	if len(types) > 0 && duration > limit {
		return nil, fmt.Errorf("%s is too long; the longest reservation is %s", human.Duration(duration), human.Duration(limit))
	}
	return all, nil
}

// IsNow reports whether a size would start at once.
func (f *Fleet) IsNow(size Size) bool {
	return size.ExpectedStart != nil && !size.ExpectedStart.After(f.Now)
}

// lookUp finds the first window that is long enough.
func (f *Fleet) lookUp(windows v1alpha1.SizeWindows, duration time.Duration) Size {
	size := Size{GPUs: windows.Size}
	for _, w := range windows.Windows {
		start := f.Now
		if w.Start != nil && w.Start.After(start) {
			start = w.Start.Time
		}
		if w.End == nil || w.End.Sub(start) >= duration {
			size.ExpectedStart = &metav1.Time{Time: start}
			break
		}
		// Rounded down, so that it still fits by the time that it is typed.
		length := w.End.Sub(start) - time.Second
		if length > 2*time.Minute {
			length = (length - 30*time.Second).Truncate(time.Minute)
		}
		if w.Start == nil && length >= max(f.Policy.MinDuration.D(), time.Second) {
			size.NowForSeconds = int64(length.Seconds())
		}
	}
	return size
}

// Expected returns when count units of a type would start. For a size that is
// not published it answers for the next larger one.
func (f *Fleet) Expected(t *v1alpha1.GPUType, count int, duration time.Duration) Size {
	for _, windows := range t.Status.Sizes {
		if windows.Size >= count {
			return f.lookUp(windows, cmp.Or(duration, f.Policy.DurationFor(t.Spec.Class)))
		}
	}
	return Size{GPUs: count}
}

// Fit returns the smallest slice or GPU with at least memory bytes, among those
// of which count could start soonest. A family, if named, limits the choice to
// that type and its slices.
func (f *Fleet) Fit(family string, memory int64, count int, duration time.Duration) (*v1alpha1.GPUType, error) {
	if family != "" {
		t, err := hardware.FindType(f.Types, family)
		if err != nil {
			return nil, err
		}
		family = t.Name
	}
	var fitting []*v1alpha1.GPUType
	var largest *v1alpha1.GPUType
	for i := range f.Types {
		t := &f.Types[i]
		if t.Spec.Class == v1alpha1.ClassCPU || count > t.Status.MaxSize || count > t.Spec.PerNode && count%t.Spec.PerNode != 0 ||
			family != "" && t.Name != family && !strings.HasPrefix(t.Name, family+"-mig-") {
			continue
		}
		if largest == nil || t.Spec.GPUMemory.Cmp(largest.Spec.GPUMemory) > 0 {
			largest = t
		}
		if t.Spec.GPUMemory.Value() >= memory {
			fitting = append(fitting, t)
		}
	}
	switch {
	case largest == nil:
		return nil, fmt.Errorf("no type can give %s; `kubectl gpu availability` shows what there is", human.Count(count, "GPU"))
	case fitting == nil:
		return nil, fmt.Errorf("no GPU holds %s; the largest is %s, with %s", human.Size(memory), largest.Name, human.Size(largest.Spec.GPUMemory.Value()))
	}
	start := func(t *v1alpha1.GPUType) time.Time {
		if expected := f.Expected(t, count, duration).ExpectedStart; expected != nil {
			return expected.Time
		}
		return f.Now.AddDate(100, 0, 0)
	}
	return slices.MinFunc(fitting, func(a, b *v1alpha1.GPUType) int {
		return cmp.Or(start(a).Compare(start(b)), a.Spec.GPUMemory.Cmp(b.Spec.GPUMemory), cmp.Compare(a.Name, b.Name))
	}), nil
}

// Timelines returns the plan for a type's nodes.
func (c *Client) Timelines(ctx context.Context, gpuType string) ([]v1alpha1.Timeline, error) {
	plan, err := c.Custom.Plans.Get(ctx, gpuType+v1alpha1.OutlookSuffix, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return plan.Timelines, nil
}
