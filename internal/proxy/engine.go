package proxy

import (
	"context"
	"fmt"
	"log/slog"
	"math/bits"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warprail/warprail/internal/config/logs"
	"github.com/warprail/warprail/internal/device"
	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/idle"
	"github.com/warprail/warprail/internal/mem/ipc"
	"github.com/warprail/warprail/internal/proxy/ring"
	"github.com/warprail/warprail/internal/proxy/staging"
	"github.com/warprail/warprail/internal/proxy/wire"
	"github.com/warprail/warprail/internal/sys/gdrcopy"
	"github.com/warprail/warprail/internal/transport"
	"github.com/warprail/warprail/internal/transport/backend"
	"github.com/warprail/warprail/internal/transport/gpudirect"
)

// Config is what an engine works with. Every PE's heaps have the same sizes.
type Config struct {
	Rank, Size  int
	Endpoint    transport.Endpoint // the engine closes it; nil in a whole job, where every PE maps every other
	Mapped      []*ipc.Peer        // by rank, nil for a PE that is not; nil if none is
	Islands     []int              // by rank; equal for PEs that all map each other
	Memory      *device.Memory     // the engine closes it
	HostHeap    device.Mapping
	DeviceHeap  ring.Heap              // zero without a GPU
	Layout      [2]Layout              // of the host heap and the device heap
	Direct      gpudirect.Registration // of the device heap; zero if it is staged
	Window      *gdrcopy.Mapping       // onto the device heap; may be nil
	Ring        ring.Options
	Timeout     time.Duration // zero for none
	PeerTimeout time.Duration // the silence after which a peer is lost; zero for never
	Spin        bool
	Simulation  *Simulation // nil for a real PE
	Logger      *slog.Logger
	Accuse      func(rank int)                      // called, under the mutex, when the fabric fails to reach a PE; may be nil
	Inquire     func(limit time.Duration)           // called, under the mutex, to ask every PE for its LastProgress; may be nil
	Desert      func(slot int, serial, last uint64) // called, under the mutex, to tell a broken circle's members; may be nil
	Stalled     func(report string)                 // called, under the mutex, when a wait times out; may be nil
}

// Layout divides a heap. Kernels are told only of the first part, and the gap is out of their range.
type Layout struct {
	Usable  uint64 // the size of the user's part
	Reserve uint64 // where the library's part starts
	Kernels uint64 // where the end of that starts, which kernels' collectives use; the heap's size if they use none
}

// The regions that a peer may name.
const (
	heapRegion = iota
	bufferRegion
	deviceRegion // only with GPUDirect
	regionCount
)

// Card is what the other PEs need to reach this one.
type Card struct {
	Address              []byte
	Cookie               uint64 `json:",omitzero"` // heads every message to this PE
	Keys                 [regionCount]cardKey
	MaxSend, MaxTransfer uint64
	Flush                bool `json:",omitzero"` // writes to the device region must be followed by a flush
}

// cardKey is a transport.Key that leaves out its zeros, since rank 0 sends every card to every PE.
type cardKey struct {
	Base, Token, Length uint64                `json:",omitzero"`
	Further             transport.FurtherKeys `json:",omitzero"`
}

// Engine is one PE's proxy. Its exported methods are safe for concurrent use.
type Engine struct {
	cfg       Config
	clock     idle.Clock
	sizes     Sizes
	heapSize  [2]uint64 // host, device
	regions   [regionCount]transport.Region
	routes    []route
	door      *ipc.Door                  // this PE's; nil if it maps nothing
	reachable []atomic.Pointer[ipc.Peer] // the mapped PEs that are not gone
	parts     transport.PartWriter       // the endpoint, if it is one
	gate      gate
	limits    limits
	pace      pace

	mu      sync.Mutex
	peers   []*peer // by rank; nil until first used
	known   []*peer
	ready   []*peer // those with something to do
	spare   []*peer // last step's ready list, for reuse
	buffers buffers
	areas   []area
	items   itemTable
	closed  bool   // the endpoint and the memory are gone
	fences  uint64 // how many this PE has issued
	burst   int    // host puts since the last wait or pause

	op          [1]transport.Op
	body        [wire.MaxParts]uint64 // room for parts, or a record with a key
	posts       uint64
	traffic     transport.Traffic
	transport   string
	receives    []transport.Op // waiting to be posted
	completions []transport.Completion

	kernels  kernels
	outbox   Outbox
	quiets   quiets
	copies   copies
	offload  offload
	circles  circles
	failures failures
	verdicts verdicts
	census   census
	pulse    idle.Timer
	parked   []*parking
	releases []*release // spare
	fetched  answers    // what a message for a mapped PE has just fetched

	calls    atomic.Uint64 // counts callers' visits
	drivers  atomic.Int32  // callers that are running step in a loop
	queuing  atomic.Int32  // callers blocked on mu
	asleep   atomic.Bool   // the proxy sleeps, and holds mu
	barrier  atomic.Uint32 // added to for its effect as a memory fence
	closing  atomic.Bool
	troubled atomic.Bool  // an error sticks, or the engine has stopped
	mirror   *uint64      // of troubled, for the GPU; under the mutex, and may be nil
	detours  atomic.Int64 // items on their way to mapped PEs
	sleeper  *idle.Sleeper
	running  sync.WaitGroup
	growing  sync.Mutex // held while buffers are added; taken before mu
}

// route is how the fabric reaches one PE.
type route struct {
	peer   transport.Peer
	cookie uint64
	keys   [regionCount]transport.Key
	flush  bool
}

// direct reports whether the PE's NIC reaches its device heap.
func (r *route) direct() bool { return r.keys[deviceRegion].Length != 0 }

// limits are the same on every PE, but for the number of receives.
type limits struct {
	message  int    // the longest message, header included
	window   uint32 // unacknowledged bytes in one channel; a power of two
	receives int    // buffers kept posted
	transfer uint64 // the longest write or read

	pullParts, writeParts int // the most runs at either end of one
}

// New prepares an engine, which must then be started or closed, also if err is not nil.
func New(ctx context.Context, cfg Config) (e *Engine, err error) {
	e = &Engine{
		cfg:         cfg,
		heapSize:    [2]uint64{uint64(len(cfg.HostHeap.Bytes)), cfg.DeviceHeap.Size},
		gate:        newGate(),
		peers:       make([]*peer, cfg.Size),
		completions: make([]transport.Completion, 64),
	}
	e.clock, e.sizes = idle.SystemClock{}, Sizes{messageSize, slotSize, maxWrite, packLimit, 4 << 20, 16}
	if s := cfg.Simulation; s != nil {
		e.clock, e.sizes = s.Clock, s.Sizes
	}
	e.routes, e.reachable = make([]route, cfg.Size), make([]atomic.Pointer[ipc.Peer], cfg.Size)
	for rank, near := range cfg.Mapped {
		if e.reachable[rank].Store(near); rank == cfg.Rank && near != nil {
			e.door = near.Door
		}
	}
	if e.sleeper, err = idle.NewSleeper(); err != nil {
		return e, err
	}
	if err := e.buffers.init(cfg.Memory, e.sizes, cfg.DeviceHeap.Size != 0); err != nil {
		return e, err
	}
	for i, memory := range [...][]byte{heapRegion: cfg.HostHeap.Bytes, bufferRegion: e.buffers.memory} {
		if e.whole() {
			break
		}
		if e.regions[i], err = cfg.Endpoint.Register(memory); err != nil {
			return e, err
		}
	}
	e.regions[deviceRegion] = cfg.Direct.Region
	e.makeAreas()
	if cfg.Memory.HasGPU() {
		err = e.makeRing(ctx)
	}
	return e, err
}

// Card describes this PE to the others.
func (e *Engine) Card() Card {
	if e.whole() {
		return Card{}
	}
	info := e.cfg.Endpoint.Info()
	card := Card{Address: e.cfg.Endpoint.Address(), Cookie: e.gate.cookie, MaxSend: info.MaxSend, MaxTransfer: info.MaxTransfer, Flush: e.cfg.Direct.Flush}
	for i, region := range e.regions {
		if region != nil {
			card.Keys[i] = cardKey(region.Key())
		}
	}
	return card
}

// Start connects to every PE and starts the proxy. neighbours counts the PEs on this host.
// place gives the CPU to pin the proxy to, or -1; it is told whether the host has cores to spare.
// No operation may be issued until every PE's Start has returned.
func (e *Engine) Start(cards []Card, neighbours int, place func(roomy bool) (int, error)) (err error) {
	// The windows share a budget, which bounds what a target can be made to hold.
	window := min(max(uint32(16<<20)>>bits.Len(uint(len(cards)-1)), 8<<10), e.sizes.Window)
	message, transfer := uint64(min(uint32(e.sizes.Message), window/2)), uint64(e.sizes.Write)
	for rank, card := range cards {
		if e.whole() {
			break
		}
		message, transfer = min(message, card.MaxSend), min(transfer, card.MaxTransfer)
		connect := backend.Connect
		if e.cfg.Simulation != nil {
			connect = transport.Endpoint.Connect
		}
		peer, err := connect(e.cfg.Endpoint, card.Address)
		if err != nil {
			return &errs.PeerError{Rank: rank, Err: err}
		}
		e.routes[rank] = route{peer: peer, cookie: card.Cookie, flush: card.Flush}
		for i, key := range card.Keys {
			e.routes[rank].keys[i] = transport.Key(key)
		}
	}
	if min(message, transfer) < smallSize {
		return fmt.Errorf("%w: the fabric carries only %d bytes at a time; %d are needed", errs.ErrNotSupported, min(message, transfer), smallSize)
	}
	e.limits = limits{message: int(message &^ 7), window: window, transfer: transfer &^ 7, pullParts: 1 + min(int(message-smallSize)/8, wire.MaxParts)}
	if e.parts, _ = e.cfg.Endpoint.(transport.PartWriter); e.parts != nil {
		e.limits.writeParts = e.parts.MaxParts()
	}
	e.pace = e.choosePace(neighbours)
	if e.inert() {
		return nil
	}
	if !e.whole() {
		info := e.cfg.Endpoint.Info()
		e.transport, e.traffic.Device = info.Transport, info.Device
		e.limits.receives = min(info.RecvDepth, len(e.buffers.receive.free))
		for range e.limits.receives {
			buffer, _ := e.buffers.receive.get()
			e.repost(buffer)
		}
		if (e.pace.roomy || e.cfg.Spin) && e.cfg.Simulation == nil {
			e.startOffload(neighbours)
		}
	}
	if s := e.cfg.Simulation; s != nil {
		e.copies.in.worker, e.copies.out.worker = s.ToDevice, s.FromDevice
		e.startPulse()
		return nil
	}
	if heap := e.cfg.DeviceHeap; heap.Size != 0 {
		own := staging.Heap{Base: heap.Base, Size: heap.Size, Mailbox: e.kernels.ring.Mailbox(), Window: e.cfg.Window, Shared: e.whole()}
		if !own.Shared {
			if err := e.cfg.Memory.PrepareAtomics(); err != nil {
				own.NoKernel = true
				logs.For(e.cfg.Logger, logs.Memory).Info("scattered words reach the device heap by copies alone", "why", err)
			}
		}
		in, err := staging.Inbound(e.cfg.Memory, own, e.pace.Policy)
		if err != nil {
			return err
		}
		e.copies.in.worker = in
		out, err := staging.Outbound(e.cfg.Memory, e.pace.Policy)
		if err != nil {
			return err
		}
		e.copies.out.worker = out
	}
	cpu, err := place(e.pace.roomy)
	if err != nil {
		return err
	}
	e.startPulse()
	return e.launchProxy(cpu)
}

// Context is the PE as its kernels see it. The PE must have a GPU.
func (e *Engine) Context() ring.Context {
	c := e.kernels.ring.Context()
	c.TimeoutNanos = uint64(e.cfg.Timeout)
	c.Host = ring.Heap{Base: e.cfg.HostHeap.Address, Size: e.cfg.Layout[0].Usable}
	c.Device = ring.Heap{Base: e.cfg.DeviceHeap.Base, Size: e.cfg.Layout[1].Usable}
	c.Rank, c.Size = int32(e.cfg.Rank), int32(e.cfg.Size)
	return c
}

// An address is an offset into the host heap, or with ring.DeviceBit into the device heap.

func onDevice(address uint64) bool   { return address&ring.DeviceBit != 0 }
func offsetOf(address uint64) uint64 { return address &^ ring.DeviceBit }

// usable is the size of the user's part of the heap that an address is in.
func (e *Engine) usable(address uint64) uint64 { return e.cfg.Layout[address/ring.DeviceBit&1].Usable }

// holds reports whether a kernel may name that range.
func (e *Engine) holds(address, length uint64) bool {
	size, heap := e.usable(address), address/ring.DeviceBit&1
	if offsetOf(address) >= e.cfg.Layout[heap].Kernels {
		size = e.heapSize[heap]
	}
	return length <= size && offsetOf(address) <= size-length
}

// channelFor is the lane that carries packed data for an address.
func channelFor(address uint64) laneID {
	if onDevice(address) {
		return laneID(wire.Device)
	}
	return laneID(wire.Host)
}
