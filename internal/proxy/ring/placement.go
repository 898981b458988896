package ring

import (
	"unsafe"

	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/device"
	"github.com/warprail/warprail/internal/sys/gdrcopy"
)

// placeSlots allocates the ring's n slots in the kind of memory that placement names. It affects only
// the slots: the host state is always in pinned memory, and the device state in device memory.
func (r *Ring) placeSlots(m *device.Memory, placement string, n int) error {
	if placement == config.QueueGDRCopy {
		return r.placeSlotsOnDevice(m, n)
	}
	allocate := m.Map
	if placement == config.QueueManaged {
		allocate = m.Managed
	}
	memory, err := allocate(uint64(n) * slotSize)
	if err != nil {
		return err
	}
	r.slots = unsafe.Slice((*Slot)(unsafe.Pointer(&memory.Bytes[0])), n)
	r.context.slots = memory.Address
	r.slots.clear(r.tail)
	return nil
}

func (r *Ring) placeSlotsOnDevice(m *device.Memory, n int) error {
	const page = gdrcopy.Page
	size := uint64(n) * slotSize
	address, err := m.Alloc((size+page-1)&^(page-1) + page)
	if err != nil {
		return err
	}
	address = (address + page - 1) &^ (page - 1)
	mapping, err := gdrcopy.Map(address, size)
	if err != nil {
		return err
	}
	m.OnFree(mapping.Close)
	r.slots = unsafe.Slice((*Slot)(unsafe.Pointer(mapping.Word(0))), n)
	r.context.slots = address
	r.shadow = &shadow{mapping: mapping, slots: make([]Slot, n), known: r.tail, size: leastRead}
	r.shadow.slots.clear(r.tail)
	mapping.Write(0, r.shadow.slots.bytes())
	mapping.Fence()
	return nil
}
