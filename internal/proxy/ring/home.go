package ring

import (
	"unsafe"

	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/device"
	"github.com/warprail/warprail/internal/sys/gdrcopy"
)

const slotSize = uint64(unsafe.Sizeof(Slot{}))

// house gives the ring n slots in a home. Only they move: what the proxy writes stays in pinned
// memory, and what threads contend for in device memory.
func (r *Ring) house(m *device.Memory, home string, n int) error {
	if home == config.QueueGDRCopy {
		return r.houseOnDevice(m, n)
	}
	allocate := m.Map
	if home == config.QueueManaged {
		allocate = m.Managed
	}
	memory, err := allocate(uint64(n) * slotSize)
	if err != nil {
		return err
	}
	r.slots = unsafe.Slice((*Slot)(unsafe.Pointer(&memory.Bytes[0])), n)
	r.context.slots = memory.Address
	r.empty(r.slots)
	return nil
}

func (r *Ring) houseOnDevice(m *device.Memory, n int) error {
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
	r.empty(r.shadow.slots)
	mapping.Write(0, bytesOf(r.shadow.slots))
	mapping.Fence()
	return nil
}

// empty marks every slot as written a lap ago.
func (r *Ring) empty(slots []Slot) {
	for i := range uint64(len(slots)) {
		slots[r.index(r.tail+i)].Header = r.lap(r.tail+i) ^ 1<<lapBit
	}
}

func bytesOf(slots []Slot) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(slots))), uint64(len(slots))*slotSize)
}
