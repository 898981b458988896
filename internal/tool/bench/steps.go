package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/transport/backend"
	"github.com/warprail/warprail/pkg/gpu"
)

// ways is a set of the kinds of transport that a step runs on.
type ways int

const (
	onMapped ways = 1 << iota
	onBest        // the first network
	onOthers      // each further one
	onNone        // the step uses no transport

	onNetworks = onBest | onOthers
	onBoth     = onMapped | onBest
)

// step is one request in bench all.
type step struct {
	name              string
	on                ways
	initiator, memory string
	Options
	plan *plan
}

const sweep = "4K,256K,4M"

// allSteps is bench all. No two give rows for the same measurement.
var allSteps = []step{
	{name: "queue", on: onNone, initiator: "kernel", Options: Options{Grids: "8x256,full"}},
	{"put", onBest, "kernel", "device", Options{Sizes: sweep, Test: "bandwidth,blocking,beside-host"}, nil},
	{"put", onBest, "kernel", "device", Options{Sizes: "4M", Rails: "1,2"}, nil},
	{"put", onBest, "kernel", "device", Options{Sizes: "256K", Queue: "all"}, nil},
	{"put", onBest, "kernel", "host", Options{Sizes: "4M", Test: "bandwidth,beside-host"}, nil},
	{"pingpong", onBest, "kernel", "device", Options{Sizes: "8", Test: "round-trip,under-gc,beside-host"}, nil},
	{"pingpong", onBest, "kernel", "device", Options{Sizes: "8", Queue: "all"}, nil},
	{"pingpong", onBest, "kernel", "host", Options{}, nil},
	{"rate", onNetworks, "kernel", "host", Options{}, nil},
	{"rate", onBest, "kernel", "device", Options{Pattern: "scattered", Grids: "64x1024"}, nil}, // which leaves an SM free
	{"get", onBest, "kernel", "device", Options{Sizes: "4M"}, nil},
	{"atomic", onBoth, "kernel", "device", Options{}, nil},
	{"ipc", onMapped, "kernel", "device", Options{Grids: "1x512,16x512,fullx512"}, nil},
	{"paged", onBoth, "kernel", "device", Options{Grids: "16x256"}, nil},
	{"stream", onBoth, "kernel", "device", Options{Sizes: "8"}, nil},
	{benchBarrier, onBoth, "kernel", "device", Options{Grids: "1x1"}, nil},
	{benchAllReduce, onBoth, "kernel", "device", Options{Sizes: "8,1M"}, nil},
	{benchAllToAll, onBoth, "kernel", "device", Options{Sizes: "4K,1M"}, nil},
	{benchMoE, onMapped, "kernel", "device", Options{}, nil},

	{"put", onBest, "host", "device", Options{Sizes: "4M"}, nil},
	{"write", onBest, "host", "device", Options{Sizes: "8,1M"}, nil},

	{name: "queue", on: onNone, initiator: "host"},
	{"put", onNetworks, "host", "host", Options{Sizes: sweep}, nil},
	{"put", onBest, "host", "host", Options{Sizes: "4M", Rails: "1,2"}, nil},
	{"pingpong", onNetworks, "host", "host", Options{}, nil},
	{"rate", onNetworks | onMapped, "host", "host", Options{}, nil},
	{"write", onNetworks, "host", "host", Options{Sizes: "8,1M"}, nil},
	{"sendrecv", onBest, "host", "host", Options{Sizes: "8,64K"}, nil},
	{"get", onBest, "host", "host", Options{Sizes: "4M"}, nil},
	{"atomic", onBoth, "host", "host", Options{}, nil},
	{"ipc", onMapped, "host", "host", Options{}, nil},
	{"paged", onBoth, "host", "host", Options{}, nil},
	{benchBarrier, onBoth, "host", "host", Options{}, nil},
	{benchAllReduce, onBoth, "host", "host", Options{Sizes: "8,1M"}, nil},
	{benchAllToAll, onBoth, "host", "host", Options{Sizes: "4K,1M"}, nil},
}

// String names the step in a note.
func (s step) String() string {
	words := []string{s.initiator + "-initiated"}
	if s.memory != "" {
		words = append(words, s.memory+" memory")
	}
	if s.Transport != "" {
		words = append(words, s.Transport)
	}
	if s.Rails != "" {
		words = append(words, "rails "+s.Rails)
	}
	if s.Queue != "" {
		words = append(words, "each queue")
	}
	return fmt.Sprintf("%s (%s)", s.name, strings.Join(words, "; "))
}

// UsableGPUs lists the GPUs that the settings allow, or says why there is none.
func UsableGPUs(env config.Settings) ([]gpu.Info, error) {
	if ordinal, _ := config.ParseGPU(env.GPU); ordinal == config.GPUNone { // checked with the settings
		return nil, fmt.Errorf("a GPU is %w: %s is none", errs.ErrNotSupported, config.EnvGPU)
	}
	return gpu.Devices()
}

// unavailable says why a rank cannot have each of "gpu", "nvrtc" and the transports.
type unavailable map[string]string

// networks are those that bench all looks for, the best first.
var networks = []string{"fabric:efa", "verbs", "fabric:efa-direct", "fabric:verbs", "fabric:tcp", "fabric:shm"}

// survey returns what any rank lacks.
func (s *suite) survey(ctx context.Context) (unavailable, error) {
	mine := unavailable{}
	if _, err := UsableGPUs(s.env); err != nil {
		mine["gpu"] = err.Error()
	} else if _, _, err := gpu.NVRTCVersion(); err != nil {
		mine["nvrtc"] = err.Error()
	}
	for _, status := range backend.Probe() {
		if !status.Available {
			mine[status.Transport] = status.Reason
		}
	}
	if s.group.LocalSize() < s.group.Size() {
		mine[backend.IPC], mine["fabric:shm"] = "the job spans hosts", "the job spans hosts"
	}
	all, err := gatherJSON(ctx, s.member, mine)
	job := unavailable{}
	for _, theirs := range all {
		for what, why := range theirs {
			job[what] = cmp.Or(job[what], why)
		}
	}
	return job, err
}

// transports gives each transport to use its kind. One that was named must be there.
func (s *suite) transports(lacks unavailable) (names []string, kinds map[string]ways, err error) {
	for _, setup := range s.setups {
		if setup.transport != backend.Auto && !slices.Contains(names, setup.transport) {
			if why := lacks[setup.transport]; why != "" {
				return nil, nil, fmt.Errorf("bench all: %s: %s", setup.transport, why)
			}
			names = append(names, setup.transport)
		}
	}
	if names == nil {
		for _, name := range append([]string{backend.IPC}, networks...) {
			if why := lacks[name]; why != "" {
				s.skip(name, why)
			} else {
				names = append(names, name)
			}
		}
	}
	kinds, next := map[string]ways{"": onNone}, onBest
	for _, name := range names {
		kinds[name] = onMapped
		if name != backend.IPC {
			kinds[name], next = next, onOthers
		}
	}
	return append(names, ""), kinds, nil
}

// choose plans the steps that were asked for and can run, and notes why the others cannot.
func (s *suite) choose(ctx context.Context) (steps []step, err error) {
	lacks, err := s.survey(ctx)
	if err != nil {
		return nil, err
	}
	names, kinds, err := s.transports(lacks)
	if err != nil {
		return nil, err
	}
	for _, step := range allSteps {
		if s.initiator != "auto" && s.initiator != step.initiator || s.named.memory && s.memory.String() != cmp.Or(step.memory, "host") ||
			step.Rails != "" && (s.asked.Rails != "" || s.env.Rails != "auto") {
			continue
		}
		on := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return kinds[name]&step.on == 0 })
		switch kernel := step.initiator == "kernel"; {
		case kernel && lacks["gpu"]+lacks["nvrtc"] != "":
			s.skip(step.name+" from kernels", cmp.Or(lacks["gpu"], lacks["nvrtc"]))
		case step.memory == "device" && lacks["gpu"] != "":
			s.skip(step.name+" in device memory", lacks["gpu"])
		case step.on != onNone && s.pes < 2:
			s.skip(step.name, "the job has one PE")
		case len(on) == 0 && step.on == onMapped:
			s.skip(step.name, "no transport in use maps the peers")
		case len(on) == 0:
			s.skip(step.name, "no transport in use is a network")
		default:
			for _, step.Transport = range on {
				step.plan, err = s.planStep(step)
				if err != nil { // such as a job that moe's experts do not divide over
					s.skip(step.String(), err.Error())
				} else {
					steps = append(steps, step)
				}
			}
		}
	}
	return steps, nil
}

func (s *suite) planStep(step step) (*plan, error) {
	o, asked := step.Options, s.asked
	o.Initiator, o.Count, o.Repeats, o.NoPin, o.Notes, o.skew = step.initiator, asked.Count, asked.Repeats, asked.NoPin, asked.Notes, asked.skew
	if asked.Progress != nil {
		o.Progress = s.show
	}
	o.Transport = cmp.Or(o.Transport, backend.Auto)
	if step.on != onNone {
		o.PEs, o.Memory = asked.PEs, step.memory
	}
	if step.on != onNone && step.Transport != backend.IPC {
		o.Rails, o.Policy = cmp.Or(o.Rails, asked.Rails), asked.Policy
	}
	if asked.Sizes != "" && !benchmarks[slices.Index(Names(), step.name)].fixed {
		o.Sizes = asked.Sizes
	}
	p, err := newPlan(step.name, o)
	if err != nil {
		return nil, err
	}
	if step.name == "stream" && slices.ContainsFunc(p.sizes, func(size int) bool { return size%8 != 0 }) {
		return nil, errors.New("its sizes are multiples of 8")
	}
	p.length = briefRepeat
	if p.bare() {
		p.named.sizes = false // a size beyond the transport's limit is only left out
	}
	return p, nil
}
