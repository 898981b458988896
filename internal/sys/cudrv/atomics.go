package cudrv

// #include "shim.h"
import "C"

import (
	_ "embed"
	"errors"
	"fmt"
	"structs"
	"sync"
	"sync/atomic"
	"unsafe"
)

//go:embed atomics.ptx
var atomicsPTX []byte

// Atomic is one operation on device memory, as atomics.ptx reads it.
type Atomic struct {
	_         structs.HostLayout
	Addr      uint64 // aligned to the word's size
	Value     uint64 // the operand, which the word's old value replaces
	Comparand uint64
	Kind      uint32 // an amo.Kind
	Ordered   uint32 // 1 if the list's earlier operations become visible before this and later ones
}

var (
	_ = [1]int{}[unsafe.Sizeof(Atomic{})-32]
	_ = [1]int{}[unsafe.Offsetof(Atomic{}.Value)-8]
	_ = [1]int{}[unsafe.Offsetof(Atomic{}.Comparand)-16]
	_ = [1]int{}[unsafe.Offsetof(Atomic{}.Kind)-24]
	_ = [1]int{}[unsafe.Offsetof(Atomic{}.Ordered)-28]
)

// builtinKernels holds the library's own kernels. LoadAtomics sets atomics last.
type builtinKernels struct {
	loading sync.Mutex

	atomics, probe, storeUnless, burst atomic.Pointer[Function]
}

// LoadAtomics loads the kernels of Stream.Atomics, Burst, Probe and StoreUnless, which stay for as long as
// the process does. Until it has once succeeded, it may wait for running kernels.
func (c *Context) LoadAtomics() error {
	c.kernels.loading.Lock()
	defer c.kernels.loading.Unlock()
	if c.kernels.atomics.Load() != nil {
		return nil
	}
	m, err := c.Load(atomicsPTX)
	if err != nil {
		return fmt.Errorf("load the atomics kernel: %w", err)
	}
	probe, err := c.Load(probePTX)
	if err != nil {
		return errors.Join(fmt.Errorf("load the kernel that waits for a word: %w", err), c.Defer(m.Unload))
	}
	burst, err := c.Load(burstPTX)
	if err != nil {
		return errors.Join(fmt.Errorf("load the kernel that stores words: %w", err), c.Defer(m.Unload), c.Defer(probe.Unload))
	}
	c.kernels.burst.Store(burst.Functions["warprail_burst"])
	c.kernels.probe.Store(probe.Functions["warprail_probe"])
	c.kernels.storeUnless.Store(probe.Functions["warprail_store_unless"])
	c.kernels.atomics.Store(m.Functions["warprail_atomics"])
	return nil
}

// Atomics queues a kernel that applies n operations, which lie in pinned memory at the address list,
// aligned to 16 bytes. Those on one word keep their order. It needs room on an SM for one warp.
func (s *Stream) Atomics(list uint64, n int) error {
	if s.closed {
		return errStreamClosed
	}
	f := s.ctx.kernels.atomics.Load()
	if f == nil {
		return errors.New("apply atomics: their kernel is not loaded")
	}
	return check("apply atomics", C.wr_cu_launch_list(s.ctx.handle, s.handle, f.handle, C.uint64_t(list), C.uint32_t(n)))
}
