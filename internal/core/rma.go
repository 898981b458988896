package core

import (
	"context"
	"encoding/binary"
	"fmt"
	"sync/atomic"
	"unsafe"

	"github.com/warprail/warprail/internal/core/memref"
	"github.com/warprail/warprail/internal/core/race"
	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/mem/amo"
	"github.com/warprail/warprail/internal/mem/ipc"
	"github.com/warprail/warprail/internal/mem/words"
	"github.com/warprail/warprail/internal/proxy"
	"github.com/warprail/warprail/internal/proxy/apply"
	"github.com/warprail/warprail/internal/proxy/rma"
)

// RMA is a PE's one-sided operations. Between host memory and the host heap of a mapped peer, the caller
// makes the loads and stores itself, and between device memory and such a peer's device heap it may run the copy
// itself. Everything else goes to the proxy.
//
// The remote end of a call is a symmetric Ref of this PE and an index into it, which the call checks. The
// local end has elements of the same size, and must have passed Heaps.Check unless it is a Go slice.
// A blocking call returns when its local end may be used again.
type RMA struct {
	heaps  *memref.Heaps
	engine *proxy.Engine
	counts countTable

	commonExtents [2]atomic.Uint64 // by Memory, at the last allocation that every PE of the job made
	peerExposed   atomic.Bool      // the program has a pointer into a peer's heap
	acceptsFences atomic.Bool      // a mapped peer can fence this process's threads as it goes to sleep
}

// Signal is an update of one 8-byte word on the target, which follows a put's data.
type Signal struct {
	Word  *memref.Ref
	Index int
	Value uint64
	Add   bool // add Value to the word, in place of storing it
}

func (s *Signal) forProxy() rma.Signal {
	return rma.Signal{Word: s.Word.HeapAddress(s.Index), Value: s.Value, Add: s.Add}
}

// reaches reports whether the job has a PE of that rank, and remote has n elements from index on.
func (r *RMA) reaches(rank int, remote *memref.Ref, index, n int) bool {
	return uint(rank) < uint(r.heaps.Size) && remote.Holds(index, n)
}

// rangeError says why reaches is false. what is the start of a sentence, such as "put to".
func (r *RMA) rangeError(what string, rank int, remote *memref.Ref, index, n int) error {
	if err := r.heaps.CheckRank(rank); err != nil {
		return fmt.Errorf("%s PE %d at offset %d, length %d: %w", what, rank, index, n, err)
	}
	return fmt.Errorf("%s PE %d: %w", what, rank, remote.RangeError(index, n))
}

// mappedOnDevice returns the peer with that rank, if remote is in the device heap and the caller may copy there itself
// now. A blocking call then need not wake the proxy and its copy queue, which takes longer than a short copy.
func (r *RMA) mappedOnDevice(rank int, remote *memref.Ref) *ipc.Peer {
	if r.heaps.Mapped == nil || !remote.OnDevice() || r.heaps.Closed() {
		return nil
	}
	return r.engine.Reachable(rank, true)
}

// copied counts such a copy of n bytes, and words its result.
func (r *RMA) copied(call string, kind, rank, n int, err error) error {
	r.count(rank, kind, min(uint64(n), 1), uint64(n))
	if err != nil {
		return &errs.PeerError{Rank: rank, Err: fmt.Errorf("%s: %w", call, errs.Timeout(err))}
	}
	return nil
}

// Put copies src to dst from index on, on the PE with that rank, and then sends the signal unless that is nil.
func (r *RMA) Put(rank int, dst *memref.Ref, index int, src *memref.Ref, signal *Signal, blocking bool) error {
	n := src.Count()
	if !r.reaches(rank, dst, index, n) {
		return r.rangeError("put to", rank, dst, index, n)
	}
	if signal != nil {
		if err := r.heaps.CheckRange(signal.Word, signal.Index, 1); err != nil {
			return fmt.Errorf("put to PE %d: signal: %w", rank, err)
		}
		race.Release()
	}
	if !dst.OnDevice() && !src.OnDevice() {
		if done, err := r.putMapped(rank, dst.HeapAddress(index), src.Bytes(), signal); done {
			return err
		}
	}
	if blocking && signal == nil && src.OnDevice() {
		if peer := r.mappedOnDevice(rank, dst); peer != nil {
			err := r.heaps.Memory.Put(context.Background(), peer.Device+dst.Offset(index), src.Address(), uint64(src.Len()), peer.SameGPU)
			return r.copied("put", countPuts, rank, src.Len(), err)
		}
	}
	c := proxy.Transfer{Rank: rank, Remote: dst.HeapAddress(index), Length: uint64(src.Len()), Blocking: blocking}
	c.Data, c.Local = src.LocalEnd()
	if signal == nil {
		return r.engine.Put(&c, nil)
	}
	then := signal.forProxy()
	return r.engine.Put(&c, &then)
}

// putMapped does a checked put between host memory and a host heap by stores, if it can.
func (r *RMA) putMapped(rank int, to uint64, data []byte, signal *Signal) (done bool, err error) {
	if len(data) > maxPinnedCopy {
		peer := r.enterMapped(rank, false, signal != nil && !signal.Word.OnDevice())
		if peer == nil {
			return false, nil
		}
		words.Store(peer.Host.Bytes[to:], data)
		return true, r.finishMappedPut(rank, peer, 1, uint64(len(data)), signal)
	}
	if signal == nil || !signal.Word.OnDevice() {
		return r.storeMapped(rank, to, data, signal), nil
	}
	if !r.storeMapped(rank, to, data, nil) {
		return false, nil
	}
	then := signal.forProxy()
	return true, r.engine.Put(&proxy.Transfer{Rank: rank}, &then)
}

// PutSlice is Put without a signal, from the memory of a Go slice of n elements. It makes a short put with few checks.
func (r *RMA) PutSlice(rank int, dst *memref.Ref, index int, src []byte, n int, blocking bool) error {
	if len(src) == 8 && n == 1 {
		return r.PutWord(rank, dst, index, binary.LittleEndian.Uint64(src))
	}
	if r.reaches(rank, dst, index, n) {
		to := dst.HeapAddress(index)
		if r.heaps.Mapped != nil && !dst.OnDevice() && len(src) <= maxPinnedCopy && r.storeMapped(rank, to, src, nil) {
			return nil
		}
		if uint(len(src)-1) < 8 && r.engine.PutValue(rank, to, plainWord(src, 0, len(src)), uint64(len(src))) {
			return nil
		}
	}
	return r.putSliceSlowly(rank, dst, index, src, n, blocking)
}

func (r *RMA) putSliceSlowly(rank int, dst *memref.Ref, index int, src []byte, n int, blocking bool) error {
	local := memref.OfHost(src, n, dst.ElementSize())
	return r.Put(rank, dst, index, &local, nil, blocking)
}

// Signal sends a signal that follows no data.
func (r *RMA) Signal(rank int, signal *Signal) error {
	if err := r.heaps.CheckRange(signal.Word, signal.Index, 1); err != nil {
		return fmt.Errorf("signal to PE %d: %w", rank, err)
	}
	return r.Put(rank, signal.Word, signal.Index, &memref.Ref{}, signal, true)
}

// Deliver is a put with a signal for the library's own use, between heap addresses of the host heap that it does
// not check. It copies data, sets the word to value, and waits only for room. With held, a message for the network
// is left for the PE's next put or wait to send, or failing that for the proxy goroutine.
func (r *RMA) Deliver(rank int, to uint64, data []byte, word, value uint64, held bool) error {
	race.Release()
	peer, counts := r.pinMapped(rank, true)
	if peer == nil {
		c := proxy.Transfer{Rank: rank, Remote: to, Length: uint64(len(data)), Data: data, Copied: true, Held: held}
		return r.engine.Put(&c, &rma.Signal{Word: word, Value: value})
	}
	copy(peer.Host.Bytes[to:], data)
	if storesInOrder { // an atomic store would wait for the cache line
		*(*uint64)(heapWord(peer, word)) = value
	} else {
		atomic.StoreUint64((*uint64)(heapWord(peer, word)), value)
	}
	counts[countPuts].add(min(uint64(len(data)), 1), uint64(len(data)))
	counts[countAtomics].add(1, 0)
	r.unpinAndWake(peer, !storesInOrder)
	return nil
}

// Get fills dst from src, from index on, of the PE with that rank.
func (r *RMA) Get(ctx context.Context, dst *memref.Ref, rank int, src *memref.Ref, index int, blocking bool) error {
	n := dst.Count()
	if !r.reaches(rank, src, index, n) {
		return r.rangeError("get from", rank, src, index, n)
	}
	if !dst.OnDevice() && r.loadMapped(dst.Bytes(), rank, src, index) {
		return nil
	}
	if blocking && dst.OnDevice() {
		if peer := r.mappedOnDevice(rank, src); peer != nil {
			err := r.heaps.Memory.Get(ctx, dst.Address(), peer.Device+src.Offset(index), uint64(dst.Len()))
			return r.copied("get", countGets, rank, dst.Len(), err)
		}
	}
	c := proxy.Transfer{Rank: rank, Remote: src.HeapAddress(index), Length: uint64(dst.Len()), Blocking: blocking}
	c.Data, c.Local = dst.LocalEnd()
	return r.engine.Get(ctx, &c)
}

// GetSlice is Get into the memory of a Go slice of n elements.
func (r *RMA) GetSlice(ctx context.Context, dst []byte, n, rank int, src *memref.Ref, index int, blocking bool) error {
	if r.reaches(rank, src, index, n) && r.loadMapped(dst, rank, src, index) {
		return nil
	}
	return r.getSliceSlowly(ctx, dst, n, rank, src, index, blocking)
}

func (r *RMA) getSliceSlowly(ctx context.Context, dst []byte, n, rank int, src *memref.Ref, index int, blocking bool) error {
	local := memref.OfHost(dst, n, src.ElementSize())
	return r.Get(ctx, &local, rank, src, index, blocking)
}

// GetElement is a blocking Get of one element. The proxy never sees dst, which may therefore lie on the stack.
func (r *RMA) GetElement(ctx context.Context, dst []byte, rank int, src *memref.Ref, index int) error {
	if !r.reaches(rank, src, index, 1) {
		return r.rangeError("get from", rank, src, index, 1)
	}
	if r.loadMapped(dst, rank, src, index) {
		return nil
	}
	if peer := r.mappedOnDevice(rank, src); peer != nil {
		err := r.heaps.Memory.CopyOut(ctx, dst, peer.Device+src.Offset(index))
		return r.copied("get", countGets, rank, len(dst), err)
	}
	if len(dst) > 8 {
		bounce := memref.OfHost(make([]byte, len(dst)), 1, len(dst))
		if err := r.Get(ctx, &bounce, rank, src, index, true); err != nil {
			return err
		}
		copy(dst, bounce.Bytes())
		return nil
	}
	word, err := r.engine.GetWord(ctx, rank, src.HeapAddress(index), uint64(len(dst)))
	var got [8]byte
	binary.LittleEndian.PutUint64(got[:], word)
	copy(dst, got[:])
	return err
}

// Atomic applies op to an element of 2, 4 or 8 bytes on the PE with that rank, and sets op's width itself. With
// fetch it waits for the old value, which comes in the low end of the result.
func (r *RMA) Atomic(ctx context.Context, rank int, target *memref.Ref, index int, op amo.Op, fetch bool) (uint64, error) {
	if !r.reaches(rank, target, index, 1) {
		return 0, r.rangeError("atomic on", rank, target, index, 1)
	}
	switch target.ElementSize() {
	case 2:
		op.Kind |= amo.Half
	case 8:
		op.Kind |= amo.Wide
	}
	race.Release()
	var old uint64
	var err error
	applied := false
	if !target.OnDevice() {
		old, applied = r.applyMapped(rank, target.HeapAddress(index), op)
	}
	if !applied {
		old, err = r.engine.Atomic(ctx, rank, target.HeapAddress(index), op, fetch)
	}
	if fetch {
		race.Acquire()
	}
	return old, err
}

// PeerPointer returns where the program can load and store the elements of target on the PE with that
// rank. It returns nil unless they are live, in the host heap, and on this PE or a mapped peer. A
// peer that is gone lacks the memory that the heap has gained without it.
func (r *RMA) PeerPointer(rank int, target *memref.Ref) unsafe.Pointer {
	h := r.heaps
	switch {
	case target.OnDevice() || target.Freed() || h.Closed():
	case rank == h.Rank:
		return unsafe.Pointer(&h.Host.Bytes[target.HeapAddress(0)])
	case uint(rank) >= uint(len(h.Mapped)) || h.Mapped[rank] == nil:
	case target.Offset(target.Count()) <= r.commonExtents[memref.Host].Load() || r.engine.RMA.Reachable(rank) != nil:
		r.peerExposed.Store(true)
		return unsafe.Pointer(&h.Mapped[rank].Host.Bytes[target.HeapAddress(0)])
	}
	return nil
}

// Fence orders, for each PE, the puts, atomics and signals issued before it ahead of every later operation.
func (r *RMA) Fence() error {
	if r.peerExposed.Load() { // the program's stores through PeerPointer may be of any kind
		apply.Fence()
	}
	if r.engine.Settled() {
		return nil
	}
	return r.engine.Fence()
}

// Quiet completes the puts, gets and atomics that this PE has issued. PE.Quiet also covers messages.
func (r *RMA) Quiet(ctx context.Context) error {
	apply.Fence() // completes the caller's stores to mapped peers
	if r.engine.Settled() {
		return nil
	}
	return r.engine.Quiet(ctx)
}
