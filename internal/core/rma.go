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
	counts []mappedCounts // by rank

	commonExtents [2]atomic.Uint64 // by Memory, at the last allocation that every PE of the job made
	peerExposed   atomic.Bool      // the program has a pointer into a peer's heap
	fenceWord     atomic.Uint32    // added to for its effect as a memory fence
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

// enterMapped returns the peer with that rank, if the caller may load and store its host heap now. The
// caller must then call heaps.Leave. ordered asks that no earlier operation be left in the proxy.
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

// mappedOnDevice returns the peer with that rank, if remote is in the device heap and the caller may copy there itself
// now. A blocking call then need not wake the proxy and its copy queue, which takes longer than a short copy.
func (r *RMA) mappedOnDevice(rank int, remote *memref.Ref) *ipc.Peer {
	if r.heaps.Mapped == nil || !remote.OnDevice() || r.heaps.Closed() {
		return nil
	}
	return r.engine.Reachable(rank, true)
}

// copied counts such a copy of n bytes, and words its result.
func copied(call string, count *meter, rank, n int, err error) error {
	count.add(min(uint64(n), 1), uint64(n))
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
	if peer := r.enterMapped(rank, dst.OnDevice() || src.OnDevice(), signal != nil); peer != nil {
		data := src.Bytes()
		words.Store(peer.Host.Bytes[dst.HeapAddress(index):], data)
		if len(data) != 0 {
			r.counts[rank].puts.add(1, uint64(len(data)))
		}
		return r.finishMappedPut(rank, peer, signal)
	}
	if blocking && signal == nil && src.OnDevice() {
		if peer := r.mappedOnDevice(rank, dst); peer != nil {
			err := r.heaps.Memory.Put(context.Background(), peer.Device+dst.Offset(index), src.Address(), uint64(src.Len()), peer.SameGPU)
			return copied("put", &r.counts[rank].puts, rank, src.Len(), err)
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

// Signal sends a signal that follows no data.
func (r *RMA) Signal(rank int, signal *Signal) error {
	if err := r.heaps.CheckRange(signal.Word, signal.Index, 1); err != nil {
		return fmt.Errorf("signal to PE %d: %w", rank, err)
	}
	return r.Put(rank, signal.Word, signal.Index, &memref.Ref{}, signal, true)
}

// finishMappedPut ends a put that enterMapped has let in, with the signal unless that is nil.
func (r *RMA) finishMappedPut(rank int, peer *ipc.Peer, signal *Signal) error {
	if signal != nil && !signal.Word.OnDevice() {
		op := amo.Op{Kind: amo.Swap | amo.Wide, Operand: signal.Value}
		if signal.Add {
			op.Kind = amo.Add | amo.Wide
		}
		op.Apply(unsafe.Pointer(&peer.Host.Bytes[signal.Word.HeapAddress(signal.Index)]))
		r.counts[rank].atomics.Add(1)
		signal = nil
	}
	peer.Wake()
	r.heaps.Leave()
	if signal == nil {
		return nil
	}
	then := signal.forProxy()
	return r.engine.Put(&proxy.Transfer{Rank: rank}, &then)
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
			return copied("get", &r.counts[rank].gets, rank, dst.Len(), err)
		}
	}
	c := proxy.Transfer{Rank: rank, Remote: src.HeapAddress(index), Length: uint64(dst.Len()), Blocking: blocking}
	c.Data, c.Local = dst.LocalEnd()
	return r.engine.Get(ctx, &c)
}

// loadMapped does a checked get by loads, and reports whether it could.
func (r *RMA) loadMapped(dst []byte, rank int, src *memref.Ref, index int) bool {
	peer := r.enterMapped(rank, src.OnDevice(), false)
	if peer == nil {
		return false
	}
	words.Load(dst, peer.Host.Bytes[src.HeapAddress(index):])
	r.heaps.Leave()
	r.counts[rank].gets.add(1, uint64(len(dst)))
	return true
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
		return copied("get", &r.counts[rank].gets, rank, len(dst), err)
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

// Atomic applies op to an element of 4 or 8 bytes on the PE with that rank, and sets op's width itself. With
// fetch it waits for the old value, which comes in the low end of the result.
func (r *RMA) Atomic(ctx context.Context, rank int, target *memref.Ref, index int, op amo.Op, fetch bool) (uint64, error) {
	if !r.reaches(rank, target, index, 1) {
		return 0, r.rangeError("atomic on", rank, target, index, 1)
	}
	if target.ElementSize() == 8 {
		op.Kind |= amo.Wide
	}
	race.Release()
	var old uint64
	var err error
	if peer := r.enterMapped(rank, target.OnDevice(), true); peer != nil {
		old = op.Apply(unsafe.Pointer(&peer.Host.Bytes[target.HeapAddress(index)]))
		if op.Kind&^amo.Wide != amo.Fetch {
			peer.Wake()
		}
		r.heaps.Leave()
		r.counts[rank].atomics.Add(1)
	} else {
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
	if r.orderOwnStores() {
		return nil
	}
	return r.engine.Fence()
}

// Quiet completes the puts, gets and atomics that this PE has issued. PE.Quiet also covers messages.
func (r *RMA) Quiet(ctx context.Context) error {
	if r.orderOwnStores() {
		return nil
	}
	return r.engine.Quiet(ctx)
}

// orderOwnStores orders the program's stores through PeerPointer. It reports whether that is all that a
// fence or a quiet has to do.
func (r *RMA) orderOwnStores() (done bool) {
	if r.peerExposed.Load() {
		r.fenceWord.Add(1)
	}
	return r.engine.QuietIsFree()
}
