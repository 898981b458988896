package shmem

import (
	"cmp"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/config/logs"
	"github.com/warprail/warprail/internal/device"
	"github.com/warprail/warprail/internal/proxy/ring"
	"github.com/warprail/warprail/internal/topology"
	"github.com/warprail/warprail/internal/transport"
	"github.com/warprail/warprail/internal/transport/backend"
)

// Config sets up a PE. A zero field takes its environment variable's value, and then the default.
type Config struct {
	// Transport is "auto", which maps the PEs of this host and reaches the rest over the best network,
	// "ipc", "fabric[:provider]" or "verbs[:device]" (WARPRAIL_TRANSPORT). A named one is used for
	// every peer, or fails.
	Transport string
	// Rails is "auto" for the NICs nearest to the GPU, a count, or devices separated by commas
	// (WARPRAIL_RAILS).
	Rails string
	// RailPolicy is "auto", "single", "round-robin" or "split" (WARPRAIL_RAIL_POLICY).
	RailPolicy string
	// GPUDirect is "auto", which stages the device heap if the NIC cannot reach it, "on", which fails
	// then, or "off" (WARPRAIL_GPUDIRECT).
	GPUDirect string
	// Queue is where the command ring lies: "pinned", "managed" or "gdrcopy" (WARPRAIL_QUEUE).
	Queue string
	// ProxyCPU is "auto" for a core near the GPU if there are cores to spare, "none", or a list such as
	// "4-7,12", from which PEs take by local rank (WARPRAIL_PROXY_CPU).
	ProxyCPU string
	// HeapSize is the device heap's size in bytes on a PE with a GPU, and else the host heap's
	// (WARPRAIL_HEAP_SIZE; 256 MiB). It is the same on every PE.
	HeapSize uint64
	// HostHeapSize is the host heap's size (WARPRAIL_HOST_HEAP_SIZE; beside a GPU, 256 MiB).
	HostHeapSize uint64
	// Timeout bounds each wait, in kernels too (WARPRAIL_TIMEOUT; 10 minutes). Negative means none.
	Timeout time.Duration
	// PeerTimeout is how long a peer may be silent, as when it is paused or cut off, before it is taken
	// for lost (WARPRAIL_PEER_TIMEOUT; 1 minute). Negative means for ever.
	PeerTimeout time.Duration
	// ReportSignal is the signal that asks for a stall report: "USR1", "USR2" or "none"
	// (WARPRAIL_REPORT_SIGNAL; USR2).
	ReportSignal string
	// GPU is "none", an ordinal, or "auto", which shares out the host's GPUs by local rank if it has
	// any (WARPRAIL_GPU).
	GPU string
	// Spin keeps an idle proxy polling at full speed (WARPRAIL_SPIN).
	Spin bool
	// Interface is the name or address of the network interface for a job across hosts
	// (WARPRAIL_INTERFACE; the one that leads to the rendezvous).
	Interface string
	// Logger takes the PE's messages. Without one they go to stderr, at the level in WARPRAIL_LOG.
	// Its handler runs on a goroutine of its own, and may block or call the PE.
	Logger *slog.Logger

	rig  rig
	forC bool   // the host heap is a file, even if no PE maps it
	more uint64 // bytes of the host heap beyond its size setting
}

// rig replaces parts of a PE in this package's tests.
type rig struct {
	endpoint  func(rank int) transport.Endpoint
	host      func(rank int) string // the job then has both mapped PEs and a network
	gpu       device.GPU
	gpuOf     func(rank int) device.GPU
	ringSlots int
}

// plan is a Config with nothing left open.
type plan struct {
	Config
	env          config.Settings
	logQueue     *logs.Queue // behind Logger
	transport    backend.Spec
	gpu          int
	pinning      topology.Pinning
	reportSignal os.Signal // nil for none
	siblings     []*PE     // the whole job, if it is in this process
}

// resolve applies the environment, except for the variables in ignored.
func (c Config) resolve(ignored ...string) (p plan, err error) {
	for name, set := range map[string]bool{
		config.EnvHeapSize: c.HeapSize != 0, config.EnvHostHeapSize: c.HostHeapSize != 0,
		config.EnvTimeout: c.Timeout != 0, config.EnvGPU: c.GPU != "",
		config.EnvRails: c.Rails != "", config.EnvRailPolicy: c.RailPolicy != "",
		config.EnvGPUDirect: c.GPUDirect != "", config.EnvProxyCPU: c.ProxyCPU != "",
		config.EnvPeerTimeout: c.PeerTimeout != 0, config.EnvReportSignal: c.ReportSignal != "",
		config.EnvQueue: c.Queue != "", config.EnvSpin: c.Spin, config.EnvLog: c.Logger != nil,
	} {
		if set {
			ignored = append(ignored, name)
		}
	}
	env, err := config.Load(ignored...)
	if err != nil {
		return p, err
	}
	c.HeapSize, c.HostHeapSize = cmp.Or(c.HeapSize, env.HeapSize), cmp.Or(c.HostHeapSize, env.HostHeapSize)
	if size := max(c.HeapSize, c.HostHeapSize); size > config.MaxHeap {
		return p, fmt.Errorf("%w: a heap of %d bytes; the limit is %s", ErrOutOfRange, size, config.FormatSize(config.MaxHeap))
	}
	// A year stands for any longer timeout, which a kernel's arithmetic could overflow.
	c.Timeout = min(max(cmp.Or(c.Timeout, env.Timeout), 0), 365*24*time.Hour)
	c.PeerTimeout = min(max(cmp.Or(c.PeerTimeout, env.PeerTimeout), 0), 365*24*time.Hour)
	c.Spin, c.Interface = c.Spin || env.Spin, cmp.Or(c.Interface, env.Interface)
	logQueue := logs.NewQueue(cmp.Or(c.Logger, env.Logger()).Handler())
	c.Logger = logQueue.Logger()
	c.rig.ringSlots = cmp.Or(c.rig.ringSlots, ring.DefaultSlots)
	c.Rails, c.RailPolicy = cmp.Or(c.Rails, env.Rails), cmp.Or(c.RailPolicy, env.RailPolicy)
	c.GPUDirect = cmp.Or(strings.ToLower(strings.TrimSpace(c.GPUDirect)), env.GPUDirect, "auto")
	if !slices.Contains([]string{"auto", "on", "off"}, c.GPUDirect) {
		return p, fmt.Errorf("GPUDirect is %q: use auto, on or off", c.GPUDirect)
	}
	if c.Queue, err = config.ParseQueue(cmp.Or(c.Queue, env.Queue)); err != nil {
		return p, err
	}
	p = plan{Config: c, env: env, logQueue: logQueue}
	if p.reportSignal, err = config.ParseReportSignal(cmp.Or(c.ReportSignal, env.ReportSignal)); err != nil {
		return p, err
	}
	if p.pinning, err = topology.ParsePinning(cmp.Or(c.ProxyCPU, env.ProxyCPU)); err != nil {
		return p, err
	}
	if p.transport, err = backend.Parse(cmp.Or(c.Transport, env.Transport)); err != nil {
		return p, err
	}
	p.gpu, err = config.ParseGPU(cmp.Or(c.GPU, env.GPU))
	return p, err
}
