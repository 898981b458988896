package main

// #include <stdlib.h>
// #include "calls.h"
import "C"

import (
	"runtime"
	"slices"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/warprail/warprail/internal/mem/ipc"
	"github.com/warprail/warprail/internal/proxy"
	"github.com/warprail/warprail/internal/proxy/ring"
	"github.com/warprail/warprail/pkg/shmem"
)

// longestSpin bounds how long C waits by itself, as it keeps no timeout.
const longestSpin = 5 * time.Millisecond

// shared is memory that the C files use, and that is released together.
type shared struct {
	pinner runtime.Pinner
	blocks []unsafe.Pointer
}

// allot returns n zeroed elements outside the Go heap, and the address of the first.
func allot[T any](s *shared, n int) ([]T, *T) {
	block := C.calloc(C.size_t(n+1), C.size_t(unsafe.Sizeof(*new(T))))
	if block == nil {
		panic("out of memory")
	}
	s.blocks = append(s.blocks, block)
	return unsafe.Slice((*T)(block), n), (*T)(block)
}

func (s *shared) release() {
	s.pinner.Unpin()
	for _, block := range s.blocks {
		C.free(block)
	}
	s.blocks = nil
}

// share fills in what C needs for calls that skip Go.
func (p *process) share() error {
	wr, vitals, policy := &C.wr, p.Engine.Vitals(&p.shared.pinner), p.Engine.Policy()
	host, device := p.Heaps[shmem.Host], p.Heaps[shmem.Device]
	wr.host = C.wr_range{base: C.uintptr_t(host.Base), size: C.size_t(host.Size)}
	wr.device = C.wr_range{base: C.uintptr_t(device.Base), size: C.size_t(device.Size)}
	wr.troubled, wr.asleep = (*C.uint32_t)(vitals.Troubled), (*C.uint32_t)(vitals.Asleep)
	wr.detours, wr.whole = (*C.int64_t)(vitals.Detours), C.bool(vitals.Whole)
	wr.spins, wr.awake_ns = policy.Spin != 0, C.int64_t(min(policy.Awake, longestSpin))
	*(*[2][4]uint64)(unsafe.Pointer(&wr.claims)) = p.Claims

	_, wr.outbox = allot[C.wr_outbox](&p.shared, 1)
	p.Engine.SetOutbox(proxy.Outbox{
		Slots: unsafe.Slice((*ring.Slot)(unsafe.Pointer(&wr.outbox.slots)), len(wr.outbox.slots)),
		Head:  (*uint64)(&wr.outbox.head), Tail: (*uint64)(&wr.outbox.tail),
	})

	var near []C.wr_near
	near, wr.near = allot[C.wr_near](&p.shared, p.pe.Size())
	for rank, peer := range p.Near {
		if peer == nil {
			continue
		}
		k, err := p.Self.Knocker(peer)
		if err != nil {
			return &shmem.PeerError{Rank: rank, Err: err}
		}
		near[rank] = C.wr_near{
			heap: (*C.char)(unsafe.Pointer(&peer.Host.Bytes[0])), device: C.uintptr_t(peer.Device),
			closed: (*C.uint32_t)(k.Closed), parked: (*C.uint32_t)(k.Parked), bell: C.int(k.Bell),
		}
	}
	return nil
}

// dropWakeFences lets puts wake mapped PEs without a fence, if those all fence this process as they go to
// sleep. It follows a collective call, ahead of which each has called FencePeers.
func (p *process) dropWakeFences() {
	unfenced := func(peer *ipc.Peer) bool { return peer != nil && !peer.FencesPeers() }
	C.wr_sleepers_fence = C.bool(!slices.ContainsFunc(p.Near, unfenced) && ipc.AcceptFences())
}

// lostDoor is the closed word of every mapped PE that is gone.
var lostDoor = func() *C.uint32_t {
	word := (*C.uint32_t)(C.malloc(4))
	*word = 1
	return word
}()

// forgetLost sends calls to the mapped PEs that are gone through Go, which refuses them.
func (p *process) forgetLost() {
	near := unsafe.Slice(C.wr.near, p.pe.Size())
	for rank, peer := range p.pe.Stats().Peers {
		if peer.Err != nil && near[rank].heap != nil {
			atomic.StorePointer((*unsafe.Pointer)(unsafe.Pointer(&near[rank].closed)), unsafe.Pointer(lostDoor))
		}
	}
}

// noteForeign must come before anything that lets a kernel or a stream issue an operation, or
// lets the program queue CUDA's own on the device heap.
func noteForeign() { atomic.StoreUint32((*uint32)(&C.wr.foreign), 1) }
