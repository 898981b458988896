package core

import (
	"runtime"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/warprail/warprail/internal/core/memref"
	"github.com/warprail/warprail/internal/mem/amo"
	"github.com/warprail/warprail/internal/mem/ipc"
	"github.com/warprail/warprail/internal/mem/words"
	"github.com/warprail/warprail/internal/proxy/apply"
)

// This file has the loads and stores by which a caller reaches a mapped peer's host heap. On amd64 a put or a get
// takes no locked instruction.

// storesInOrder says that the CPU keeps a thread's stores in order, and its loads.
const storesInOrder = runtime.GOARCH == "amd64"

// maxPinnedCopy is the longest copy that a pinned goroutine makes, since the garbage collector must wait for it.
const maxPinnedCopy = 64 << 10

// pinMapped returns the peer with that rank and the caller's counters for it, if the caller may load and store its
// host heap now. The caller is then pinned, on the terms of memref.Heaps.Pin, until unpin or unpinAndWake. ordered
// asks that no earlier operation be left in the proxy.
func (r *RMA) pinMapped(rank int, ordered bool) (*ipc.Peer, *mappedCounts) {
	if r.heaps.Mapped == nil {
		return nil, nil
	}
	processor := r.heaps.Pin()
	peer := r.engine.Reachable(rank, ordered)
	if peer == nil { // as it is once the PE has been shut
		r.heaps.Unpin()
		return nil, nil
	}
	return peer, r.counts.of(processor, rank)
}

func (r *RMA) unpin() {
	if !storesInOrder {
		apply.Fence()
	}
	r.heaps.Unpin()
}

// unpinAndWake is unpin after a store that the peer may be waiting for. fenced says that it was an atomic one.
func (r *RMA) unpinAndWake(peer *ipc.Peer, fenced bool) {
	state := peer.State()
	sleeperFences := storesInOrder && r.acceptsFences.Load() && state.FencesPeers.Load()
	if !fenced && !sleeperFences {
		apply.Fence() // or the load below could overtake the store
	}
	parked := state.Parked.Load()
	r.heaps.Unpin()
	if parked {
		r.wake(peer)
	}
}

func (r *RMA) wake(peer *ipc.Peer) {
	if r.heaps.Enter() {
		peer.Wake()
		r.heaps.Leave()
	}
}

// shareFences has this PE's sleeping callers fence its peers' threads, and lets them fence this process's. A put
// then needs no fence of its own before it looks for a sleeper. It must come before any caller waits.
func (r *RMA) shareFences(background *sync.WaitGroup) {
	r.heaps.Self.FencePeers()
	background.Go(func() { r.acceptsFences.Store(ipc.AcceptFences()) }) // which is slow the first time
}

// enterMapped is pinMapped for a long copy or a series of them, which must not hold up the garbage collector. The caller
// must then call heaps.Leave.
func (r *RMA) enterMapped(rank int, onDevice, ordered bool) *ipc.Peer {
	if r.heaps.Mapped == nil || onDevice || !r.heaps.Enter() {
		return nil
	}
	peer := r.engine.Reachable(rank, ordered)
	if peer == nil {
		r.heaps.Leave()
	}
	return peer
}

// finishMappedPut ends a put of n pieces, of that many bytes each, that enterMapped has let in. It then sends the
// signal, unless that is nil.
func (r *RMA) finishMappedPut(rank int, peer *ipc.Peer, n, bytes uint64, signal *Signal) error {
	apply.Fence()
	peer.Wake()
	r.heaps.Leave()
	r.count(rank, countPuts, n, bytes)
	if signal == nil {
		return nil
	}
	return r.Signal(rank, signal)
}

// heapWord is the memory at a checked heap address of a peer's host heap.
func heapWord(peer *ipc.Peer, address uint64) unsafe.Pointer {
	return unsafe.Add(unsafe.Pointer(unsafe.SliceData(peer.Host.Bytes)), address)
}

// storeMapped does a checked put to the host heap by stores, and reports whether it could. The data is no longer
// than maxPinnedCopy. The signal is nil, or is for the host heap too.
func (r *RMA) storeMapped(rank int, to uint64, data []byte, signal *Signal) bool {
	peer, counts := r.pinMapped(rank, signal != nil)
	if peer == nil {
		return false
	}
	if len(data) == 8 && to%8 == 0 {
		*(*uint64)(heapWord(peer, to)) = *(*uint64)(unsafe.Pointer(unsafe.SliceData(data)))
	} else {
		words.Store(peer.Host.Bytes[to:], data)
	}
	counts[countPuts].add(min(uint64(len(data)), 1), uint64(len(data)))
	if signal != nil {
		word := (*uint64)(heapWord(peer, signal.Word.HeapAddress(signal.Index)))
		if signal.Add {
			atomic.AddUint64(word, signal.Value)
		} else {
			atomic.StoreUint64(word, signal.Value)
		}
		counts[countAtomics].add(1, 0)
	}
	r.unpinAndWake(peer, signal != nil)
	return true
}

// PutWord is a blocking Put of one element of 8 bytes. It is storeMapped written out, as calls would double its cost.
func (r *RMA) PutWord(rank int, dst *memref.Ref, index int, value uint64) error {
	to := dst.HeapAddress(index)
	if !r.reaches(rank, dst, index, 1) || to%8 != 0 {
		return r.putWordSlowly(rank, dst, index, value)
	}
	if storesInOrder && r.acceptsFences.Load() && !dst.OnDevice() {
		processor := r.heaps.Pin()
		if peer := r.engine.Reachable(rank, false); peer != nil && peer.FencesPeers() {
			*(*uint64)(heapWord(peer, to)) = value
			parked := peer.State().Parked.Load()
			r.counts.of(processor, rank)[countPuts].add(1, 8)
			r.heaps.Unpin()
			if parked {
				r.wake(peer)
			}
			return nil
		}
		r.heaps.Unpin()
	}
	if r.engine.PutValue(rank, to, value, 8) {
		return nil
	}
	return r.putWordSlowly(rank, dst, index, value)
}

func (r *RMA) putWordSlowly(rank int, dst *memref.Ref, index int, value uint64) error {
	return r.Put(rank, dst, index, memref.OfSlice([]uint64{value}), nil, true)
}

// loadMapped does a checked get by loads, and reports whether it could.
func (r *RMA) loadMapped(dst []byte, rank int, src *memref.Ref, index int) bool {
	if src.OnDevice() || r.heaps.Mapped == nil {
		return false
	}
	if len(dst) > maxPinnedCopy {
		return r.loadUnpinned(dst, rank, src.HeapAddress(index))
	}
	processor := r.heaps.Pin() // pinMapped written out, to spare a call
	peer := r.engine.Reachable(rank, false)
	if peer == nil {
		r.heaps.Unpin()
		return false
	}
	if from := src.HeapAddress(index); len(dst) == 8 && from%8 == 0 {
		*(*uint64)(unsafe.Pointer(unsafe.SliceData(dst))) = *(*uint64)(heapWord(peer, from))
	} else {
		words.Load(dst, peer.Host.Bytes[from:])
	}
	r.counts.of(processor, rank)[countGets].add(1, uint64(len(dst)))
	r.unpin()
	return true
}

// loadUnpinned is loadMapped for a long get.
func (r *RMA) loadUnpinned(dst []byte, rank int, from uint64) bool {
	peer := r.enterMapped(rank, false, false)
	if peer == nil {
		return false
	}
	words.Load(dst, peer.Host.Bytes[from:])
	r.finishMappedGet(rank, 1, uint64(len(dst)))
	return true
}

// finishMappedGet ends a get of n pieces, of that many bytes each, that enterMapped has let in.
func (r *RMA) finishMappedGet(rank int, n, bytes uint64) {
	apply.Fence() // the get may be of a flag, and later loads must see the data that it announces
	r.heaps.Leave()
	r.count(rank, countGets, n, bytes)
}

// applyMapped does a checked atomic on the host heap itself, and reports whether it could.
func (r *RMA) applyMapped(rank int, word uint64, op amo.Op) (old uint64, applied bool) {
	peer, counts := r.pinMapped(rank, true)
	if peer == nil {
		return 0, false
	}
	counts[countAtomics].add(1, 0)
	switch at := heapWord(peer, word); op.Kind {
	case amo.Fetch:
		old = uint64(atomic.LoadUint32((*uint32)(at)))
	case amo.Fetch | amo.Wide:
		old = atomic.LoadUint64((*uint64)(at))
	default:
		old = op.Apply(at)
		r.unpinAndWake(peer, true)
		return old, true
	}
	r.heaps.Unpin()
	return old, true
}
