package main

// #include <stdlib.h>
// #include "calls.h"
import "C"

import (
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	_ "github.com/warprail/warprail/internal/mem/shared" // an edit of its header must rebuild this package

	"github.com/warprail/warprail/internal/core"
	"github.com/warprail/warprail/internal/core/memref"
	"github.com/warprail/warprail/internal/core/team"
	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/mem/ipc"
	"github.com/warprail/warprail/internal/proxy"
	"github.com/warprail/warprail/internal/proxy/cmdq"
	"github.com/warprail/warprail/internal/proxy/ring"
)

// This file fills in what C needs for the calls that skip Go: state.h's wr, and engine.h's structs in it.

// longestSpin bounds how long C polls by itself, as it keeps no timeout.
const longestSpin = 5 * time.Millisecond

// sharedMemory is memory that the C files use, and that is released together.
type sharedMemory struct {
	pinner  runtime.Pinner
	blocks  []unsafe.Pointer
	extents sync.Mutex // keeps an older extent from overwriting a newer one
}

// calloc returns n zeroed elements outside the Go heap, and the address of the first.
func calloc[T any](s *sharedMemory, n int) ([]T, *T) {
	block := C.calloc(C.size_t(n+1), C.size_t(unsafe.Sizeof(*new(T))))
	if block == nil {
		panic("out of memory")
	}
	s.blocks = append(s.blocks, block)
	return unsafe.Slice((*T)(block), n), (*T)(block)
}

// ints returns a copy of the values for C.
func (s *sharedMemory) ints(values []int) *C.int {
	all, first := calloc[C.int](s, len(values))
	for i, value := range values {
		all[i] = C.int(value)
	}
	return first
}

func (s *sharedMemory) release() {
	s.pinner.Unpin()
	for _, block := range s.blocks {
		C.free(block)
	}
	s.blocks = nil
}

// sharePE describes the PE's heaps, engine and mapped peers to C.
func (s *sharedMemory) sharePE(pe *core.PE) (err error) {
	wr, policy := &C.wr, pe.Engine().Policy()
	wr.host, wr.device = heapOf(pe.Heaps(), memref.Host), heapOf(pe.Heaps(), memref.Device)
	wr.polling = C.wr_polling{has_core: policy.Spin != 0, limit_ns: C.int64_t(min(policy.Awake, longestSpin))}
	*(*team.Signature)(unsafe.Pointer(&wr.barrier_signature)) = team.BarrierSignature
	*(*team.Signature)(unsafe.Pointer(&wr.sync_signature)) = team.SyncSignature
	wr.engine = s.engine(pe.Engine())
	wr.peers, err = s.peers(pe.Heaps())
	return err
}

// heapOf describes a heap that has yet to grow.
func heapOf(heaps *memref.Heaps, memory memref.Memory) C.wr_heap {
	whole := heaps.Whole(memory)
	return C.wr_heap{base: C.uintptr_t(whole.Address()), addresses: C.size_t(heaps.Layout[memory].Reserve)}
}

// shareExtents copies the heaps' extents to where C's range checks reach them with one load. It follows each
// allocation, before which no pointer into the new memory exists.
func (s *sharedMemory) shareExtents(heaps *memref.Heaps) {
	s.extents.Lock()
	defer s.extents.Unlock()
	atomic.StoreUint64((*uint64)(&C.wr.host.extent), heaps.Extents[memref.Host].Load())
	atomic.StoreUint64((*uint64)(&C.wr.device.extent), heaps.Extents[memref.Device].Load())
}

// engine also gives the engine its host queue.
func (s *sharedMemory) engine(e *proxy.Engine) C.wr_engine {
	_, queue := calloc[C.wr_host_queue](s, 1)
	e.SetHostQueue(cmdq.HostQueue{
		Slots: unsafe.Slice((*ring.Slot)(unsafe.Pointer(&queue.slots)), len(queue.slots)),
		Head:  (*uint64)(&queue.head), Tail: (*uint64)(&queue.tail),
	})
	s.pinner.Pin(e.Shared)
	return C.wr_engine{state: (*C.wr_proxy_state)(unsafe.Pointer(e.Shared)), queue: queue, all_mapped: C.bool(e.RMA.AllMapped())}
}

func (s *sharedMemory) peers(heaps *memref.Heaps) (*C.wr_peer, error) {
	peers, first := calloc[C.wr_peer](s, heaps.Size)
	for rank, peer := range heaps.Mapped {
		if peer == nil {
			continue
		}
		doorbell, err := heaps.Self.Doorbell(peer)
		if err != nil {
			return nil, &errs.PeerError{Rank: rank, Err: err}
		}
		peers[rank] = C.wr_peer{
			heap: (*C.char)(unsafe.Pointer(&peer.Host.Bytes[0])), device: C.uintptr_t(peer.Device),
			control: (*C.wr_control_state)(unsafe.Pointer(peer.State())), doorbell: C.int(doorbell),
		}
	}
	return first, nil
}

// syncState is zero unless the team's members map each other.
func (s *sharedMemory) syncState(pe *core.PE, t *team.Team) C.wr_sync_state {
	slot, plan, ok := t.SyncState().MappedSteps()
	if !ok {
		return C.wr_sync_state{}
	}
	messages := func(rank, stage int) C.wr_sync_messages {
		sides := pe.Heaps().Mapped[rank].Mailboxes(slot, stage)
		return C.wr_sync_messages{sides: [2]*C.wr_sync_message{(*C.wr_sync_message)(sides[0]), (*C.wr_sync_message)(sides[1])}}
	}
	steps, firstStep := calloc[C.wr_sync_step](s, len(plan))
	for i, step := range plan {
		from, firstFrom := calloc[C.wr_sync_messages](s, len(step.From))
		for j, rank := range step.From {
			if rank != pe.Rank() {
				from[j] = messages(rank, step.Stage)
			}
		}
		steps[i] = C.wr_sync_step{
			mine: messages(pe.Rank(), step.Stage), to_count: C.int(len(step.To)), to: s.ints(step.To),
			from_count: C.int(len(from)), from: firstFrom,
		}
	}
	rounds := t.SyncState().State
	s.pinner.Pin(rounds)
	return C.wr_sync_state{rounds: (*C.wr_sync_rounds)(unsafe.Pointer(rounds)), step_count: C.int(len(steps)), steps: firstStep}
}

// dropWakeFences lets puts wake mapped PEs without a fence, if those all fence this process as they go to
// sleep. It follows a collective call, ahead of which each has called FencePeers.
func dropWakeFences(mapped []*ipc.Peer) {
	unfenced := func(peer *ipc.Peer) bool { return peer != nil && !peer.FencesPeers() }
	C.wr_sleepers_fence = C.bool(!slices.ContainsFunc(mapped, unfenced) && ipc.AcceptFences())
}

// alwaysClosed stands in for the control block of a mapped PE that is gone, and so may never have closed its own.
var alwaysClosed = func() *C.wr_control_state {
	control := (*C.wr_control_state)(C.malloc(C.sizeof_wr_control_state))
	*control = C.wr_control_state{closed: 1}
	return control
}()

// markLostPeersClosed sends calls to the mapped PEs that are gone through Go, which refuses them.
func markLostPeersClosed(pe *core.PE) {
	peers := unsafe.Slice(C.wr.peers, pe.Size())
	stats, _, _ := pe.Stats()
	for rank := range peers {
		if stats[rank].Err != nil && peers[rank].heap != nil {
			atomic.StorePointer((*unsafe.Pointer)(unsafe.Pointer(&peers[rank].control)), unsafe.Pointer(alwaysClosed))
		}
	}
}

// noteGPUIssues must come before anything that lets a kernel or a stream issue an operation. C's fences,
// quiets and barriers then go to Go.
func noteGPUIssues() { atomic.StoreUint32((*uint32)(&C.wr.gpu_issues), 1) }
