package cudrv

// #include "shim.h"
import "C"

import (
	"fmt"
	"sync"
)

var (
	makingPrivate sync.Mutex
	private       sync.Map // by ordinal, a *Context
	// privateHandles has the driver's contexts by ordinal, so that a second try to set one up does not make another.
	privateHandles = map[int]C.wr_context{}
)

// Private returns the GPU's second context, which only warprail uses. While the program's cudaFree, cudaMemcpy
// or first launch of a kernel waits for the GPU, the driver blocks nearly every call in the primary context.
// Calls in this one go on, unless they name memory that the primary one has allocated. Its kernels can use
// even that, and a reset leaves it alone.
//
// It takes about 270 MiB of the GPU's memory, and from a tenth of a second to make. So it is made at first use,
// and lasts as long as the process.
func (c *Context) Private() (*Context, error) {
	makingPrivate.Lock()
	defer makingPrivate.Unlock()
	if made := c.MadePrivate(); made != nil {
		return made, nil
	}
	handle, err := c.privateHandle()
	if err != nil {
		return nil, err
	}
	made, err := newContext(handle, c.ordinal, c.properties)
	if err != nil {
		return nil, err
	}
	private.Store(c.ordinal, made)
	return made, nil
}

func (c *Context) privateHandle() (C.wr_context, error) {
	handle, created := privateHandles[c.ordinal]
	if created {
		return handle, nil
	}
	err := check("create a second CUDA context", C.wr_cu_create_private(C.int(c.ordinal), &handle))
	if err == nil {
		privateHandles[c.ordinal] = handle
	} else if c.mps {
		err = fmt.Errorf("%w; under MPS a GPU's contexts share about 96 hardware queues, so lower CUDA_DEVICE_MAX_CONNECTIONS", err)
	}
	return handle, err
}

// MadePrivate returns what Private does if that has been made, and otherwise nil.
func (c *Context) MadePrivate() *Context {
	value, _ := private.Load(c.ordinal)
	made, _ := value.(*Context)
	return made
}
