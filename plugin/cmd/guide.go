package cmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"al.essio.dev/pkg/shellescape"
	"charm.land/huh/v2"

	"github.com/kubectl-gpu/kubectl-gpu/api/hardware"
	"github.com/kubectl-gpu/kubectl-gpu/api/human"
	"github.com/kubectl-gpu/kubectl-gpu/api/reservation"
	"github.com/kubectl-gpu/kubectl-gpu/api/v1alpha1"
	"github.com/kubectl-gpu/kubectl-gpu/plugin/client"
)

// size is a type and a count.
type size struct {
	gpuType *v1alpha1.GPUType
	count   int
}

// guide asks for what the flags leave out, and prints the command that would
// have asked nothing.
func (a *app) guide(ctx context.Context, c *client.Client, f *requestFlags) error {
	var fleet *client.Fleet
	var disks []v1alpha1.Disk
	if err := client.Parallel(func() (err error) {
		fleet, err = c.Fleet(ctx)
		return err
	}, func() (err error) {
		disks, err = c.Disks(ctx, "")
		return err
	}); err != nil {
		return err
	}
	families := familyOptions(fleet)
	if len(families) == 0 {
		return errors.New("this cluster has nothing to reserve")
	}
	family, err := choose(ctx, a, "Which type?", families)
	if err != nil {
		return err
	}
	chosen := size{count: f.GPUs + f.CPUs}
	if f.Type = family; chosen.count == 0 {
		if chosen, err = choose(ctx, a, "How much?", sizeOptions(fleet, family, f.Duration)); err != nil {
			return err
		}
		f.Type = chosen.gpuType.Name
	}
	flags := []string{"-t", f.Type}
	if chosen.gpuType != nil {
		count, flag := &f.GPUs, "-g"
		if chosen.gpuType.Spec.Class == v1alpha1.ClassCPU {
			count, flag = &f.CPUs, "--cpus"
		}
		*count, flags = chosen.count, append(flags, flag, fmt.Sprint(chosen.count))
		if f.Duration == 0 && f.Until.IsZero() {
			if f.Duration, err = choose(ctx, a, "For how long?", durationOptions(fleet, chosen)); err != nil {
				return err
			}
			flags = append(flags, "--duration", human.Duration(f.Duration))
		}
	}
	if f.Disk == "" {
		if f.Disk, err = choose(ctx, a, "Which disk?", diskOptions(disks)); err != nil {
			return err
		}
		flags = append(flags, "--disk", f.Disk)
	}
	typed := os.Args[1:]
	end := cmp.Or(slices.Index(typed, "--")+1, len(typed)+1) - 1
	a.notef("Next time: kubectl gpu %s", shellescape.QuoteCommand(slices.Insert(hideEnvValues(typed), end, flags...)))
	return nil
}

// hideEnvValues keeps secrets off the screen. NAME alone passes on the shell's value.
func hideEnvValues(args []string) []string {
	args = slices.Clone(args)
	for i, arg := range args {
		if arg == "--" {
			break
		}
		if rest, joined := strings.CutPrefix(arg, "--env="); joined {
			name, _, _ := strings.Cut(rest, "=")
			args[i] = "--env=" + name
		} else if i > 0 && (args[i-1] == "--env" || args[i-1] == "-e") {
			args[i], _, _ = strings.Cut(arg, "=")
		}
	}
	return args
}

func familyOptions(fleet *client.Fleet) (options []huh.Option[string]) {
	for _, t := range fleet.Types {
		if family := hardware.Family(t.Name); t.Status.MaxSize > 0 && !slices.ContainsFunc(options, func(o huh.Option[string]) bool { return o.Value == family }) {
			options = append(options, huh.NewOption(fmt.Sprintf("%-14s %d of %d %ss free", family, t.Status.Free, t.Status.Total, t.Spec.Class.Noun()), family))
		}
	}
	return options
}

func startOf(fleet *client.Fleet, s size, duration time.Duration) string {
	expected := fleet.Expected(s.gpuType, s.count, duration)
	if fleet.IsNow(expected) {
		return "free"
	}
	return waitOf(fleet, s.gpuType.Status.OnDemand, expected)
}

// sizeOptions lists whole GPUs, and under them their slices.
func sizeOptions(fleet *client.Fleet, family string, duration time.Duration) (options []huh.Option[size]) {
	for i := range fleet.Types {
		t := &fleet.Types[i]
		for _, windows := range t.Status.Sizes {
			label := human.Count(windows.Size, t.Spec.Class.Noun())
			switch {
			case hardware.Family(t.Name) != family || !windows.Listed || t.Spec.Class == v1alpha1.ClassSlice && windows.Size > 1:
				continue
			case t.Spec.Class == v1alpha1.ClassSlice:
				label = "  slice " + strings.TrimPrefix(t.Name, family+"-mig-")
			case windows.Size > t.Spec.PerNode:
				label += fmt.Sprintf(" (%d nodes)", windows.Size/t.Spec.PerNode)
			}
			s := size{t, windows.Size}
			options = append(options, huh.NewOption(fmt.Sprintf("%-20s %s", label, startOf(fleet, s, duration)), s))
		}
	}
	return options
}

func durationOptions(fleet *client.Fleet, s size) (options []huh.Option[time.Duration]) {
	usual := fleet.Policy.DurationFor(s.gpuType.Spec.Class)
	longest, _ := fleet.Policy.Limits(s.gpuType.Spec.Class)
	choices := []time.Duration{usual, longest, 30 * time.Minute, time.Hour, 2 * time.Hour, 4 * time.Hour, 8 * time.Hour, 12 * time.Hour, 24 * time.Hour}
	slices.Sort(choices)
	for _, d := range slices.Compact(choices) {
		if d >= fleet.Policy.MinDuration.D() && d <= longest {
			options = append(options, huh.NewOption(fmt.Sprintf("%-6s %s", human.Duration(d), startOf(fleet, s, d)), d).Selected(d == usual))
		}
	}
	return options
}

func diskOptions(disks []v1alpha1.Disk) []huh.Option[string] {
	options := []huh.Option[string]{huh.NewOption(reservation.DefaultDisk+" (new)", reservation.DefaultDisk)}
	for _, disk := range disks {
		label := fmt.Sprintf("%s (%s)", disk.Spec.Name, human.Size(disk.Status.Size.Value()))
		if disk.Status.Holder != "" {
			label += ", in use by " + disk.Status.Holder
		}
		switch option := huh.NewOption(label, disk.Spec.Name); {
		case disk.Spec.Deleted:
		case disk.Spec.Name == reservation.DefaultDisk:
			options[0] = option
		default:
			options = append(options, option)
		}
	}
	return append(options, huh.NewOption("none (a temporary home)", reservation.NoDisk))
}
