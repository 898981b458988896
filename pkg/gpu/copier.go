package gpu

import (
	"errors"
	"fmt"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/warprail/warprail/internal/sys/cudrv"
)

const bounceSize = 2 << 20

// copier moves Go memory to and from a device through a pinned buffer on a stream of its own. Such
// copies run on a copy engine, whereas the driver's fills and its copies of pageable memory can wait
// for running kernels.
type copier struct {
	mu     sync.Mutex
	stream *cudrv.Stream
	bounce []byte
}

func (c *copier) init(ctx *cudrv.Context) (err error) {
	c.stream, err = ctx.NewStream(false)
	if err != nil {
		return err
	}
	// Memory from the driver would be unmapped by a reset, before a copy could find that out.
	c.bounce, err = unix.Mmap(-1, 0, bounceSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return errors.Join(fmt.Errorf("map a buffer for copies: %w", err), c.stream.Close())
	}
	_, err = ctx.Pin(c.bounce)
	if err != nil {
		return errors.Join(err, unix.Munmap(c.bounce), c.stream.Close())
	}
	return nil
}

// each calls step for consecutive chunks of n bytes, with that much of the bounce buffer. Other
// callers may use the buffer between chunks.
func (c *copier) each(n int, step func(offset int, bounce []byte) error) error {
	for offset := 0; offset < n; offset += bounceSize {
		c.mu.Lock()
		err := step(offset, c.bounce[:min(bounceSize, n-offset)])
		c.mu.Unlock()
		if err != nil {
			return err
		}
	}
	return nil
}

// finish waits for a copy that was queued with the result err.
func (c *copier) finish(err error) error {
	if err != nil {
		return err
	}
	return c.stream.Synchronize()
}

func (c *copier) in(dst uint64, src []byte) error {
	return c.each(len(src), func(offset int, bounce []byte) error {
		copy(bounce, src[offset:])
		return c.finish(c.stream.CopyIn(dst+uint64(offset), bounce))
	})
}

func (c *copier) out(dst []byte, src uint64) error {
	return c.each(len(dst), func(offset int, bounce []byte) error {
		if err := c.finish(c.stream.CopyOut(bounce, src+uint64(offset))); err != nil {
			return err
		}
		copy(dst[offset:], bounce)
		return nil
	})
}

func (c *copier) zero(dst uint64, n int) error {
	return c.each(n, func(offset int, bounce []byte) error {
		clear(bounce)
		return c.finish(c.stream.CopyIn(dst+uint64(offset), bounce))
	})
}
