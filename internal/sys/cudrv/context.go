package cudrv

// #include "shim.h"
import "C"

import (
	"cmp"
	"errors"
	"fmt"
	"sync"
	"unsafe"

	"github.com/warprail/warprail/internal/errs"
)

// Context is a GPU's primary context, which the CUDA runtime and other libraries share. It lasts until
// the process ends, or one of them resets the GPU: see WasReset. Private returns the one other kind.
type Context struct {
	freeQueue
	traits

	handle     C.wr_context
	ordinal    int
	properties Properties
	relaxed    bool       // whether the driver takes stores without a barrier
	scratch    uint64     // a word of device memory, which is never freed, since a free would wait for kernels
	loading    sync.Mutex // keeps two loads from lowering each other's stack size
	newStreams sync.Mutex
	kernels    builtinKernels
	managed    sync.Map // by the address of managed memory, the *Context that owns it
}

// traits is what the driver says of a GPU.
type traits struct {
	flush, canFlush   bool // a NIC's writes need a flush, and the driver offers one
	concurrentManaged bool // the host can use managed memory while a kernel runs
	hostPointers      bool // kernels see pinned memory at its address on the host
	hostPageTables    bool // the GPU walks the host's page tables, which takes a coherent link
	mps               bool
}

func readTraits(ordinal int) (t traits, err error) {
	read := func(key C.int) (value C.int) {
		err = cmp.Or(err, check("read the GPU's attributes", C.wr_cu_attribute(C.int(ordinal), key, &value)))
		return value
	}
	t.flush = read(C.WR_CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING) < C.WR_CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER
	t.canFlush = read(C.WR_CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS)&C.WR_CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST != 0
	t.concurrentManaged = read(C.WR_CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS) != 0
	t.hostPointers = read(C.WR_CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM) != 0
	t.hostPageTables = read(C.WR_CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES) != 0
	t.mps = read(C.WR_CU_DEVICE_ATTRIBUTE_MPS_ENABLED) != 0
	return t, err
}

var (
	contextsMu sync.Mutex
	contexts   = map[int]*Context{}
)

// Open returns the context of a GPU: the same value on every call, until the GPU is reset.
func Open(ordinal int) (*Context, error) {
	contextsMu.Lock()
	defer contextsMu.Unlock()
	if c := contexts[ordinal]; c != nil && !c.WasReset() {
		return c, nil
	}
	properties, err := Describe(ordinal)
	if err != nil {
		return nil, err
	}
	var handle C.wr_context
	if err := check(fmt.Sprintf("open GPU %d", ordinal), C.wr_cu_retain(C.int(ordinal), &handle)); err != nil {
		return nil, err
	}
	c, err := newContext(handle, ordinal, properties)
	if err != nil {
		return nil, fmt.Errorf("open GPU %d: %w", ordinal, err)
	}
	contexts[ordinal] = c
	return c, nil
}

func newContext(handle C.wr_context, ordinal int, properties Properties) (c *Context, err error) {
	c = &Context{handle: handle, ordinal: ordinal, properties: properties}
	c.traits, err = readTraits(ordinal)
	if err != nil {
		return nil, err
	}
	c.scratch, err = c.Alloc(8)
	if err != nil {
		return nil, err
	}
	c.relaxed, err = c.probeRelaxed()
	return c, err
}

// Current returns the GPU of the calling thread's context, or -1 if it has none.
func Current() (int, error) {
	if _, err := Count(); err != nil {
		return 0, err
	}
	var ordinal C.int
	err := check("find the current GPU", C.wr_cu_current(&ordinal))
	return int(ordinal), err
}

// Select makes this the GPU of the calling thread, for the CUDA runtime too, unless the thread has
// one. It is the one call that changes the thread, to which the goroutine must be locked.
func (c *Context) Select() error {
	return check(fmt.Sprintf("make GPU %d current", c.ordinal), C.wr_cu_select(c.handle))
}

// Properties describes the context's GPU.
func (c *Context) Properties() Properties { return c.properties }

// CountSMs returns how many SMs the GPU has.
func (c *Context) CountSMs() int { return c.properties.SMs }

// MPS reports whether the process is a client of MPS. The kernels of different contexts then share the SMs.
// Otherwise the contexts take turns, each with the whole GPU, for about 2 ms at a time.
func (c *Context) MPS() bool { return c.mps }

// MakeMemopsSynchronous makes every cudaMemset and cudaMemcpy in the context return only once it has run, for
// as long as the context lasts. Otherwise one could land on a peer's later put. The first call may wait for
// running kernels.
func (c *Context) MakeMemopsSynchronous() error {
	return check("make cudaMemset and cudaMemcpy synchronous", C.wr_cu_make_memops_synchronous(c.handle))
}

// Synchronize waits for all work in the context, that of other PEs included. A reset has left none.
func (c *Context) Synchronize() error {
	return checkRelease("synchronize the GPU", C.wr_cu_synchronize(c.handle))
}

// Alloc returns n bytes of device memory, not zeroed. It does not wait for running kernels.
func (c *Context) Alloc(n uint64) (uint64, error) {
	var ptr C.uint64_t
	err := check(fmt.Sprintf("allocate %d bytes of device memory", n), C.wr_cu_alloc(c.handle, C.size_t(n), &ptr))
	return uint64(ptr), err
}

// AllocManaged returns n zeroed bytes of managed memory that stay on the host, where kernels reach
// them at the same address without a migration. A private context holds them, since a reset of
// the primary one would unmap them under a thread that polls them.
func (c *Context) AllocManaged(n uint64) (host []byte, address uint64, err error) {
	op := fmt.Sprintf("allocate %d bytes of managed memory", n)
	if !c.concurrentManaged {
		return nil, 0, fmt.Errorf("%s: %w: the host cannot use it while a kernel runs on GPU %d", op, errs.ErrNotSupported, c.ordinal)
	}
	owner, err := c.Private()
	if err != nil {
		return nil, 0, fmt.Errorf("%s: %w", op, err)
	}
	var start unsafe.Pointer
	err = check(op, C.wr_cu_alloc_managed(owner.handle, C.int(c.ordinal), C.size_t(n), &start))
	ptr := uint64(uintptr(start))
	if ptr != 0 {
		c.managed.Store(ptr, owner)
	}
	if err != nil {
		if ptr != 0 {
			err = errors.Join(err, c.Defer(func() error { return c.Free(ptr) }))
		}
		return nil, 0, err
	}
	host = unsafe.Slice((*byte)(start), n)
	clear(host) // the first touch places the pages, and maps them to the GPU
	return host, ptr, nil
}

// Free releases what Alloc or AllocManaged returned. It waits for running kernels: call it through Defer.
func (c *Context) Free(ptr uint64) error {
	if owner, ok := c.managed.LoadAndDelete(ptr); ok {
		return check("free managed memory", C.wr_cu_free(owner.(*Context).handle, C.uint64_t(ptr)))
	}
	return checkRelease("free device memory", C.wr_cu_free(c.handle, C.uint64_t(ptr)))
}

// AllocHost returns n bytes of pinned host memory, not zeroed, and their address in kernels.
func (c *Context) AllocHost(n uint64) (mem []byte, devicePtr uint64, err error) {
	var host unsafe.Pointer
	var ptr C.uint64_t
	code := C.wr_cu_alloc_host(c.handle, C.size_t(n), &host, &ptr)
	if err := check(fmt.Sprintf("allocate %d bytes of pinned memory", n), code); err != nil {
		return nil, 0, err
	}
	return unsafe.Slice((*byte)(host), n), uint64(ptr), nil
}

// FreeHost releases what AllocHost returned. It waits for running kernels: call it through Defer.
func (c *Context) FreeHost(mem []byte) error {
	return checkRelease("free pinned memory", C.wr_cu_free_host(c.handle, first(mem)))
}

// Pin locks mem, which must lie outside the Go heap, and returns its address in kernels.
func (c *Context) Pin(mem []byte) (devicePtr uint64, err error) {
	var ptr C.uint64_t
	code := C.wr_cu_pin(c.handle, first(mem), C.size_t(len(mem)), &ptr)
	return uint64(ptr), check(fmt.Sprintf("pin %d bytes of host memory", len(mem)), code)
}

// UsesHostPointers reports whether kernels see pinned memory at its address on the host. Where they do not, as
// under WSL 2, adjacent memory that is pinned in two calls is not adjacent to them.
func (c *Context) UsesHostPointers() bool { return c.hostPointers }

// PinnedAddress returns where kernels see the start of mem, which must be pinned.
func (c *Context) PinnedAddress(mem []byte) (uint64, error) {
	if c.hostPointers {
		return uint64(uintptr(unsafe.Pointer(first(mem)))), nil
	}
	var ptr C.uint64_t
	err := check("find pinned memory", C.wr_cu_pinned_address(c.handle, first(mem), &ptr))
	return uint64(ptr), err
}

// Unpin undoes Pin. It waits for running kernels: call it through Defer, and unmap mem after it.
func (c *Context) Unpin(mem []byte) error {
	return checkRelease("unpin host memory", C.wr_cu_unpin(c.handle, first(mem)))
}

// Range is a device allocation, or the address reservation that holds one.
type Range struct {
	Ordinal     int
	Start, Size uint64
}

// Locate returns the range that ptr lies in; ok is false if ptr is not device memory.
func (c *Context) Locate(ptr uint64) (r Range, ok bool, err error) {
	var info C.wr_pointer_info
	err = check("look up a device pointer", C.wr_cu_locate(c.handle, C.uint64_t(ptr), &info))
	r = Range{Ordinal: int(info.ordinal), Start: uint64(info.start), Size: uint64(info.size)}
	return r, err == nil && info._type == C.WR_CU_MEMORYTYPE_DEVICE, err
}
