package cudrv

// #include "shim.h"
import "C"

import (
	"errors"
	"fmt"
	"runtime"

	"github.com/warprail/warprail/internal/errs"
)

// Ordinal is the GPU's number.
func (c *Context) Ordinal() int { return c.ordinal }

// WhileCurrent runs f on a thread whose GPU is this one, for another library that calls the CUDA runtime.
// On a thread that has none, the runtime would make a context on GPU 0 and never free it.
func (c *Context) WhileCurrent(f func()) (err error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var previous, own C.wr_handle
	if err := check(fmt.Sprintf("make GPU %d current", c.ordinal), C.wr_cu_swap(c.handle.handle, &previous)); err != nil {
		return err
	}
	defer func() { err = check("restore the thread's GPU", C.wr_cu_swap(previous, &own)) }()
	f()
	return nil
}

// OverC2C reports whether the CPU reaches the GPU by a coherent link, as on Grace, and not by PCIe. What a NIC
// writes by PCIe may then arrive after the CPU's later signal, and FlushRDMA does not prevent that.
func (c *Context) OverC2C() bool { return c.hostPageTables }

// PrepareRDMA readies the allocation at ptr for a NIC, and reports whether the NIC's writes need
// FlushRDMA before running kernels can rely on them.
func (c *Context) PrepareRDMA(ptr uint64) (flush bool, err error) {
	if c.flush && !c.canFlush {
		return false, fmt.Errorf("%w: GPU %d neither orders a NIC's writes nor can flush them", errs.ErrNotSupported, c.ordinal)
	}
	if c.IsReserved(ptr) { // memory from the virtual memory calls lacks the attribute, be it ours or the program's
		return c.flush, nil
	}
	err = check("make copies of device memory synchronous", C.wr_cu_sync_memops(c.handle, C.uint64_t(ptr)))
	if errors.Is(err, errs.ErrNotSupported) {
		err = nil
	}
	return c.flush, err
}

// ExportDMABuf returns a dma-buf, which the caller closes, for whole host pages of device memory.
func (c *Context) ExportDMABuf(ptr, n uint64) (fd int, err error) {
	var handle C.int
	code := C.wr_cu_export(c.handle, C.uint64_t(ptr), C.size_t(n), &handle)
	return int(handle), check("export a dma-buf", code)
}

// FlushRDMA returns once the writes that NICs have made to this GPU are visible to its kernels.
// On a GPU that orders them itself, it does nothing.
func (c *Context) FlushRDMA() error {
	if !c.flush {
		return nil
	}
	return check("flush a NIC's writes", C.wr_cu_flush_rdma(c.handle))
}
