package teamgpu

import (
	"github.com/warprail/warprail/internal/core/memref"
	"github.com/warprail/warprail/internal/device"
	"github.com/warprail/warprail/internal/mem/ipc"
)

// Reserve divides the kernels' parts of the heaps' reserves among the slots for teams. It is the same on every
// PE. Splits take the lowest free slot, so the world and the first teams get the most.
type Reserve struct {
	PEs     int
	Network bool // the job is expected to have one; if it comes to have one anyway, its windows are short
	// GPUDirect says that every PE may have it. The larger areas of the device heap then end with room for the network's windows.
	GPUDirect bool
}

// mediumSlots is how many slots after the world's have an area of the medium size.
const mediumSlots = 5

// bytesPerMember is what a team needs for each member, beside its fixed state.
const bytesPerMember = 256

// HasDirectWindows reports whether the device heap has room for the network's windows.
func (r Reserve) HasDirectWindows() bool { return r.Network && r.GPUDirect }

// directBytes is the room for the network's windows at the end of a slot's device area.
func (r Reserve) directBytes(slot int) uint64 {
	switch {
	case !r.HasDirectWindows() || slot > mediumSlots:
		return 0
	case slot == 0:
		return 32 << 20
	}
	return 3 << 20
}

// sizes returns the bytes of a small, a medium and the world's area in a heap.
func (r Reserve) sizes(memory memref.Memory) (small, medium, world uint64) {
	perMember := (uint64(r.PEs)*bytesPerMember + 4095) &^ 4095
	switch {
	case memory == memref.Device:
		small, medium, world = 28<<10, 2<<20+r.directBytes(1), 9<<20+r.directBytes(0)
	case r.Network:
		small, medium, world = 28<<10, 3<<20, 33<<20
	default:
		small, medium, world = 6<<10, 64<<10, 2<<20
	}
	return small + perMember, medium + perMember, world + perMember
}

// area returns where a slot's area starts in the kernels' part of a heap's reserve, and its size.
func (r Reserve) area(memory memref.Memory, slot int) (offset, n uint64) {
	small, medium, world := r.sizes(memory)
	switch {
	case slot == 0:
		return 0, world
	case slot <= mediumSlots:
		return world + uint64(slot-1)*medium, medium
	}
	return world + mediumSlots*medium + uint64(slot-1-mediumSlots)*small, small
}

// Size is that of the kernels' part of a heap's reserve.
func (r Reserve) Size(memory memref.Memory) uint64 {
	end, _ := r.area(memory, ipc.Slots)
	return device.WholeGranules(end)
}
