package device

import (
	"cmp"
	"errors"
	"sync"
	"time"
	"unsafe"

	"github.com/warprail/warprail/internal/sys/cudrv"
)

// cuda is a real GPU, by its primary context.
type cuda struct{ *cudrv.Context }

// Open returns a real GPU.
func Open(ordinal int) (GPU, error) {
	c, err := cudrv.Open(ordinal)
	if err != nil {
		return nil, err
	}
	return cuda{c}, nil
}

// Driver returns the context behind a GPU from Open.
func Driver(gpu GPU) *cudrv.Context { return gpu.(cuda).Context }

func (c cuda) HasPrivateContext() bool { return c.MadePrivate() != nil }

func (c cuda) CopyStream() (CopyStream, error) {
	private, err := c.Private()
	if err != nil {
		return nil, err
	}
	return private.NewStream(true)
}

// kernelStreams maps a *cudrv.Context to a function that makes its stream once, and returns it. One does for
// all PEs, since hardware queues are few.
var kernelStreams sync.Map

func (c cuda) KernelStream(private bool) (stream KernelStream, err error) {
	in, modules := c.Context, cudrv.AllKernels
	if private {
		modules = cudrv.WorkKernels // the others' stacks take memory there
		in, err = c.Private()
	}
	if err == nil {
		err = in.LoadKernels(modules)
	}
	if err != nil {
		return nil, err
	}
	made, _ := kernelStreams.LoadOrStore(in, sync.OnceValues(func() (KernelStream, error) {
		stream, err := in.NewStream(true)
		if err != nil {
			return nil, err
		}
		return stream, nil
	}))
	return made.(func() (KernelStream, error))()
}

func (c cuda) LaunchStream(private bool) (stream LaunchStream, err error) {
	in := c.Context
	if private {
		in, err = c.Private()
	}
	if err == nil {
		err = in.LoadKernels(cudrv.CollectiveKernels)
	}
	if err != nil {
		return nil, err
	}
	return in.NewStream(true)
}

func (c cuda) Synchronize() error {
	err := c.Context.Synchronize()
	if private := c.MadePrivate(); private != nil {
		err = errors.Join(err, private.Synchronize())
	}
	return err
}

// unblocked returns the private context if there is one, and otherwise the primary one.
func (c cuda) unblocked() *cudrv.Context { return cmp.Or(c.MadePrivate(), c.Context) }

func (c cuda) FlushRDMA() error { return c.unblocked().FlushRDMA() }

func (c cuda) ExportDMABuf(address, length uint64) (fd int, err error) {
	if c.IsReserved(address) {
		return c.unblocked().ExportDMABuf(address, length)
	}
	return c.Context.ExportDMABuf(address, length)
}

// pins maps the start of pinned memory to its *pin.
var pins sync.Map

// pin is one call of Pin.
type pin struct {
	owner   *cudrv.Context
	primary sync.WaitGroup // the attempt in the primary context, which may still be blocked
}

// Pin uses the private context if there is one. Otherwise it makes that only if the primary one is blocked.
func (c cuda) Pin(memory []byte) (address uint64, err error) {
	p := &pin{owner: c.MadePrivate()}
	if p.owner != nil {
		address, err = p.owner.Pin(memory)
	} else {
		address, err = p.inEither(c.Context, memory)
	}
	if err == nil {
		pins.Store(unsafe.SliceData(memory), p)
	}
	return address, err
}

// inEither pins in the primary context, and also in the private one if that takes too long. Memory can only be
// pinned once, so at most one of them succeeds.
func (p *pin) inEither(primary *cudrv.Context, memory []byte) (uint64, error) {
	const leastPatience, perByte = 500 * time.Millisecond, 4 * time.Nanosecond // far slower than pinning is
	var address uint64
	result := make(chan error, 1)
	p.primary.Go(func() {
		var err error
		address, err = primary.Pin(memory)
		result <- err
	})
	var err error
	select {
	case err = <-result:
	case <-time.After(leastPatience + perByte*time.Duration(len(memory))):
		if private, err := primary.Private(); err == nil {
			if address, err := private.Pin(memory); err == nil {
				p.owner = private
				return address, nil
			}
		}
		err = <-result
	}
	p.owner = primary
	return address, err
}

func (c cuda) Unpin(memory []byte) error {
	value, ok := pins.LoadAndDelete(unsafe.SliceData(memory))
	if !ok {
		return errors.New("unpin host memory: it is not pinned")
	}
	p := value.(*pin)
	p.primary.Wait()
	return p.owner.Unpin(memory)
}
