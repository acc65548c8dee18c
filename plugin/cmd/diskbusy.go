package cmd

import (
	"cmp"
	"context"
	"strings"

	"charm.land/huh/v2"

	"github.com/kubectl-gpu/kubectl-gpu/api/reservation"
	"github.com/kubectl-gpu/kubectl-gpu/plugin/client"
)

// avoidBusyDisk changes a request whose disk is taken, as the flag or the person says.
func (a *app) avoidBusyDisk(ctx context.Context, c *client.Client, r client.Request, choice string, refusal error) (client.Request, error) {
	name := cmp.Or(strings.ToLower(r.Disk), reservation.DefaultDisk)
	const other = "disk "
	if choice == "" && a.interactive() {
		disks, err := c.Disks(ctx, "")
		if err != nil {
			return r, err
		}
		options := []huh.Option[string]{huh.NewOption("Wait for it", "wait"), huh.NewOption("Use a fresh clone of it", "clone")}
		for _, disk := range disks {
			if viewOf(&disk).State != "Deleted" && disk.Status.Holder == "" && disk.Spec.Name != name {
				options = append(options, huh.NewOption("Use disk "+disk.Spec.Name, other+disk.Spec.Name))
			}
		}
		holder, _, _ := strings.Cut(client.Explain(refusal).Error(), ". ")
		if choice, err = choose(ctx, a, strings.ToUpper(holder[:1])+holder[1:]+".", append(options, huh.NewOption("Use no disk", other+reservation.NoDisk))); err != nil {
			return r, err
		}
	}
	switch {
	case choice == "wait":
		r.WaitForDisk = true
	case choice == "clone":
		disk, err := c.FindDisk(ctx, name)
		if err == nil {
			disk, err = c.CloneDisk(ctx, disk, "")
		}
		if err == nil {
			disk, err = a.awaitDisk(ctx, c, disk)
		}
		if err != nil {
			return r, err
		}
		r.Disk = disk.Spec.Name
		a.notef("Using a new disk, %s, cloned from %s. It stays until you delete it.", r.Disk, name)
	case strings.HasPrefix(choice, other):
		r.Disk = strings.TrimPrefix(choice, other)
	default:
		return r, refusal
	}
	return r, nil
}
