package cudrv

import (
	"errors"
	"fmt"
	"maps"
	"sync"
	"sync/atomic"
)

// builtinKernels holds the library's own kernels, whose sources are in the folder kernels.
type builtinKernels struct {
	loading sync.Mutex
	byName  atomic.Pointer[map[string]*Function]
}

// LoadKernels loads the kernels of Stream.Offer, Probe and StoreUnless, which stay for as long as the
// context does. Until it has once succeeded, it may wait for the context's running kernels.
func (c *Context) LoadKernels() error {
	c.kernels.loading.Lock()
	defer c.kernels.loading.Unlock()
	if c.kernels.byName.Load() != nil {
		return nil
	}
	work, err := c.Load(workPTX)
	if err != nil {
		return fmt.Errorf("load warprail's kernels: %w", err)
	}
	probe, err := c.Load(probePTX)
	if err != nil {
		return errors.Join(fmt.Errorf("load warprail's kernels: %w", err), c.Defer(work.Unload))
	}
	maps.Copy(work.Functions, probe.Functions)
	c.kernels.byName.Store(&work.Functions)
	return nil
}

func (k *builtinKernels) find(name string) (*Function, error) {
	if all := k.byName.Load(); all != nil && (*all)[name] != nil {
		return (*all)[name], nil
	}
	return nil, fmt.Errorf("the kernel %s is not loaded", name)
}
