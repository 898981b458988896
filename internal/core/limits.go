package core

import (
	"context"
	"fmt"

	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/core/memref"
	"github.com/warprail/warprail/internal/device"
	"github.com/warprail/warprail/internal/mem/capacity"
	"github.com/warprail/warprail/internal/mem/heap"
	"github.com/warprail/warprail/internal/proxy/wire"
	"github.com/warprail/warprail/internal/transport/backend"
)

// This file decides how far the heaps can grow, which is the same on every PE.

// hostAddresses bounds the ranges of the host heaps in one process, unless the host has more memory than that.
// A sanitizer leaves the program little more.
const hostAddresses = 1 << 40

// wholeHostHeap is the size of a host heap that is pinned whole, and has no cap.
const wholeHostHeap = 256 << 20

// bound is a number of bytes that a heap cannot exceed.
type bound struct {
	Bytes uint64
	Why   string
}

func tighter(a, b bound) bound {
	if b.Bytes < a.Bytes {
		return b
	}
	return a
}

// heapBounds are what a PE's machine allows one of its heaps.
type heapBounds struct{ Memory, Addresses bound }

// proposal is the first that a PE tells the others.
type proposal struct {
	Terms  terms
	Bounds [2]heapBounds // by Memory
	// PinsWhole says that its GPU would not see two pins as adjacent, so that no host heap can be pinned in segments.
	PinsWhole bool `json:",omitzero"`
	// Network says that it expects to need one.
	Network bool `json:",omitzero"`
	// MayGPUDirect says that it has a GPU and perhaps a NIC that reaches it.
	MayGPUDirect bool `json:",omitzero"`
}

// caps returns the sizes that the user has set, with zero for none, and the variables that set them.
func (o *opener) caps() (caps [2]uint64, settings [2]string) {
	caps, settings = [2]uint64{o.HostHeapSize, o.HeapSize}, [2]string{config.EnvHostHeapSize, config.EnvHeapSize}
	if o.pe.heaps.NoGPU != nil {
		if o.HostHeapSize == 0 {
			caps[memref.Host], settings[memref.Host] = o.HeapSize, config.EnvHeapSize
		}
		caps[memref.Device] = 0
	}
	if caps[memref.Host] != 0 {
		caps[memref.Host] = heap.Round(caps[memref.Host] + o.ExtraHostHeap)
	}
	if caps[memref.Device] != 0 {
		caps[memref.Device] = heap.Round(caps[memref.Device])
	}
	return caps, settings
}

// ownBounds shares out the addresses of this process among the heaps that it may come to map.
func (o *opener) ownBounds() (bounds [2]heapBounds, err error) {
	gpu, rank := o.pe.heaps.Memory.GPU(), o.pe.Rank()
	pes := uint64(max(len(o.siblings), 1))
	if o.siblings == nil && o.mapsPeers() {
		pes = uint64(o.pe.group.LocalSize())
	}
	hostMemory, err := capacity.Memory()
	if err != nil {
		return bounds, err
	}
	addresses, limited, err := capacity.Addresses()
	if err != nil {
		return bounds, err
	}
	share := bound{addresses / pes, fmt.Sprintf("PE %d has no more addresses for it", rank)}
	if limited {
		share.Why += ": raise `ulimit -v`"
	}
	if gpu != nil {
		share.Bytes /= 2
		bounds[memref.Device] = heapBounds{bound{gpu.Capacity(), fmt.Sprintf("the GPU of PE %d has no more memory", rank)}, share}
	}
	hostMemory = min(hostMemory, max(hostMemory, hostAddresses)/pes)
	bounds[memref.Host] = heapBounds{bound{hostMemory, fmt.Sprintf("the host of PE %d has no more memory", rank)}, share}
	return bounds, nil
}

// layOutHeaps checks that the PEs' terms agree, and sets the heaps' layouts and allocators.
func (o *opener) layOutHeaps(ctx context.Context) (err error) {
	h := &o.pe.heaps
	caps, settings := o.caps()
	mine := proposal{Terms: terms{wire.Version, wire.Oldest, caps[memref.Host], caps[memref.Device], h.NoGPU == nil, o.transport.Backend == backend.IPC}}
	mine.PinsWhole = h.NoGPU == nil && !h.Memory.GPU().UsesHostPointers()
	mine.Network = !o.mapsPeers() || o.pe.group.LocalSize() < h.Size || o.hooks.Host != nil
	mine.MayGPUDirect = h.NoGPU == nil && o.mayUseGPUDirect()
	mine.Bounds, err = o.ownBounds()
	if err != nil {
		return err
	}
	proposals, err := allGather(ctx, o.pe.group, mine)
	if err != nil {
		return err
	}
	least, reserve := mine.Bounds, &o.kernels.Reserve
	reserve.GPUDirect = true
	for rank, theirs := range proposals {
		if !theirs.Terms.compatible(mine.Terms) {
			return o.mismatch(rank, theirs.Terms, mine.Terms)
		}
		h.PinnedWhole = h.PinnedWhole || theirs.PinsWhole
		reserve.Network, reserve.GPUDirect = reserve.Network || theirs.Network, reserve.GPUDirect && theirs.MayGPUDirect
		for memory, b := range theirs.Bounds {
			least[memory] = heapBounds{tighter(least[memory].Memory, b.Memory), tighter(least[memory].Addresses, b.Addresses)}
		}
	}
	if h.NoGPU == nil {
		reserve.PEs = h.Size
		h.KernelReserve = [2]uint64{reserve.Size(memref.Host), reserve.Size(memref.Device)}
	}
	if h.PinnedWhole && caps[memref.Host] == 0 {
		caps[memref.Host] = heap.Round(wholeHostHeap + o.ExtraHostHeap)
	}
	o.layOut(memref.Host, bound{caps[memref.Host], "raise " + settings[memref.Host]}, least[memref.Host])
	if h.NoGPU == nil {
		o.layOut(memref.Device, bound{caps[memref.Device], "raise " + settings[memref.Device]}, least[memref.Device])
	}
	return nil
}

// layOut sets up one heap. userCap has no bytes unless the user has set it.
func (o *opener) layOut(memory memref.Memory, userCap bound, machine heapBounds) {
	h := &o.pe.heaps
	confined := memory == memref.Host && h.NoGPU == nil && !h.PinnedWhole
	addresses := tighter(machine.Addresses, bound{h.MaxLimit(memory), "a heap holds at most " + config.FormatSize(config.MaxHeap)})
	addresses.Bytes = max(addresses.Bytes&^(device.Granule-1), device.Granule)
	machine.Memory.Bytes &^= heap.Align - 1
	room := machine.Memory
	if userCap.Bytes != 0 {
		room = userCap
	}
	room = tighter(room, addresses)
	limit := room.Bytes
	if confined && limit > leastStep { // its segments can add up to more than is ever in use at once
		limit = min(max(limit, machine.Memory.Bytes), addresses.Bytes)
	}
	h.LayOut(memory, limit)
	o.pe.allocators[memory] = allocator{memory: memory, free: heap.New(limit), limit: limit, room: room.Bytes, remedy: room.Why, confined: confined}
}

// terms are what every PE of a job must have in common. Each speaks the wire formats from MinWire to Wire.
type terms struct {
	Wire, MinWire      int
	HostCap, DeviceCap uint64 // zero for none
	GPU, IPC           bool
}

func (t terms) String() string {
	capped := func(size uint64) string {
		if size == 0 {
			return "with no cap"
		}
		return "of " + config.FormatSize(size) + " at most"
	}
	gpu, transport := "no GPU", "a network if need be"
	if t.GPU {
		gpu = "a device heap " + capped(t.DeviceCap)
	}
	if t.IPC {
		transport = "the transport ipc"
	}
	return fmt.Sprintf("a host heap %s, %s, %s and wire format %d (minimum %d)", capped(t.HostCap), gpu, transport, t.Wire, t.MinWire)
}

func (t terms) compatible(u terms) bool {
	commonWire := t.Wire >= u.MinWire && u.Wire >= t.MinWire
	t.Wire, t.MinWire = u.Wire, u.MinWire
	return commonWire && t == u
}
