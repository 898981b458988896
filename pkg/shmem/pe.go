package shmem

import (
	"context"
	"fmt"

	"github.com/warprail/warprail/internal/core"
	"github.com/warprail/warprail/internal/core/memref"
	"github.com/warprail/warprail/pkg/gpu"
)

// PE is one member of a job. It is safe for concurrent use. Its collective calls (Barrier, Alloc
// and Free) take turns, and every PE must make the same ones in the same order.
type PE core.PE

func (pe *PE) core() *core.PE { return (*core.PE)(pe) }

// Rank is this PE's number, from 0.
func (pe *PE) Rank() int { return pe.core().Rank() }

// Size is the number of PEs in the job.
func (pe *PE) Size() int { return pe.core().Size() }

// LocalRank is this PE's number among those on its host, from 0. With the GPU setting auto, the PE
// takes the visible GPU of that number, modulo their count. A network namespace counts as a host.
func (pe *PE) LocalRank() int { return pe.core().Group().LocalRank() }

// LocalSize is the number of the job's PEs on this host.
func (pe *PE) LocalSize() int { return pe.core().Group().LocalSize() }

// GPU returns the PE's GPU, or ErrNotSupported with the reason why it has none.
func (pe *PE) GPU() (*gpu.Device, error) {
	heaps := pe.core().Heaps()
	return deviceOf(heaps), heaps.NoGPU
}

// deviceOf returns the GPU of the PE that has those heaps, or nil.
func deviceOf(heaps *memref.Heaps) *gpu.Device {
	d, _ := heaps.GPUHandle.(*gpu.Device)
	return d
}

// checkDevice checks that the PE that has those heaps is open, and on the GPU of a kernel or a stream.
func checkDevice(heaps *memref.Heaps, d *gpu.Device) error {
	if err := heaps.CheckGPU(); err != nil {
		return err
	}
	if own := deviceOf(heaps); d != own {
		return fmt.Errorf("%w: PE %d is on GPU %d, and the kernel on GPU %d", ErrNotSupported, heaps.Rank, own.Ordinal(), d.Ordinal())
	}
	return nil
}

// Context returns the launch argument that a kernel takes as warprail::Context.
func (pe *PE) Context() gpu.Arg { return kernelContext{pe.core()} }

type kernelContext struct{ pe *core.PE }

func (c kernelContext) KernelArg(d *gpu.Device) ([]byte, error) {
	if err := checkDevice(c.pe.Heaps(), d); err != nil {
		return nil, err
	}
	return c.pe.KernelArg()
}

// Route says how operations reach one heap of one PE.
type Route struct {
	Transport string // such as "ipc" or "fabric:tcp"
	Path      string // "mapped"; or else "network" to a host heap, and "gpudirect" or "staged" to a device heap
	Reason    string // why a PE of this host is not mapped, and why a device heap has that path
}

// Route returns the way to a heap of the PE with that rank.
func (pe *PE) Route(rank int, memory Memory) (Route, error) {
	route, err := pe.core().Route(rank, memref.Memory(memory))
	return Route(route), err
}

// Fence orders, for each PE, the puts, atomics and signals issued before it ahead of every operation
// issued after it. It covers what finished kernels issued, and waits for delivery only to mapped PEs.
func (pe *PE) Fence() error { return pe.core().RMA().Fence() }

// Quiet returns once every operation that this PE issued before it, from Go or from a kernel, is
// complete: what it writes is in place, and visible to the kernels running there.
// That includes the sends and receives that lists have started.
func (pe *PE) Quiet(ctx context.Context) error { return pe.core().Quiet(ctx) }

// Barrier returns once every PE has called it. It includes a Quiet, so everything that any PE
// issued before it is then visible.
func (pe *PE) Barrier(ctx context.Context) error { return pe.World().Barrier(ctx) }

// Acknowledge clears the error that sticks to the PE, and returns it; nil if there is none. Call it
// after the PE's kernels have ended. Quiet then skips the PEs that are gone, and calls on them still
// fail. Alloc and Free span the survivors, which must all have acknowledged the same losses: on
// ErrPeerLost, acknowledge and call again. Barrier needs every PE, and goes on failing.
func (pe *PE) Acknowledge() error { return pe.core().Acknowledge() }

// StallReport says, for each PE of the job, what is waiting there, on the host and in kernels, and
// what is outstanding to each peer. It takes up to 2 seconds if a PE does not answer. It is not
// collective, and the text is for people.
func (pe *PE) StallReport(ctx context.Context) string { return pe.core().Reporter().JobReport(ctx) }

// Close delivers what is queued, ends this PE's calls and its kernels' waits with ErrClosed, and
// frees its memory. It is not collective, so first make sure, with a Barrier, that no peer still
// puts to this PE. It reports any failed operation that no other call has. Repeating it does nothing.
func (pe *PE) Close() (err error) { return pe.core().Close() }
