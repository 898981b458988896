package core

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/config/logs"
	"github.com/warprail/warprail/internal/device"
	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/topology"
	"github.com/warprail/warprail/internal/transport"
	"github.com/warprail/warprail/internal/transport/backend"
)

// Config is the user's settings. shmem.Config documents them, and converts to this type, so the two have
// the same fields in the same order.
type Config struct {
	Transport, Rails, RailPolicy, GPUDirect, Queue, ProxyCPU string
	HeapSize, HostHeapSize                                   uint64
	Timeout, PeerTimeout                                     time.Duration
	ReportSignal, GPU                                        string
	MaxSMs                                                   int
	Spin                                                     bool
	Interface, NICs                                          string
	TrafficClass, ServiceLevel, PartitionKey, QueuePairs     int
	Logger                                                   *slog.Logger
}

// nicChoice is the part of the settings that concerns RDMA NICs.
func (c *Config) nicChoice() config.NICChoice {
	return config.NICChoice{
		Allowed: c.NICs, TrafficClass: c.TrafficClass, ServiceLevel: c.ServiceLevel, PartitionKey: c.PartitionKey, QueuePairs: c.QueuePairs,
	}
}

// Options are what a front end, pkg/shmem or the C library, adds to the user's settings.
type Options struct {
	// OpenGPU, if not nil, is called with the ordinal of the PE's GPU. Its result becomes Heaps.GPUHandle.
	OpenGPU func(ordinal int) (any, error)
	// HostHeapFile makes the host heap a file that can be mapped again, even if no peer maps it.
	HostHeapFile bool
	// ExtraHostHeap is added to a cap on the host heap.
	ExtraHostHeap uint64
}

// Hooks replace parts of a PE in tests. A zero field leaves the real part in place.
type Hooks struct {
	Endpoint  func(rank int) transport.Endpoint
	Host      func(rank int) string // the job then has both mapped PEs and a network
	GPU       func(rank int) device.GPU
	RingSlots int
}

type hooksKey struct{}

// WithHooks returns a context under which PEs open with those hooks, through any front end.
func WithHooks(ctx context.Context, hooks Hooks) context.Context {
	return context.WithValue(ctx, hooksKey{}, hooks)
}

// plan is a Config with nothing left open.
type plan struct {
	Config
	Options
	hooks        Hooks
	env          config.Settings
	logQueue     *logs.Queue // behind Logger
	transport    backend.Spec
	gpu          int
	pinning      topology.Pinning
	reportSignal os.Signal // nil for none
	siblings     []*PE     // the whole job, if it is in this process
}

// newPlan applies the environment to c, except for the variables in ignored.
func newPlan(ctx context.Context, c Config, options Options, ignored ...string) (*plan, error) {
	for name, set := range map[string]bool{
		config.EnvHeapSize: c.HeapSize != 0, config.EnvHostHeapSize: c.HostHeapSize != 0,
		config.EnvTimeout: c.Timeout != 0, config.EnvGPU: c.GPU != "",
		config.EnvRails: c.Rails != "", config.EnvRailPolicy: c.RailPolicy != "",
		config.EnvGPUDirect: c.GPUDirect != "", config.EnvProxyCPU: c.ProxyCPU != "",
		config.EnvPeerTimeout: c.PeerTimeout != 0, config.EnvReportSignal: c.ReportSignal != "",
		config.EnvQueue: c.Queue != "", config.EnvMaxSMs: c.MaxSMs != 0, config.EnvSpin: c.Spin, config.EnvLog: c.Logger != nil,
	} {
		if set {
			ignored = append(ignored, name)
		}
	}
	ignored = slices.AppendSeq(ignored, maps.Keys(c.nicChoice().Values()))
	env, err := config.Load(ignored...)
	if err != nil {
		return nil, err
	}
	c.HeapSize, c.HostHeapSize = cmp.Or(c.HeapSize, env.HeapSize), cmp.Or(c.HostHeapSize, env.HostHeapSize)
	if size := max(c.HeapSize, c.HostHeapSize); size > config.MaxHeap {
		return nil, fmt.Errorf("%w: a heap of %d bytes; the limit is %s", errs.ErrOutOfRange, size, config.FormatSize(config.MaxHeap))
	}
	// A year stands for any longer timeout, which a kernel's arithmetic could overflow.
	c.Timeout = min(max(cmp.Or(c.Timeout, env.Timeout), 0), 365*24*time.Hour)
	c.PeerTimeout = min(max(cmp.Or(c.PeerTimeout, env.PeerTimeout), 0), 365*24*time.Hour)
	c.MaxSMs = cmp.Or(c.MaxSMs, env.MaxSMs)
	if c.MaxSMs < 0 {
		return nil, fmt.Errorf("%w: MaxSMs is %d", errs.ErrOutOfRange, c.MaxSMs)
	}
	c.Spin, c.Interface = c.Spin || env.Spin, cmp.Or(c.Interface, env.Interface)
	logQueue := logs.NewQueue(cmp.Or(c.Logger, env.Logger()).Handler())
	c.Logger = logQueue.Logger()
	c.Rails, c.RailPolicy = cmp.Or(c.Rails, env.Rails), cmp.Or(c.RailPolicy, env.RailPolicy)
	c.GPUDirect = cmp.Or(strings.ToLower(strings.TrimSpace(c.GPUDirect)), env.GPUDirect, "auto")
	if !slices.Contains([]string{"auto", "on", "off"}, c.GPUDirect) {
		return nil, fmt.Errorf("GPUDirect is %q: use auto, on or off", c.GPUDirect)
	}
	c.Queue, err = config.ParseQueue(cmp.Or(c.Queue, env.Queue))
	if err != nil {
		return nil, err
	}
	p := &plan{Config: c, Options: options, env: env, logQueue: logQueue}
	p.hooks, _ = ctx.Value(hooksKey{}).(Hooks)
	var failures [4]error
	p.reportSignal, failures[0] = config.ParseReportSignal(cmp.Or(c.ReportSignal, env.ReportSignal))
	p.pinning, failures[1] = topology.ParsePinning(cmp.Or(c.ProxyCPU, env.ProxyCPU))
	p.transport, failures[2] = backend.Parse(cmp.Or(c.Transport, env.Transport))
	p.gpu, failures[3] = config.ParseGPU(cmp.Or(c.GPU, env.GPU))
	return p, cmp.Or(failures[:]...)
}

// withTimeout bounds ctx by a PE's timeout, which is zero for none.
func withTimeout(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	if timeout == 0 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeout(ctx, timeout)
}
