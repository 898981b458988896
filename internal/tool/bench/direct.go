package bench

import (
	"context"
	"encoding/binary"
	"time"

	"github.com/warprail/warprail/internal/sys/cudrv"
	"github.com/warprail/warprail/pkg/gpu"
	"github.com/warprail/warprail/pkg/shmem"
)

// pathMapped is the path to a peer that is reached by loads and stores.
const pathMapped = "mapped"

// shared is a symmetric array. On a mapped path it also has plain pointers to the peer's copy,
// through which the baselines bypass warprail.
type shared[T element] struct {
	*shmem.Array[T]
	peer []T // the peer's, in a host heap
	// The device addresses of this PE's copy and of the peer's, and whether both are on one GPU.
	ownAddress, peerAddress uint64
	sameGPU                 bool
}

func share[T element](ctx context.Context, m *member, n int) (s shared[T], err error) {
	s.Array, err = shmem.Alloc[T](ctx, m.pe, n, m.memory)
	if err != nil || !m.mapped() || m.peer < 0 {
		return s, err
	}
	s.peer = s.Ptr(m.peer)
	if m.kernels == nil && m.memory == shmem.Host {
		return s, nil
	}
	dev, err := m.pe.GPU()
	if err != nil {
		return s, err
	}
	s.ownAddress, err = addressOf(dev, s)
	if err != nil {
		return s, err
	}
	s.peerAddress, s.sameGPU, err = peerAddress(m.pe, dev, s.Array, m.memory, m.peer)
	return s, err
}

// addressOf returns an array's device address.
func addressOf(dev *gpu.Device, array gpu.Arg) (uint64, error) {
	pointer, err := array.KernelArg(dev)
	if err != nil {
		return 0, err
	}
	return binary.NativeEndian.Uint64(pointer), nil
}

// bypass is the argument that has a kernel use plain loads and stores, as its own baseline. It is
// Bypass in words.cu.
type bypass struct{ Peer, SameGPU uint64 }

func (s shared[T]) bypass(bare bool) (b bypass) {
	if bare {
		b.Peer = s.peerAddress
	}
	if s.sameGPU {
		b.SameGPU = 1
	}
	return b
}

// scratchWords is how many of a copier's word stores may be queued.
const scratchWords = 4096

// copier makes the driver's own copies. The first error sticks, and wait returns it.
type copier struct {
	stream      *gpu.Stream
	raw         *cudrv.Stream
	start, stop *gpu.Event
	scratch     *gpu.HostBuffer[uint64]
	used        int
	err         error
}

func rawStream(s *gpu.Stream) (*cudrv.Stream, error) {
	driver, err := cudrv.Open(s.Device().Ordinal())
	if err != nil {
		return nil, err
	}
	return driver.AdoptStream(s.Handle())
}

// withCopier gives body a copier on dev, or nil if that is nil.
func withCopier(dev *gpu.Device, body func(*copier) error) (err error) {
	if dev == nil {
		return body(nil)
	}
	c := &copier{}
	c.stream, err = dev.NewStream()
	if err != nil {
		return err
	}
	defer release(&err, c.stream.Close)
	c.raw, err = rawStream(c.stream)
	if err != nil {
		return err
	}
	for _, event := range []**gpu.Event{&c.start, &c.stop} {
		*event, err = dev.NewEvent()
		if err != nil {
			return err
		}
		defer release(&err, (*event).Close)
	}
	c.scratch, err = gpu.AllocHost[uint64](dev, scratchWords)
	if err != nil {
		return err
	}
	defer release(&err, c.scratch.Free)
	return body(c)
}

func (c *copier) keep(err error) {
	if c.err == nil {
		c.err = err
	}
}

func (c *copier) wait() error {
	c.keep(c.raw.Synchronize())
	c.used = 0
	return c.err
}

func (c *copier) nextWord() []uint64 {
	if c.used == scratchWords {
		c.keep(c.wait())
	}
	c.used++
	return c.scratch.Slice()[c.used-1 : c.used]
}

// store queues a copy of one word to the device.
func (c *copier) store(address, value uint64) {
	from := c.nextWord()
	from[0] = value
	c.keep(c.raw.CopyIn(address, recast[byte](from)))
}

// load copies one word from the device, after all that is queued.
func (c *copier) load(address uint64) (uint64, error) {
	to := c.nextWord()
	c.keep(c.raw.CopyOut(recast[byte](to), address))
	err := c.wait()
	return to[0], err
}

// timeCopy times one copy by the GPU's clock. If k is not nil, a kernel holds the stream until the
// copy is queued, so that the figure has no launch cost, just as a kernel's own timing has none.
func (c *copier) timeCopy(ctx context.Context, k *kernels, dst, src uint64, n int) (time.Duration, error) {
	if k != nil {
		c.keep(k.launch(c.stream, "pause", oneThread))
	}
	c.keep(c.stream.Record(c.start))
	c.keep(c.raw.Copy(dst, src, uint64(n)))
	c.keep(c.stream.Record(c.stop))
	c.keep(c.stream.Synchronize(ctx))
	if c.err != nil {
		return 0, c.err
	}
	return c.stop.Since(c.start)
}
