package proxy

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"unsafe"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/proxy/ring"
	"github.com/warprail/warprail/internal/transport"
	"github.com/warprail/warprail/internal/transport/gpudirect"
)

// Area names memory of this PE that puts read and gets fill where it lies.
type Area uint16

// The areas. Registered buffers come after these.
const (
	nowhere Area = iota
	HostHeap
	DeviceHeap
	AnyDevice // all of the GPU's memory: the offset is the address
	firstBuffer
)

// Place is a byte of an area. The zero Place is in none.
type Place struct {
	Area   Area
	Offset uint64
}

// InHeap is the place of a heap address.
func InHeap(address uint64) Place {
	if onDevice(address) {
		return Place{DeviceHeap, offsetOf(address)}
	}
	return Place{HostHeap, address}
}

type area struct {
	bytes   []byte // nil for device memory
	address uint64 // as the GPU sees it; zero for host memory that is not pinned
	size    uint64
	device  bool
	region  transport.Region // nil if the NIC cannot reach it
	flush   bool             // kernels see the NIC's writes only after a flush
	pinner  *runtime.Pinner

	taken, open bool // it has its place in the table; new operations may use it
	callers     int  // that are admitting an operation on it
}

func (e *Engine) makeAreas() {
	host, device := e.cfg.HostHeap, e.cfg.DeviceHeap
	e.areas = []area{
		HostHeap:   {bytes: host.Bytes, address: host.Address, size: e.heapSize[0], region: e.regions[heapRegion], open: true},
		DeviceHeap: {address: device.Base, size: device.Size, device: true, region: e.cfg.Direct.Region, flush: e.cfg.Direct.Flush, open: true},
		AnyDevice:  {device: true},
	}
}

func (a *area) holds(offset, length uint64) bool {
	return a.open && length <= a.size && offset <= a.size-length
}

func (a *area) unpin() {
	if a.pinner != nil {
		a.pinner.Unpin()
	}
}

// address is where the GPU sees a place.
func (e *Engine) address(at Place) uint64 { return e.areas[at.Area].address + at.Offset }

func addressOf(b []byte) uint64 { return uint64(uintptr(unsafe.Pointer(unsafe.SliceData(b)))) }

// locate finds the area that a caller's slice, or else its place, lies in. Short ones are copied anyway.
func (e *Engine) locate(data []byte, at Place, length uint64) Place {
	if at.Area != AnyDevice && (at.Area != nowhere || length <= uint64(e.sizes.Pack)) {
		return at
	}
	for id := range e.areas {
		a := &e.areas[id]
		offset := at.Offset - a.address
		if at.Area == nowhere {
			offset = addressOf(data) - addressOf(a.bytes)
		}
		if a.device == (at.Area == AnyDevice) && a.holds(offset, length) {
			return Place{Area(id), offset}
		}
	}
	return at
}

// registrar lets package gpudirect, which also calls the driver, register memory beside the proxy.
type registrar struct {
	transport.Endpoint
	e    *Engine
	info transport.Info
}

func (r registrar) Info() transport.Info { return r.info }

func (r registrar) RegisterDevice(m transport.DeviceMemory) (transport.Region, error) {
	if err := r.e.enter(); err != nil {
		return nil, err
	}
	defer r.e.mu.Unlock()
	return r.Endpoint.(transport.DeviceRegistrar).RegisterDevice(m)
}

// Register makes an area of a buffer: host memory, with its address if it is pinned, or, where bytes
// is nil, device memory. It and Unregister must take turns.
func (e *Engine) Register(ctx context.Context, bytes []byte, buffer ring.Heap) (Area, error) {
	a := area{bytes: bytes, address: buffer.Base, size: buffer.Size, device: bytes == nil, taken: true, open: true}
	id, count, info, err := e.vacancy()
	if err != nil {
		return 0, err
	}
	if a.device && e.cfg.Direct.Region != nil {
		direct, err := gpudirect.On(registrar{e.cfg.Endpoint, e, info}, e.cfg.Memory.GPU(), a.address, a.size)
		if err != nil {
			return 0, err
		}
		a.region, a.flush = direct.Region, direct.Flush
	}
	if err := e.occupy(id, a); err != nil || a.address == 0 {
		return id, err
	}
	if err := e.kernels.ring.SetBuffer(ctx, e.cfg.Memory, int(id-firstBuffer), count, buffer); err != nil {
		return 0, errors.Join(err, e.withdraw(ctx, id, count))
	}
	return id, nil
}

// withdraw undoes a Register that has failed. The caller will free the memory, so the area must match
// no later operation, even if the GPU or a peer keeps it from being given up now.
func (e *Engine) withdraw(ctx context.Context, id Area, count int) error {
	e.lock()
	e.areas[id].open = false
	e.mu.Unlock()
	cleared := e.kernels.ring.SetBuffer(ctx, e.cfg.Memory, int(id-firstBuffer), count, ring.Heap{})
	if err := e.enter(); err != nil {
		return err
	}
	defer e.mu.Unlock()
	if e.areas[id].callers != 0 || e.items.live+e.items.debts != 0 { // another thread may have found the area
		return errors.Join(cleared, e.vacate(ctx, id))
	}
	return errors.Join(cleared, e.areas[id].release())
}

// vacancy finds a free area, and counts the buffers that there have ever been room for.
func (e *Engine) vacancy() (id Area, count int, info transport.Info, err error) {
	if err := e.enter(); err != nil {
		return 0, 0, info, err
	}
	defer e.mu.Unlock()
	index := slices.IndexFunc(e.areas[firstBuffer:], func(a area) bool { return !a.taken })
	if index < 0 {
		if index = len(e.areas[firstBuffer:]); index == ring.MaxBuffers {
			return 0, 0, info, fmt.Errorf("%w: a PE has at most %d registered buffers", errs.ErrOutOfRange, index)
		}
		e.areas = append(e.areas, area{})
	}
	if !e.whole() {
		info = e.cfg.Endpoint.Info()
	}
	return firstBuffer + Area(index), len(e.areas[firstBuffer:]), info, nil
}

func (e *Engine) occupy(id Area, a area) (err error) {
	if err := e.enter(); err != nil {
		return err
	}
	defer e.mu.Unlock()
	if !a.device && !e.whole() {
		a.pinner = new(runtime.Pinner)
		a.pinner.Pin(&a.bytes[0])
		if a.region, err = e.cfg.Endpoint.Register(a.bytes); err != nil {
			a.unpin()
			return err
		}
	}
	e.areas[id] = a
	return nil
}

// Unregister completes every operation, and then gives up an area. After an error it can be repeated.
func (e *Engine) Unregister(ctx context.Context, id Area) error {
	if err := e.enter(); err != nil {
		return err
	}
	seen, count := e.areas[id].address != 0, len(e.areas[firstBuffer:])
	e.mu.Unlock()
	if seen {
		if err := e.kernels.ring.SetBuffer(ctx, e.cfg.Memory, int(id-firstBuffer), count, ring.Heap{}); err != nil {
			return err
		}
	}
	if err := e.enter(); err != nil {
		return err
	}
	defer e.mu.Unlock()
	return e.vacate(ctx, id)
}

// vacate is the part of Unregister that needs the mutex.
func (e *Engine) vacate(ctx context.Context, id Area) error {
	const name = "wait for the transfers of a registered buffer"
	err := e.catchUp(ctx, name)
	if err == nil {
		e.areas[id].open = false
		err = e.await(ctx, name, nil, func() (bool, error) { return e.areas[id].callers == 0, nil })
	}
	if err == nil {
		err = e.quiet(ctx, name)
	}
	if err != nil {
		return e.waitError(err, name, e.laggard())
	}
	if i := slices.IndexFunc(e.items.all, func(it *item) bool { return it.busy && it.local.Area == id }); i >= 0 {
		return fmt.Errorf("a transfer may go on until this PE closes: %w", e.items.all[i].peer.absence())
	}
	return e.areas[id].release()
}

// release frees the place in the table of an area that no operation uses.
func (a *area) release() (err error) {
	if a.region != nil {
		err = a.region.Close()
	}
	a.unpin()
	*a = area{}
	return err
}
