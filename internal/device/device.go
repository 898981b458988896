// Package device owns the memory and streams that a PE takes from the system and from its GPU.
package device

import (
	"sync"

	"github.com/warprail/warprail/internal/sys/cudrv"
)

// Word is one store that does not tear.
type Word = cudrv.Word

// Atomic is one operation for the GPU to apply.
type Atomic = cudrv.Atomic

// Part is a run of device memory, at an offset from some address.
type Part = cudrv.Part

// Probe is a short wait for a word, in a kernel.
type Probe = cudrv.Probe

// Stream is an ordered queue of work. Only Atomics, Burst, and a Copy within one GPU, need a free SM.
// Host memory is pinned.
// Any call may block for as long as another thread frees memory beside a running kernel.
type Stream interface {
	CopyIn(dst uint64, src []byte) error
	CopyOut(dst []byte, src uint64) error
	CopyParts(host []byte, base uint64, parts []Part, in bool) error
	Copy(dst, src, n uint64) error
	Atomics(list uint64, n int) error
	Burst(b Burst) error
	Store(words []Word) error
	Query() (done bool, err error)
	Close() error
}

// Granule divides the address and the size of every reserved range and every segment.
const Granule = cudrv.Granule

// Segments is device memory that no context owns: reserved ranges of addresses, and the segments that back them.
type Segments interface {
	Capacity() uint64
	Reserve(n uint64) (uint64, error)
	Unreserve(address, n uint64) error
	IsReserved(address uint64) bool
	Commit(address, n uint64) error
	Decommit(address, n uint64) error
	ExportSegment(address uint64) (fd int, err error)
	ImportSegment(address, n uint64, fd int) error
	Allow(address, n uint64) error
}

// GPU is the part of a driver context that a PE uses. See cudrv.Context.
type GPU interface {
	Segments
	Ordinal() int
	PrepareRDMA(address uint64) (flush bool, err error)
	ExportDMABuf(address, length uint64) (fd int, err error)
	FlushRDMA() error
	Alloc(n uint64) (uint64, error)
	AllocManaged(n uint64) (host []byte, address uint64, err error)
	Free(address uint64) error
	Export(address uint64) ([]byte, error)
	Import(handle []byte) (uint64, error)
	Unimport(address uint64) error
	PCI() string
	EnablePeer(pci string) error
	NativeAtomics(pci string) bool
	LoadAtomics() error
	Pin(memory []byte) (uint64, error)
	Unpin(memory []byte) error
	Stream() (Stream, error)
	// SharedStream is for brief copies, and may be the same for all PEs, since hardware queues are few.
	SharedStream() (Stream, error)
	// BurstStream is shared likewise, and is for kernels that may have to wait for an SM.
	BurstStream() (Stream, error)
	Synchronize() error
	FinishMemops(address uint64) error
	Hold()
	Defer(free func() error) error
	Release() error
}

type cuda struct{ *cudrv.Context }

func (c cuda) Stream() (Stream, error) { return c.NewStream(true) }

// sharedStream is a stream that several PEs use, so none of them may close it.
type sharedStream struct{ *cudrv.Stream }

func (sharedStream) Close() error { return nil }

// These map a *cudrv.Context to a function that makes its stream once, and returns it.
var sharedStreams, burstStreams sync.Map

func (c cuda) SharedStream() (Stream, error) { return c.streamIn(&sharedStreams) }
func (c cuda) BurstStream() (Stream, error)  { return c.streamIn(&burstStreams) }

func (c cuda) streamIn(streams *sync.Map) (Stream, error) {
	made, _ := streams.LoadOrStore(c.Context, sync.OnceValues(func() (*cudrv.Stream, error) { return c.NewStream(true) }))
	stream, err := made.(func() (*cudrv.Stream, error))()
	return sharedStream{stream}, err
}

// Driver returns the context behind a GPU from Open.
func Driver(gpu GPU) *cudrv.Context { return gpu.(cuda).Context }

// Open returns a real GPU.
func Open(ordinal int) (GPU, error) {
	c, err := cudrv.Open(ordinal)
	if err != nil {
		return nil, err
	}
	return cuda{c}, nil
}
