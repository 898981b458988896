package rma

import (
	"log/slog"
	"testing"
	"time"

	"github.com/warprail/warprail/internal/device"
	"github.com/warprail/warprail/internal/idle"
	"github.com/warprail/warprail/internal/mem/shared"
	"github.com/warprail/warprail/internal/proxy/apply"
	"github.com/warprail/warprail/internal/proxy/channel"
	"github.com/warprail/warprail/internal/proxy/ring"
	"github.com/warprail/warprail/internal/proxy/wire"
	"github.com/warprail/warprail/internal/testkit/sim"
)

// A heap has one segment of heapSize bytes, addresses for another, and a reserve.
const heapSize, reserveAt, heapEnd, guard = 4096, 8192, 8192 + 256, 64

var testSizes = Sizes{Message: 1024, Bounce: 1024, Transfer: 2048, Packed: 256, Window: 2048, Depth: 2}

// pe is a layer on a simulated network. Guard bytes surround its host heap.
type pe struct {
	*Layer
	memory, heap []byte
	gpu          *sim.GPU
	broken       error
}

func (*pe) PeerGone(*Peer, bool)                     {}
func (*pe) Unreachable(p *Peer, cause error, _ bool) { p.On(channel.Fail, cause) }
func (p *pe) Broken(err error)                       { p.broken = err }
func (*pe) SyncMessage(int, wire.Record)             {}
func (*pe) DeviceApplied(wire.Records)               {}

func (p *pe) step() bool {
	collected, completed, polled := p.Collect(), p.Quiets.Advance(), p.Poll()
	return p.Flush() || collected || completed || polled
}

// newPair returns two PEs between which every crossing takes that long.
func newPair(t testing.TB, latency time.Duration) (world *sim.World, pes [2]*pe) {
	world, network, bus := sim.NewWorld(1), &sim.Network{Latency: latency, MaxParts: 4}, &sim.Bus{}
	var infos []EndpointInfo
	for rank := range pes {
		process, p := world.NewProcess(), &pe{memory: make([]byte, guard+heapEnd+guard), gpu: bus.NewGPU(heapEnd)}
		memory, err := device.NewMemory(nil, 0)
		check(t, err)
		t.Cleanup(func() { check(t, memory.Close()) })
		p.heap = p.memory[guard:][:heapEnd:heapEnd]
		layout := Layout{reserveAt, reserveAt, reserveAt}
		p.Layer, err = New(Config{
			Rank: rank, Size: 2, Endpoint: network.Open(process), Memory: memory, Sizes: testSizes, Clock: process,
			Heaps:  Heaps{Host: device.Mapping{Bytes: p.heap, Address: 1}, Device: ring.Heap{Base: p.gpu.Base, Size: heapEnd}, Layout: [2]Layout{layout, layout}},
			Shared: new(shared.Proxy), Events: p, Logger: slog.New(slog.DiscardHandler),
		})
		check(t, err)
		p.Copies.ToHost.Queue = apply.ToHost(p.heap, 0, 0, idle.Policy{})
		p.Copies.ToDevice.Queue, p.Copies.FromDevice.Queue = bus.ToDevice(process, p.gpu, 8, 0), bus.FromDevice(process, 8, 0)
		process.Poll(0, p.step)
		pes[rank], infos = p, append(infos, p.EndpointInfo())
	}
	for _, p := range pes {
		check(t, p.Connect(infos, p.cfg.Endpoint.Connect))
	}
	grow(t, pes, 0, heapSize)
	return world, pes
}

// grow adds a segment to both heaps of each PE.
func grow(t testing.TB, pes [2]*pe, offset, size uint64) {
	var keys [][]byte
	for _, p := range pes {
		nic, err := p.cfg.Endpoint.Register(p.heap[offset:][:size])
		check(t, err)
		keys = append(keys, p.Segments.Add(int(hostHeap), offset, size, nic))
		p.Segments.Add(int(deviceHeap), offset, size, nil)
	}
	for _, p := range pes {
		check(t, p.Segments.Connect(int(hostHeap), keys))
		check(t, p.Segments.Connect(int(deviceHeap), make([][]byte, len(pes))))
	}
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
	last := len(p.link.receives) - 1
	buffer := uint32(p.link.receives[last].Offset)
	p.link.receives = p.link.receives[:last]
	p.link.receive(buffer, copy(p.buffers.bytes(buffer, testSizes.Message), message))
}
