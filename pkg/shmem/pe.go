package shmem

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warprail/warprail/internal/bootstrap"
	"github.com/warprail/warprail/internal/config/logs"
	"github.com/warprail/warprail/internal/device"
	"github.com/warprail/warprail/internal/mem/heap"
	"github.com/warprail/warprail/internal/mem/ipc"
	"github.com/warprail/warprail/internal/proxy"
	"github.com/warprail/warprail/internal/proxy/ring"
	"github.com/warprail/warprail/internal/transport"
	"github.com/warprail/warprail/internal/transport/backend"
	"github.com/warprail/warprail/pkg/gpu"
)

// PE is one member of a job. It is safe for concurrent use. Its collective calls (Barrier, Alloc
// and Free) take turns, and every PE must make the same ones in the same order.
type PE struct {
	group      bootstrap.Group
	rank, size int
	engine     *proxy.Engine
	fabric     transport.Info
	memory     *device.Memory
	device     *gpu.Device
	noGPU      error // why there is none
	hostHeap   device.Mapping
	deviceHeap ring.Heap
	layout     [2]proxy.Layout
	self       *ipc.Self
	near       []*ipc.Peer    // by rank, nil for a PE that is not mapped; nil if none is
	apart      map[int]string // why PEs of this host are not mapped
	lent       bool           // PEs of this process may use its memory, so their job frees that
	timeout    time.Duration
	logQueue   *logs.Queue
	way        way
	ways       []way     // every PE's, by rank
	claim      io.Closer // of the proxy's CPU; nil for none
	proxyCPUs  []int     // of each proxy thread, -1 if it is not pinned
	hostSized  bool      // the host heap has a setting of its own

	teams   teams // the world's turn guards the fields below
	heaps   [2]*heap.Heap
	retired [2]uint64 // bytes that a lost PE may still write to
	touched uint64    // the host heap has never been allocated from here on

	registering sync.Mutex
	mapped      sync.RWMutex // read-held while a host heap is used outside the engine
	closed      atomic.Bool
	pointed     atomic.Bool   // Ptr has given out a peer's memory
	barrier     atomic.Uint32 // added to for its effect as a memory fence
	direct      []tally       // by rank: what callers have done to mapped PEs themselves
	stalls      stalls
	streams     streams
	tickets     tickets
	accusations atomic.Int32
	closing     sync.Once
	watching    sync.WaitGroup
}

func newPE(group bootstrap.Group) *PE {
	return &PE{group: group, rank: group.Rank(), size: group.Size()}
}

// Rank is this PE's number, from 0.
func (pe *PE) Rank() int { return pe.rank }

// Size is the number of PEs in the job.
func (pe *PE) Size() int { return pe.size }

// GPU returns the PE's GPU, or ErrNotSupported with the reason why it has none.
func (pe *PE) GPU() (*gpu.Device, error) { return pe.device, pe.noGPU }

// Context returns the launch argument that a kernel takes as warprail::Context.
func (pe *PE) Context() gpu.Arg { return kernelContext{pe} }

type kernelContext struct{ pe *PE }

func (c kernelContext) KernelArg(d *gpu.Device) ([]byte, error) {
	if err := c.pe.usableOn(d); err != nil {
		return nil, err
	}
	return c.pe.engine.Context().Bytes(), nil
}

func (pe *PE) usableOn(d *gpu.Device) error {
	switch {
	case pe.closed.Load():
		return fmt.Errorf("PE %d: %w", pe.rank, ErrClosed)
	case pe.noGPU != nil:
		return fmt.Errorf("PE %d has no GPU: %w", pe.rank, pe.noGPU)
	case d != pe.device:
		return fmt.Errorf("%w: PE %d is on GPU %d, and the kernel on GPU %d", ErrNotSupported, pe.rank, pe.device.Ordinal(), d.Ordinal())
	}
	return nil
}

// Route says how operations reach one heap of one PE.
type Route struct {
	Transport string // such as "ipc" or "fabric:tcp"
	Path      string // "mapped"; or else "network" to a host heap, and "gpudirect" or "staged" to a device heap
	Reason    string // why a PE of this host is not mapped, and why a device heap has that path
}

// Route returns the way to a heap of the PE with that rank.
func (pe *PE) Route(rank int, memory Memory) (Route, error) {
	if err := errors.Join(pe.checkRank(rank), pe.checkMemory(memory)); err != nil {
		return Route{}, err
	}
	if pe.near != nil && pe.near[rank] != nil {
		return Route{Transport: backend.IPC, Path: "mapped"}, nil
	}
	r := Route{Transport: pe.fabric.Transport, Path: "network"}
	if why, ok := pe.apart[rank]; ok {
		r.Reason = "not mapped: " + why
	}
	if memory == Device {
		r.Path, r.Reason = pe.ways[rank].Path, strings.TrimPrefix(r.Reason+"; "+pe.ways[rank].Reason, "; ")
	}
	return r, nil
}

func (pe *PE) checkRank(rank int) error {
	if uint(rank) >= uint(pe.size) {
		return fmt.Errorf("%w: there is no PE %d in a job of %d", ErrOutOfRange, rank, pe.size)
	}
	return nil
}

// Fence orders, for each PE, the puts, atomics and signals issued before it ahead of every operation
// issued after it. It covers what finished kernels issued, and waits for delivery only to mapped PEs.
func (pe *PE) Fence() error {
	if pe.settled() {
		return nil
	}
	return pe.engine.Fence()
}

// Quiet returns once every operation that this PE issued before it, from Go or from a kernel, is
// complete: what it writes is in place, and visible to the kernels running there.
// That includes the sends and receives that lists have started.
func (pe *PE) Quiet(ctx context.Context) error {
	if err := pe.quietMessages(ctx); err != nil {
		return err
	}
	return pe.quietTransfers(ctx)
}

func (pe *PE) quietTransfers(ctx context.Context) error {
	if pe.settled() {
		return nil
	}
	return pe.engine.Quiet(ctx)
}

// settled reports whether a fence or a quiet has only stores through Ptr to order, and orders them.
func (pe *PE) settled() bool {
	if pe.pointed.Load() {
		pe.barrier.Add(1)
	}
	return pe.engine.Settled()
}

// Acknowledge clears the error that sticks to the PE, and returns it; nil if there is none. Call it
// after the PE's kernels have ended. Quiet then skips the PEs that are gone, and calls on them still
// fail. Alloc and Free span the survivors, which must all have acknowledged the same losses: on
// ErrPeerLost, acknowledge and call again. Barrier needs every PE, and goes on failing.
func (pe *PE) Acknowledge() error {
	if failed := pe.acknowledgeMessages(); failed != nil {
		return errors.Join(pe.engine.Acknowledge(), failed)
	}
	return pe.engine.Acknowledge()
}

// Close delivers what is queued, ends this PE's calls and its kernels' waits with ErrClosed, and
// frees its memory. It is not collective, so first make sure, with a Barrier, that no peer still
// puts to this PE. It reports any failed operation that no other call has. Repeating it does nothing.
func (pe *PE) Close() (err error) {
	pe.closing.Do(func() {
		if pe.logQueue != nil {
			defer pe.logQueue.Flush()
		}
		pe.closed.Store(true)
		var calls []uint64
		if pe.engine != nil {
			pe.tickets.awaitDraws()
			err, calls = pe.engine.Shut(), pe.engine.LastCalls()
			pe.handOverTickets()
			err = errors.Join(err, pe.closeStreams())
		}
		err = errors.Join(err, pe.group.Leave(bytesOf(calls)))
		pe.stalls.stop()
		pe.watching.Wait()
		if pe.claim != nil {
			err = errors.Join(err, pe.claim.Close())
		}
		pe.mapped.Lock() // waits for the callers that are in a heap
		defer pe.mapped.Unlock()
		if !pe.lent {
			err = errors.Join(err, pe.free())
		}
	})
	return err
}

func (pe *PE) free() error {
	switch {
	case pe.engine != nil:
		return pe.engine.Free()
	case pe.memory != nil:
		return pe.memory.Close()
	}
	return nil
}

// withHostHeap calls f unless the PE is closed, and keeps the heap mapped meanwhile.
func (pe *PE) withHostHeap(f func(heap []byte)) error {
	pe.mapped.RLock()
	defer pe.mapped.RUnlock()
	if pe.closed.Load() {
		return ErrClosed
	}
	f(pe.hostHeap.Bytes)
	return nil
}
