// Package device owns the memory and streams that a PE takes from the system and from its GPU.
package device

import (
	"github.com/warprail/warprail/internal/cudrv"
	"github.com/warprail/warprail/internal/gpudirect"
)

// Word is one store that does not tear.
type Word = cudrv.Word

// Stream is an ordered queue of copies, none of which needs a free SM. Host memory is pinned.
// Any call may block for as long as another thread frees memory beside a running kernel.
type Stream interface {
	CopyIn(dst uint64, src []byte) error
	CopyOut(dst []byte, src uint64) error
	Store(words []Word) error
	Query() (done bool, err error)
	Close() error
}

// GPU is the part of a driver context that a PE uses. See cudrv.Context.
type GPU interface {
	gpudirect.GPU
	Alloc(n uint64) (uint64, error)
	Free(address uint64) error
	Pin(memory []byte) (uint64, error)
	Unpin(memory []byte) error
	Stream() (Stream, error)
	Synchronize() error
	Hold()
	Defer(free func() error) error
	Release() error
}

type cuda struct{ *cudrv.Context }

func (c cuda) Stream() (Stream, error) { return c.NewStream(true) }

// Open returns a real GPU.
func Open(ordinal int) (GPU, error) {
	c, err := cudrv.Open(ordinal)
	if err != nil {
		return nil, err
	}
	return cuda{c}, nil
}
