package rma

import (
	"errors"
	"log/slog"
	"slices"
	"testing"
	"time"

	"github.com/warprail/warprail/internal/device"
	"github.com/warprail/warprail/internal/mem/shared"
	"github.com/warprail/warprail/internal/proxy/apply"
	"github.com/warprail/warprail/internal/proxy/channel"
	"github.com/warprail/warprail/internal/proxy/ring"
	"github.com/warprail/warprail/internal/proxy/wire"
	"github.com/warprail/warprail/internal/testkit/sim"
	"github.com/warprail/warprail/internal/transport/gpudirect"
)

// A heap has one segment of heapSize bytes, addresses for another, and a reserve.
const heapSize, reserveAt, heapEnd, guard = 4096, 8192, 8192 + 256, 64

var testSizes = Sizes{Message: 1024, Bounce: 1024, Transfer: 2048, Packed: 256, Window: 2048, Writes: 8, Depth: 2}

// pe is a layer on a simulated network. Guard bytes surround its host heap.
type pe struct {
	*Layer
	memory, heap []byte
	gpu          *sim.GPU
	broken       error
	paused       bool // its proxy does not run, but its NIC does
}

func (*pe) PeerGone(*Peer, bool)                     {}
func (*pe) Unreachable(p *Peer, cause error, _ bool) { p.On(channel.Fail, cause) }
func (p *pe) Broken(err error)                       { p.broken = err }
func (*pe) SyncMessage(int, wire.Record)             {}
func (*pe) DeviceApplied(wire.Records)               {}

func (p *pe) step() bool {
	if p.paused {
		return false
	}
	collected, completed, polled := p.Collect(), p.Quiets.Advance(), p.Poll()
	return p.Flush() || collected || completed || polled
}

// rig describes two PEs.
type rig struct {
	network sim.Network
	rails   int
	sizes   Sizes
	segment uint64 // of each heap
	direct  bool   // the NICs reach the device heaps
	flush   bool   // and their writes need a flush
}

// newPair returns two small PEs between which every crossing takes that long.
func newPair(t testing.TB, latency time.Duration) (*sim.World, [2]*pe) {
	return rig{network: sim.Network{Latency: latency, MaxParts: 4}, sizes: testSizes, segment: heapSize}.start(t)
}

func (r rig) start(t testing.TB) (world *sim.World, pes [2]*pe) {
	world, bus := sim.NewWorld(1), &sim.Bus{}
	networks := slices.Repeat([]sim.Network{r.network}, max(r.rails, 1))
	reserve, end := 2*r.segment, 2*r.segment+heapEnd-reserveAt
	var infos []EndpointInfo
	for rank := range pes {
		process, p := world.NewProcess(), &pe{memory: make([]byte, guard+end+guard), gpu: bus.NewGPU(int(end))}
		memory, err := device.NewMemory(nil, 0)
		check(t, err)
		endpoint, err := sim.OpenRails(networks, process, p.gpu)
		check(t, err)
		t.Cleanup(func() { check(t, errors.Join(endpoint.Close(), memory.Close())) })
		var direct gpudirect.Registration
		if r.direct {
			p.gpu.NeedsFlush = r.flush
			direct, err = gpudirect.On(endpoint, p.gpu, p.gpu.Base+reserve, end-reserve)
			check(t, err)
		}
		p.heap = p.memory[guard:][:end:end]
		layout := Layout{reserve, reserve, reserve}
		p.Layer, err = New(Config{
			Rank: rank, Size: 2, Endpoint: endpoint, Direct: direct, Memory: memory, Sizes: r.sizes, Clock: process,
			Heaps:  Heaps{Host: device.Mapping{Bytes: p.heap, Address: 1}, Device: ring.Heap{Base: p.gpu.Base, Size: end}, Layout: [2]Layout{layout, layout}},
			Shared: new(shared.Proxy), Events: p, Logger: slog.New(slog.DiscardHandler),
		})
		check(t, err)
		p.Copies.ToHost.Queue = apply.ToHost(p.heap)
		p.Copies.ToDevice.Queue, p.Copies.FromDevice.Queue = bus.ToDevice(process, p.gpu, 8, 0), bus.FromDevice(process, 8, 0)
		process.Poll(0, p.step)
		pes[rank], infos = p, append(infos, p.EndpointInfo())
	}
	for _, p := range pes {
		check(t, p.Connect(infos, p.cfg.Endpoint.Connect))
	}
	grow(t, pes, 0, r.segment)
	return world, pes
}

// grow adds a segment to both heaps of each PE.
func grow(t testing.TB, pes [2]*pe, offset, size uint64) {
	var hostKeys, deviceKeys [][]byte
	for _, p := range pes {
		nic, err := p.cfg.Endpoint.Register(p.heap[offset:][:size])
		check(t, err)
		var direct gpudirect.Registration
		if p.cfg.Direct.Region != nil {
			direct, err = gpudirect.On(p.cfg.Endpoint, p.gpu, p.gpu.Base+offset, size)
			check(t, err)
		}
		hostKeys = append(hostKeys, p.Segments.Add(int(hostHeap), offset, size, nic))
		deviceKeys = append(deviceKeys, p.Segments.Add(int(deviceHeap), offset, size, direct.Region))
	}
	for _, p := range pes {
		check(t, p.Segments.Connect(int(hostHeap), hostKeys))
		check(t, p.Segments.Connect(int(deviceHeap), deviceKeys))
	}
}

// bytesAt returns the memory of a PE from an address on.
func (p *pe) bytesAt(address uint64) []byte {
	if OnDevice(address) {
		return p.gpu.Memory[OffsetOf(address):]
	}
	return p.heap[address:]
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// message is one from PE 1, at that distance into a channel. It lacks its cookie.
func message(c wire.Channel, distance uint32, pack func(p *wire.Packer)) []byte {
	const first = channel.FirstPosition
	b := make([]byte, testSizes.Message)
	h := wire.Header{Source: 1, Channel: c, Position: first + distance, Acks: [wire.Channels]uint32{first, first, first, first}}
	h.Put(b)
	var p wire.Packer
	p.Reset(b[wire.HeaderSize:])
	pack(&p)
	return b[:wire.HeaderSize+p.Len()]
}

// inject has the PE receive a message as if it had come with the right cookie.
func (p *pe) inject(message []byte) {
	p.link.cookie = 0
	p.link.receive(message)
}
