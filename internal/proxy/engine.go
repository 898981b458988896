package proxy

import (
	"cmp"
	"context"
	"log/slog"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/warprail/warprail/internal/config/logs"
	"github.com/warprail/warprail/internal/device"
	"github.com/warprail/warprail/internal/idle"
	"github.com/warprail/warprail/internal/mem/ipc"
	"github.com/warprail/warprail/internal/mem/shared"
	"github.com/warprail/warprail/internal/proxy/apply"
	"github.com/warprail/warprail/internal/proxy/asyncerr"
	"github.com/warprail/warprail/internal/proxy/cmdq"
	"github.com/warprail/warprail/internal/proxy/diag"
	"github.com/warprail/warprail/internal/proxy/progress"
	"github.com/warprail/warprail/internal/proxy/ring"
	"github.com/warprail/warprail/internal/proxy/rma"
	"github.com/warprail/warprail/internal/transport"
	"github.com/warprail/warprail/internal/transport/gpudirect"
)

// Config is what an engine works with. The functions may be nil, and are called under the mutex.
type Config struct {
	Rank, Size  int
	Endpoint    transport.Endpoint     // the engine closes it; nil if every PE maps every other
	Mapped      []*ipc.Peer            // by rank, nil for a PE that is not mapped; nil if none is
	Memory      *device.Memory         // the engine closes it
	Heaps       rma.Heaps              // only the reserves need have memory; Segments adds the rest
	Direct      gpudirect.Registration // of the device heap's reserve; zero if that heap is staged
	Ring        ring.Options
	Timeout     time.Duration // zero for none
	PeerTimeout time.Duration // the silence after which a peer is lost; zero for never
	Spin        bool
	Logger      *slog.Logger
	Simulation  *Simulation // nil for a real PE

	Suspect func(rank int)            // is to tell every PE that the fabric has failed to reach one
	Inquire func(limit time.Duration) // is to ask every PE for its Peers.LastProgress
	Stalled func(report string)       // takes the stall report when a wait times out
}

// Simulation replaces an engine's clock and goroutines. The simulator calls Step in the place of the proxy
// goroutine.
type Simulation struct {
	Clock                idle.Clock
	Yield                func() // a waiting caller calls it, without the mutex
	ToDevice, FromDevice apply.Queue
	GPU                  gpudirect.GPU
	Sizes                rma.Sizes
}

// Teams is the part of a PE that runs collective calls. Its methods are called under the mutex.
type Teams interface {
	// SyncMessage passes on a peer's sync message, which is valid only during the call.
	SyncMessage(rank int, box, round uint64, message []byte)
	// PeerLost says that a PE has failed. whileClosing says that it had begun to close.
	PeerLost(rank int, whileClosing bool)
	// Acknowledged says that the user goes on without the PEs that are gone.
	Acknowledged()
}

// Engine is one PE's proxy. Its methods, and those of the first group of fields, are safe for concurrent
// use and take the mutex themselves.
type Engine struct {
	Errors   Errors
	Peers    Peers
	Regions  Regions
	Segments Segments
	Waits    Waits

	// These are for the Teams, which wait and send as the engine's own calls do. They need Loop's mutex.
	Loop  *progress.Loop
	RMA   *rma.Layer
	Async *asyncerr.State
	Diag  *diag.Reporter

	// Shared is what the C library reads in the place of calling Reachable, and has the heaps' extents.
	// It holds no pointer.
	Shared *shared.Proxy

	cfg        Config
	clock      idle.Clock
	commands   *cmdq.Queue
	kernels    kernels
	teams      Teams
	stride     int
	operations uint64 // see stepper.stayAwake
	spare      []*completion
	issued     issued
	memoryMu   sync.Mutex // keeps Free from releasing the memory; taken before the loop's mutex
}

// New prepares an engine, which must then be shut and freed, also if err is not nil.
func New(ctx context.Context, cfg Config) (e *Engine, err error) {
	e = &Engine{cfg: cfg, clock: idle.SystemClock{}, Shared: new(shared.Proxy), teams: noTeams{}}
	e.Errors.e, e.Peers.e, e.Regions.e, e.Segments.e, e.Waits.e, e.kernels.e = e, e, e, e, e, e
	e.Errors.blamed, e.Errors.acknowledged, e.Peers.suspected = map[int]bool{}, map[int]bool{}, map[int]bool{}
	e.Async = &asyncerr.State{Raised: e.Errors.raised}
	sizes, yield := rma.DefaultSizes, (func())(nil)
	if s := cfg.Simulation; s != nil {
		e.clock, sizes, yield = s.Clock, s.Sizes, s.Yield
	}
	loop := progress.Config{Work: stepper{e}, Errors: e.Async, Clock: e.clock, Timeout: cfg.Timeout, Control: e.Control(), Shared: e.Shared, Yield: yield}
	if cfg.Stalled != nil {
		loop.TimedOut = func(waits []progress.Wait) { cfg.Stalled(e.Diag.ReportOn(waits)) }
	}
	var loopErr error
	e.Loop, loopErr = progress.New(loop)
	e.RMA, err = rma.New(rma.Config{
		Rank: cfg.Rank, Size: cfg.Size, Endpoint: cfg.Endpoint, Mapped: cfg.Mapped, Heaps: cfg.Heaps, Direct: cfg.Direct,
		Memory: cfg.Memory, Sizes: sizes, Clock: e.clock, Shared: e.Shared, Events: events{e}, Logger: cfg.Logger,
	})
	e.commands = cmdq.New(cmdq.Config{RMA: e.RMA, Errors: e.Async, Events: events{e}, Clock: e.clock, Timeout: cfg.Timeout})
	e.Diag = &diag.Reporter{
		Rank: cfg.Rank, Timeout: cfg.Timeout, PeerTimeout: cfg.PeerTimeout, Clock: e.clock, Loop: e.Loop, RMA: e.RMA,
		Memory: cfg.Memory, Commands: e.commands, Errors: e.Async, Closed: func() []int { return e.Peers.closures.closed },
	}
	err = cmp.Or(loopErr, err)
	if err == nil && cfg.Memory.HasGPU() {
		e.Segments.openWindows()
		err = e.kernels.makeRing(ctx)
	}
	return e, err
}

// noTeams are the Teams of a PE that makes no collective calls.
type noTeams struct{}

func (noTeams) SyncMessage(int, uint64, uint64, []byte) {}
func (noTeams) PeerLost(int, bool)                      {}
func (noTeams) Acknowledged()                           {}

// SetTeams must come before Start.
func (e *Engine) SetTeams(teams Teams) { e.teams = teams }

// EndpointInfo describes this PE to the others.
func (e *Engine) EndpointInfo() rma.EndpointInfo { return e.RMA.EndpointInfo() }

// Job is what an engine learns once the PEs have met.
type Job struct {
	Endpoints []rma.EndpointInfo // by rank
	LocalPEs  int                // on this host
	LocalRank int                // this PE's among those
	// Connect adds a peer to the endpoint.
	Connect func(endpoint transport.Endpoint, address []byte) (transport.Peer, error)
	// Place gives the CPU to pin the proxy to, or -1. It is told whether each proxy can have a core.
	Place func(dedicatedCores bool) (cpu int, err error)
}

// Start connects to every PE and starts the proxy. No operation may be issued until every PE's Start has
// returned.
func (e *Engine) Start(job Job) error {
	err := e.RMA.Connect(job.Endpoints, func(address []byte) (transport.Peer, error) { return job.Connect(e.cfg.Endpoint, address) })
	if err != nil {
		return err
	}
	networked := !e.RMA.AllMapped()
	e.Loop.Pace = progress.ChoosePace(progress.Host{
		PEs: job.LocalPEs, Rank: job.LocalRank, HasGPU: e.cfg.Memory.HasGPU(), HasNetwork: networked, Mapped: e.Control() != nil, Spin: e.cfg.Spin,
	})
	e.stride = math.MaxInt
	if networked && e.Loop.Pace.Collective.Spin != 0 && e.cfg.Endpoint.Info().OnCPU() {
		e.stride = 512 << 10
	}
	if e.Proxyless() {
		return nil
	}
	if err := e.startCopyQueues(); err != nil {
		return err
	}
	e.Peers.startKeepalive()
	if e.cfg.Simulation != nil {
		return nil
	}
	cpu, err := job.Place(e.Loop.Pace.Dedicated)
	if err != nil {
		return err
	}
	return e.Loop.Start(cpu)
}

func (e *Engine) startCopyQueues() (err error) {
	copies, pace, heaps, simulation := &e.RMA.Copies, e.Loop.Pace, e.cfg.Heaps, e.cfg.Simulation
	if !e.RMA.AllMapped() {
		copies.ToHost.Queue = apply.ToHost(heaps.Host.Bytes)
	}
	if simulation != nil {
		copies.ToDevice.Queue, copies.FromDevice.Queue = simulation.ToDevice, simulation.FromDevice
	}
	if e.kernels.ring == nil {
		return nil
	}
	own := apply.DeviceHeap{Base: heaps.Device.Base, Size: heaps.Device.Size, Inline: e.kernels.ring.InlineDelivery(), Windows: e.Segments.windows, Shared: e.RMA.AllMapped()}
	own.Reserve = heaps.Layout[deviceMemory].Reserve
	own.OneGPU = !slices.ContainsFunc(e.cfg.Mapped, func(p *ipc.Peer) bool { return p != nil && !p.SameGPU })
	if err := e.cfg.Memory.PrepareAtomics(); err != nil {
		logs.For(e.cfg.Logger, logs.Memory).Warn("without its own kernels, the proxy is slower, and cudaFree can hold up its copies of cudaMalloc buffers", "why", err)
	}
	copies.ToDevice.Queue, err = apply.ToDevice(e.cfg.Memory, own, pace.Policy)
	if err == nil {
		copies.FromDevice.Queue, err = apply.FromDevice(e.cfg.Memory, pace.Policy)
	}
	return err
}

// Proxyless reports whether every operation is complete when its call returns, as in a job that has no
// network and no GPU. No proxy goroutine runs then.
func (e *Engine) Proxyless() bool { return e.cfg.Endpoint == nil && e.cfg.Heaps.Device.Size == 0 }

// Mapped returns a PE if it is mapped, even if it is gone, and otherwise nil.
func (e *Engine) Mapped(rank int) *ipc.Peer {
	if e.cfg.Mapped == nil {
		return nil
	}
	return e.cfg.Mapped[rank]
}

// Control returns this PE's control block, or nil if no PE maps it.
func (e *Engine) Control() *ipc.ControlBlock {
	if self := e.Mapped(e.cfg.Rank); self != nil {
		return self.ControlBlock
	}
	return nil
}

// Context is the PE as its kernels see it. The PE must have a GPU.
func (e *Engine) Context() ring.Context {
	c, heaps := e.kernels.ring.Context(), &e.cfg.Heaps
	c.TimeoutNanos = uint64(e.cfg.Timeout)
	c.Host = ring.Heap{Base: heaps.Host.Address, Size: heaps.Layout[hostMemory].Limit}
	c.Device = ring.Heap{Base: heaps.Device.Base, Size: heaps.Layout[deviceMemory].Limit}
	c.Rank, c.Size = int32(e.cfg.Rank), int32(e.cfg.Size)
	return c
}

// Staged reports whether the device heap's bytes reach the fabric through host memory.
func (e *Engine) Staged() bool { return e.cfg.Direct.Region == nil }

// Policy says how this PE's callers should share the cores.
func (e *Engine) Policy() idle.Policy { return e.Loop.Pace.Policy }

// Stride is half the most bytes that a collective should be reading at once. Where the CPU moves
// them, more would only fall out of its caches.
func (e *Engine) Stride() int { return e.stride }
