package rma

import (
	"fmt"
	"runtime"
	"slices"
	"unsafe"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/mem/span"
	"github.com/warprail/warprail/internal/proxy/ring"
	"github.com/warprail/warprail/internal/transport"
	"github.com/warprail/warprail/internal/transport/gpudirect"
)

// RegionID names a memory region: memory of this PE that puts read and gets fill where it lies.
type RegionID uint16

// The regions. Registered buffers are numbered from FirstBuffer.
const (
	NoRegion RegionID = iota
	HostHeap
	DeviceHeap
	AnyDevice // all of the GPU's memory: the offset is the device address
	FirstBuffer
)

// Ref is a byte of a region. The zero Ref is in none.
type Ref struct {
	Region RegionID
	Offset uint64
}

// InHeap is the Ref of a heap address.
func InHeap(address uint64) Ref {
	if OnDevice(address) {
		return Ref{DeviceHeap, OffsetOf(address)}
	}
	return Ref{HostHeap, address}
}

// heapAddress is the inverse of InHeap.
func (at Ref) heapAddress() (address uint64, inHeap bool) {
	if at.Region == DeviceHeap {
		return at.Offset | ring.DeviceBit, true
	}
	return at.Offset, at.Region == HostHeap
}

// Memory describes a region.
type Memory struct {
	Bytes   []byte // nil for device memory
	Address uint64 // as the GPU sees it; zero for host memory that is not pinned
	Size    uint64
	NIC     transport.Region // nil if the NIC cannot reach it; a heap has its reserve's here
	Flush   bool             // kernels see the NIC's writes only after a flush
}

// regionState is where a place in the table is in its life cycle, which runs in this order.
type regionState uint8

const (
	vacant   regionState = iota
	open                 // new operations may use it
	draining             // only those that have begun may
)

type region struct {
	Memory
	kind    memoryKind
	state   regionState
	callers int // that are admitting an operation on it
	pinner  *runtime.Pinner
}

func newRegion(m Memory) region { return region{Memory: m, kind: kindOf(m), state: open} }

func (r *region) holds(offset, length uint64) bool {
	return r.state == open && span.Within(offset, length, r.Size)
}

func (r *region) unpin() {
	if r.pinner != nil {
		r.pinner.Unpin()
	}
}

// Regions is the table of a PE's memory regions.
type Regions struct{ all []region }

func (t *Regions) init(h Heaps, host transport.Region, direct gpudirect.Registration) {
	t.all = []region{
		NoRegion:   {kind: unregistered},
		HostHeap:   newRegion(Memory{Bytes: h.Host.Bytes, Address: h.Host.Address, Size: h.size(hostHeap), NIC: host}),
		DeviceHeap: newRegion(Memory{Address: h.Device.Base, Size: h.Device.Size, NIC: direct.Region, Flush: direct.Flush}),
		AnyDevice:  {kind: stagedDevice},
	}
}

// address is where the GPU sees a byte.
func (t *Regions) address(at Ref) uint64 { return t.all[at.Region].Address + at.Offset }

func addressOf(b []byte) uint64 { return uint64(uintptr(unsafe.Pointer(unsafe.SliceData(b)))) }

// Locate finds the region that a caller's slice, or its Ref in AnyDevice, lies in. It returns at if
// there is none, or if at names one already.
func (l *Layer) Locate(data []byte, at Ref, length uint64) Ref {
	if at.Region != AnyDevice && (at.Region != NoRegion || length <= l.cfg.Sizes.Packed) { // short ones are copied anyway
		return at
	}
	for id := range l.Regions.all {
		r := &l.Regions.all[id]
		offset := at.Offset - r.Address
		if at.Region == NoRegion {
			offset = addressOf(data) - addressOf(r.Bytes)
		}
		if r.kind.onDevice() != (at.Region == AnyDevice) || !r.holds(offset, length) {
			continue
		}
		found := Ref{RegionID(id), offset}
		if address, inHeap := found.heapAddress(); !inHeap || l.cfg.Heaps.bounds(heapOf(address)).Holds(offset, length) {
			return found
		}
	}
	return at
}

// KernelsMayUse reports whether a range lies in an open region that the GPU can address.
func (t *Regions) KernelsMayUse(at Ref, length uint64) bool {
	return int(at.Region) < len(t.all) && t.SeenByKernels(at.Region) && t.all[at.Region].holds(at.Offset, length)
}

// SeenByKernels reports whether the GPU can address a region.
func (t *Regions) SeenByKernels(id RegionID) bool { return t.all[id].Address != 0 }

// Hold keeps a region registered while a caller admits an operation on it, until Unhold.
func (t *Regions) Hold(id RegionID) { t.all[id].callers++ }

// Unhold ends a Hold.
func (t *Regions) Unhold(id RegionID) { t.all[id].callers-- }

// Held reports whether a Hold has yet to end.
func (t *Regions) Held(id RegionID) bool { return t.all[id].callers != 0 }

// Buffers counts the registered buffers that there has ever been room for.
func (t *Regions) Buffers() int { return len(t.all[FirstBuffer:]) }

// Vacancy returns a place in the table for Add.
func (t *Regions) Vacancy() (RegionID, error) {
	index := slices.IndexFunc(t.all[FirstBuffer:], func(r region) bool { return r.state == vacant })
	if index < 0 {
		index = t.Buffers()
		if index == ring.MaxBuffers {
			return 0, fmt.Errorf("%w: a PE has at most %d registered buffers", errs.ErrOutOfRange, index)
		}
		t.all = append(t.all, region{})
	}
	return FirstBuffer + RegionID(index), nil
}

// Add opens a region in a vacant place. It registers host memory with the endpoint, unless that is nil.
func (t *Regions) Add(id RegionID, m Memory, endpoint transport.Endpoint) (err error) {
	r := newRegion(m)
	if m.Bytes != nil && endpoint != nil {
		r.pinner = new(runtime.Pinner)
		r.pinner.Pin(&m.Bytes[0])
		r.NIC, err = endpoint.Register(m.Bytes)
		if err != nil {
			r.unpin()
			return err
		}
	}
	t.all[id] = r
	return nil
}

// Drain keeps new operations from using a region.
func (t *Regions) Drain(id RegionID) { t.all[id].state = draining }

// Remove frees the place of a region that no operation uses.
func (t *Regions) Remove(id RegionID) (err error) {
	r := &t.all[id]
	if r.NIC != nil {
		err = r.NIC.Close()
	}
	r.unpin()
	*r = region{}
	return err
}
