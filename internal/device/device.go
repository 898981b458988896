// Package device owns the memory that a PE takes from the system and from its GPU, and does the host's work on
// device memory in ways that no CUDA call of the program can stop.
//
// A [Queue] has two ways to do an operation.
//
//   - The copy engines, from a private context (engine.go). They need no SM, and nothing blocks them. But they
//     only join pinned memory to reserved ranges, such as the heaps, and the context costs memory and time.
//     So it is made only for a device heap that a network reaches, or once it is needed.
//   - A kernel in the program's own context (offer.go). It reaches any memory, at the GPU's own speed. But
//     the program can hold it back, so it is only offered, and withdrawn if it does not begin in time.
//
// What a withdrawn kernel has left undone goes by the private context (fallback.go).
package device

import "github.com/warprail/warprail/internal/sys/cudrv"

// Word is one store that does not tear.
type Word = cudrv.Word

// Atomic is one operation for the GPU to apply.
type Atomic = cudrv.Atomic

// Part is a run of device memory, at an offset from some address.
type Part = cudrv.Part

// Launch is a launch of one of the library's kernels.
type Launch = cudrv.Launch

// Work is the argument of a kernel that can be withdrawn.
type Work = cudrv.Work

// CopyStream is a stream of the private context, whose calls need no SM. Host memory is pinned. See cudrv.Stream.
type CopyStream interface {
	CopyIn(dst uint64, src []byte) error
	CopyRows(dst, src, n uint64) error
	CopyOut(dst []byte, src uint64) error
	CopyParts(host []byte, base uint64, parts []Part, in bool) error
	Store(words []Word) error
	Query() (done bool, err error)
	Close() error
}

// KernelStream is a stream for the library's own kernels, which all PEs of a GPU share. In the program's context,
// a launch may block for as long as another thread's CUDA call waits for the GPU.
type KernelStream interface {
	Offer(w *Work) error
	Query() (done bool, err error)
}

// LaunchStream is a stream for kernels that may wait for other PEs.
type LaunchStream interface {
	Run(l *Launch) error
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
	PCI() string
	Link(pci string) Link
	Pin(memory []byte) (uint64, error)
	Unpin(memory []byte) error
	PinnedAddress(memory []byte) (uint64, error)
	UsesHostPointers() bool
	// HasPrivateContext reports whether a call below has made that context, for any PE of this process.
	HasPrivateContext() bool
	CopyStream() (CopyStream, error)
	// KernelStream loads the kernels in the private context, or else in the program's.
	KernelStream(private bool) (KernelStream, error)
	// LaunchStream makes a stream for the collective kernels, and loads them if it is in the private context.
	LaunchStream(private bool) (LaunchStream, error)
	// CheckKernel says why one of the library's kernels cannot be launched in the program's context, or returns nil.
	CheckKernel(name string) error
	CountSMs() int
	MPS() bool
	MakeMemopsSynchronous() error
	WasReset() bool
	// Synchronize covers both contexts.
	Synchronize() error
	Hold()
	Defer(free func() error) error
	Release() error
}
