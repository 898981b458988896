package cudrv

// #include "shim.h"
import "C"

import (
	"errors"
	"fmt"
	"strings"
	"unsafe"

	"github.com/warprail/warprail/internal/errs"
)

// Module is device code whose functions are all loaded.
type Module struct {
	Functions map[string]*Function // by linker name

	ctx    *Context
	handle C.wr_handle
}

// Function is a kernel.
type Function struct {
	Name       string
	Params     []uintptr // the size of each parameter
	MaxThreads int       // in a block
	MaxShared  int       // bytes of dynamic shared memory in a block

	handle        C.wr_handle
	defaultShared int // what a launch may ask for without opting in
	stack         int
	beginsEarly   bool // it awaits the earlier kernels of its stream itself
}

// Load loads PTX, a cubin or a fatbin. The driver is not told the length, so the image must be
// whole. Load may wait for running kernels, and does all that would make a first launch wait for
// them: it loads every function, and grows the context's per-thread stack to fit the largest.
func (c *Context) Load(image []byte) (*Module, error) {
	const compilesOnAllCores = 13000
	version, _ := load()
	if version < oldestModuleDriver {
		return nil, fmt.Errorf("load a module: %w: it needs a driver for CUDA 12.4 or later", errs.ErrNotSupported)
	}
	// The driver wants PTX to end in a NUL, and binaries aligned to 8 bytes.
	aligned := make([]uint64, len(image)/8+1)
	padded := unsafe.Slice((*byte)(unsafe.Pointer(&aligned[0])), 8*len(aligned))
	copy(padded, image)

	c.loading.Lock()
	defer c.loading.Unlock()
	var handle C.wr_handle
	var log [8192]C.char
	code := C.wr_cu_module_load(c.handle, first(padded), version >= compilesOnAllCores, &log[0], C.size_t(len(log)-1), &handle)
	if err := check("load a module", code); err != nil {
		if text := strings.TrimSpace(C.GoString(&log[0])); text != "" {
			err = fmt.Errorf("%w:\n%s", err, text)
		}
		return nil, err
	}
	m := &Module{ctx: c, handle: handle, Functions: map[string]*Function{}}
	if err := m.loadFunctions(); err != nil {
		return nil, errors.Join(err, c.Defer(m.Unload))
	}
	return m, nil
}

func (m *Module) loadFunctions() error {
	ctx := m.ctx.handle
	var n C.uint
	if err := check("count a module's kernels", C.wr_cu_function_count(ctx, m.handle, &n)); err != nil || n == 0 {
		return err
	}
	handles := make([]C.wr_handle, n)
	if err := check("list a module's kernels", C.wr_cu_functions(ctx, m.handle, &handles[0], n)); err != nil {
		return err
	}
	stack := 0
	for _, handle := range handles {
		f, err := m.ctx.loadFunction(handle)
		if err != nil {
			return err
		}
		m.Functions[f.Name] = f
		stack = max(stack, f.stack)
	}
	return check(fmt.Sprintf("reserve %d bytes of stack a thread", stack), C.wr_cu_reserve_stack(ctx, C.size_t(stack)))
}

func (c *Context) loadFunction(handle C.wr_handle) (*Function, error) {
	var info C.wr_function_info
	if err := check("load a kernel", C.wr_cu_function_load(c.handle, handle, &info)); err != nil {
		return nil, err
	}
	f := &Function{
		Name:          C.GoString(info.name),
		MaxThreads:    int(info.max_threads),
		MaxShared:     c.properties.SharedLimit - int(info.static_shared),
		handle:        handle,
		defaultShared: int(info.dynamic_shared),
		stack:         int(info.local),
	}
	for {
		var size C.size_t
		code := C.wr_cu_function_param(c.handle, handle, C.size_t(len(f.Params)), &size)
		if code == C.WR_CUDA_ERROR_INVALID_VALUE { // the driver's only way to tell the count
			return f, nil
		}
		if err := check("read the parameters of "+f.Name, code); err != nil {
			return nil, err
		}
		f.Params = append(f.Params, uintptr(size))
	}
}

// Unload releases the module. It waits for running kernels: call it once, through Defer.
func (m *Module) Unload() error {
	return checkRelease("unload a module", C.wr_cu_module_unload(m.ctx.handle, m.handle))
}

// Launch queues f. args holds the arguments end to end, without padding, in the sizes of f.Params.
func (s *Stream) Launch(f *Function, grid, block [3]uint32, shared int, args []byte) error {
	return s.launch(f, grid, block, shared, args, false)
}

// LaunchCooperative is Launch for a grid whose blocks all run at once.
func (s *Stream) LaunchCooperative(f *Function, grid, block [3]uint32, shared int, args []byte) error {
	return s.launch(f, grid, block, shared, args, true)
}

// Occupancy returns how many blocks of f an SM holds at once.
func (c *Context) Occupancy(f *Function, threads, shared int) (int, error) {
	if err := c.allowShared(f, shared); err != nil {
		return 0, err
	}
	var blocks C.int
	err := check("find a kernel's occupancy", C.wr_cu_occupancy(c.handle, f.handle, C.int(threads), C.size_t(shared), &blocks))
	return int(blocks), err
}

func (c *Context) allowShared(f *Function, shared int) error {
	if shared <= f.defaultShared {
		return nil
	}
	// Always the maximum, so that concurrent launches cannot lower it for each other.
	return check("raise the shared memory limit", C.wr_cu_function_allow_shared(c.handle, f.handle, C.int(f.MaxShared)))
}

func (s *Stream) launch(f *Function, grid, block [3]uint32, shared int, args []byte, cooperative bool) error {
	if s.closed {
		return errStreamClosed
	}
	if err := s.ctx.allowShared(f, shared); err != nil {
		return err
	}
	shape := C.wr_shape{shared: C.uint(shared), cooperative: C.bool(cooperative), early: C.bool(f.beginsEarly)}
	for i := range grid {
		shape.grid[i], shape.block[i] = C.uint(grid[i]), C.uint(block[i])
	}
	sizes := (*C.size_t)(unsafe.Pointer(unsafe.SliceData(f.Params)))
	return check("queue the kernel", C.wr_cu_launch(s.ctx.handle, s.handle, f.handle, shape, first(args), sizes, C.size_t(len(f.Params))))
}
