package cmd

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kubectl-gpu/kubectl-gpu/api/build"
	"github.com/kubectl-gpu/kubectl-gpu/api/human"
	"github.com/kubectl-gpu/kubectl-gpu/plugin/client"
)

// requestFlags are the flags that say what to reserve.
type requestFlags struct {
	client.Request
	at, until  string
	like       string
	ifDiskBusy string
	dockerfile string
	gpuMemory  int64
	env        []string
	keySources []string
	source     build.Context
	cmd        *cobra.Command
}

func (f *requestFlags) add(cmd *cobra.Command) {
	f.cmd = cmd
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVarP(&f.Type, "gpu-type", "t", "", "the `TYPE` of GPU, slice or CPU, as availability lists them")
	addFlag(cmd, &f.GPUs, "gpus", "g", "N", "how many GPUs (default 1); a multiple of a node's GPUs takes whole nodes", parseCount)
	addFlag(cmd, &f.CPUs, "cpus", "", "N", "how many CPUs, for a CPU type (default 1)", parseCount)
	addFlag(cmd, &f.gpuMemory, "gpu-memory", "", "SIZE", "pick the smallest slice or GPU with this much memory that can start soonest", human.ParseSize)
	addDurationFlags(cmd, &f.Duration, "how long")
	flags.StringVar(&f.until, "until", "", "end at this local `TIME`, however late the start (18:00, \"tomorrow 9am\")")
	flags.StringVar(&f.at, "at", "", "book a start at this local `TIME`, and never earlier")
	flags.StringVar(&f.like, "like", "", "repeat the options of the live or past reservation `NAME`")
	flags.StringVar(&f.Disk, "disk", "", "the `DISK` for /home/dev, or none for a temporary home (default: your disk named default)")
	addFlag(cmd, &f.ifDiskBusy, "if-disk-busy", "", "wait|clone|fail", "what to do if another reservation has the disk (default: ask, or fail)", oneOf("wait", "clone", "fail"))
	flags.StringVar(&f.Repo, "repo", "", "clone this `URL` or mirror into the home, through the git cache")
	flags.StringVar(&f.Ref, "ref", "", "the `REF` to check out: a branch, tag, commit or pr/N")
	flags.StringVar(&f.Image, "image", "", "the container `IMAGE` (default: the cluster's)")
	flags.StringVar(&f.dockerfile, "dockerfile", "", "build the image from the Dockerfile at `PATH`, with the files beside it")
	flags.StringArrayVarP(&f.env, "env", "e", nil, "set a private variable, as `NAME=VALUE`, or NAME to pass on your own")
	flags.StringArrayVar(&f.keySources, "ssh-key", nil, "also accept the public keys in `FILE`, or those of github:NAME")
	addFlag(cmd, &f.NodeAffinity, "node-selector", "", "SELECTOR", "use only nodes with these labels", client.ParseNodeSelector)
	flags.BoolVar(&f.Jupyter, "jupyter", false, "start JupyterLab, and forward it to this machine")
	flags.BoolVar(&f.Profiling, "profiling", false, "add the capabilities that Nsight, gdb and py-spy need")
	flags.BoolVar(&f.Spot, "spot", false, "also use spot nodes, which the cloud can take back at any time")
	cmd.MarkFlagsMutuallyExclusive("hours", "duration", "until")
	cmd.MarkFlagsMutuallyExclusive("image", "dockerfile")
	cmd.MarkFlagsMutuallyExclusive("gpus", "cpus")
	cmd.MarkFlagsMutuallyExclusive("gpu-memory", "cpus")
}

// parseRequest reads the flags that need no cluster, and the user's defaults.
func (a *app) parseRequest(f *requestFlags) (err error) {
	settings, err := readSettings()
	if err != nil {
		return err
	}
	if f.like == "" {
		if f.gpuMemory == 0 {
			f.Type = cmp.Or(f.Type, settings["type"])
		}
		f.Image, f.Disk = cmp.Or(f.Image, settings["image"]), cmp.Or(f.Disk, settings["disk"])
		if hours := settings["hours"]; hours != "" && f.Duration == 0 && f.until == "" {
			if f.Duration, err = parseHours(hours); err != nil {
				return fmt.Errorf("your default hours: %w", err)
			}
		}
	}
	if f.needsGuide() && !a.interactive() {
		return usagef("name a type with -t; `kubectl gpu availability` lists them")
	}
	if f.dockerfile != "" {
		if f.source, err = findDockerfile(f.dockerfile); err != nil {
			return err
		}
	}
	now := a.now()
	if f.at != "" {
		if f.At, err = human.ParseTime(f.at, now, now); err != nil {
			return usagef("--at: %w", err)
		}
	}
	if f.until != "" {
		if f.Until, err = human.ParseTime(f.until, now, cmp.Or(f.At, now)); err != nil {
			return usagef("--until: %w", err)
		}
	}
	f.Env, err = parseEnv(f.env)
	return err
}

func (f *requestFlags) needsGuide() bool { return f.Type == "" && f.like == "" && f.gpuMemory == 0 }

const (
	maxEnvVariables = 500
	// maxEnvValue is the most that Linux passes to a program in one variable.
	maxEnvValue = 120 << 10
)

var envName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]{0,252}$`)

func parseEnv(entries []string) (map[string]string, error) {
	if len(entries) > maxEnvVariables {
		return nil, usagef("--env can be given at most %d times", maxEnvVariables)
	}
	env := map[string]string{}
	for _, entry := range entries {
		name, value, given := strings.Cut(entry, "=")
		if name = strings.TrimSpace(name); !given {
			value, given = os.LookupEnv(name)
		}
		switch {
		case !envName.MatchString(name):
			// The entry is not quoted back, since it may be a secret that lost its name.
			return nil, usagef("--env takes NAME=VALUE, where NAME has letters, digits and underscores")
		case !given:
			return nil, usagef("--env %s has no value, and %[1]s is not set here", name)
		case name == "HOME":
			return nil, usagef("--env cannot set HOME, which is always /home/dev")
		case len(value) > maxEnvValue:
			return nil, usagef("--env %s is over %d KiB; copy it in as a file", name, maxEnvValue>>10)
		}
		env[name] = value
	}
	return env, nil
}

// resolve completes the request with what only the cluster, or GitHub, knows.
func (a *app) resolve(ctx context.Context, c *client.Client, f *requestFlags) (client.Request, error) {
	if f.needsGuide() {
		if err := a.guide(ctx, c, f); err != nil {
			return client.Request{}, err
		}
	}
	r := f.Request
	r.WaitForDisk = f.ifDiskBusy == "wait"
	var err error
	if r.SSHKeys, err = readKeys(ctx, f.keySources); err != nil {
		return r, err
	}
	if f.like != "" {
		if r, err = f.overLike(ctx, c, r); err != nil {
			return r, err
		}
	}
	if f.gpuMemory > 0 {
		fleet, err := c.Fleet(ctx)
		if err != nil {
			return r, err
		}
		duration := r.Duration
		if !r.Until.IsZero() {
			duration = r.Until.Sub(cmp.Or(r.At, fleet.Now))
		}
		t, err := fleet.Fit(f.Type, f.gpuMemory, max(r.GPUs, 1), duration)
		if err != nil {
			return r, err
		}
		r.Type = t.Name
		a.notef("Chose %s (%s): the smallest that holds %s, among those that can start soonest.", t.Name, human.Size(t.Spec.GPUMemory.Value()), human.Size(f.gpuMemory))
	}
	return r, nil
}

// overLike fills in what the flags leave out from another reservation.
func (f *requestFlags) overLike(ctx context.Context, c *client.Client, r client.Request) (client.Request, error) {
	box, err := c.Find(ctx, f.like)
	if err != nil {
		return r, err
	}
	if missing := slices.DeleteFunc(slices.Clone(box.Options.EnvNames), func(name string) bool { _, given := r.Env[name]; return given }); len(missing) > 0 {
		return r, fmt.Errorf("%s had private variables, whose values are not kept; give them again with --env %s", box.Name, strings.Join(missing, " --env "))
	}
	like := client.Like(box)
	if !c.Owns(box) {
		// Another person's keys and disk are not part of what is being copied.
		like.SSHKeys, like.Disk = nil, ""
	}
	r.Type, r.Image, r.Disk = cmp.Or(r.Type, like.Type), cmp.Or(r.Image, like.Image), cmp.Or(r.Disk, like.Disk)
	r.NodeAffinity, r.SSHKeys = cmp.Or(r.NodeAffinity, like.NodeAffinity), append(r.SSHKeys, like.SSHKeys...)
	if r.Repo == "" {
		r.Repo, r.Ref = like.Repo, cmp.Or(r.Ref, like.Ref)
	}
	if r.GPUs+r.CPUs == 0 {
		r.GPUs, r.CPUs = like.GPUs, like.CPUs
	}
	if r.Until.IsZero() {
		r.Duration = cmp.Or(r.Duration, like.Duration)
	}
	if !f.cmd.Flags().Changed("jupyter") {
		r.Jupyter = like.Jupyter
	}
	if !f.cmd.Flags().Changed("profiling") {
		r.Profiling = like.Profiling
	}
	if !f.cmd.Flags().Changed("spot") {
		r.Spot = like.Spot
	}
	return r, nil
}

func readKeys(ctx context.Context, sources []string) ([]string, error) {
	reader := client.KeyReader{GitHub: strings.TrimSuffix(cmp.Or(os.Getenv("GITHUB_SERVER_URL"), "https://github.com"), "/")}
	var all []string
	for _, source := range sources {
		keys, err := reader.Read(ctx, source)
		if err != nil {
			return nil, err
		}
		all = append(all, keys...)
	}
	return all, nil
}
