package cudrv

/*
#cgo noescape wr_cu_launch_work
#cgo nocallback wr_cu_launch_work
#include "shim.h"
*/
import "C"

import (
	"structs"
	"sync/atomic"
	"unsafe"
)

// This file mirrors work.h, which describes every field. kernels/work.cu has the protocol of an offer.

// Kernel is a kind of Work.
type Kernel uint8

// The kernels.
const (
	Moves Kernel = iota
	Atomics
	Burst
)

// MaxMoves is how many moves one kernel takes.
const MaxMoves = C.WR_MAX_MOVES

// MoveKind says what a Move does.
type MoveKind uint8

// The kinds of move.
const (
	MovePut  MoveKind = C.WR_MOVE_PUT
	MoveGet  MoveKind = C.WR_MOVE_GET
	MoveZero MoveKind = C.WR_MOVE_ZERO
	MoveWord MoveKind = C.WR_MOVE_WORD
)

// Move is wr_move.
type Move struct {
	_        structs.HostLayout
	To, From uint64
	length   uint64
}

// NewMove returns a move of n bytes, which must not be zero.
func NewMove(kind MoveKind, to, from, n uint64) Move {
	return Move{To: to, From: from, length: n | uint64(kind)<<C.WR_MOVE_KIND_SHIFT}
}

// Kind says what the move does.
func (m Move) Kind() MoveKind { return MoveKind(m.length >> C.WR_MOVE_KIND_SHIFT) }

// Len is how many bytes it writes.
func (m Move) Len() uint64 { return m.length & (1<<C.WR_MOVE_KIND_SHIFT - 1) }

// Atomic is wr_atomic. Its Kind is an amo.Kind.
type Atomic struct {
	_                      structs.HostLayout
	Addr, Value, Comparand uint64
	Kind, Ordered          uint32
}

// The size of a wr_offer_state, and where its words for the host lie.
const (
	OfferStateSize = C.sizeof_wr_offer_state
	WithdrawnAt    = uint64(unsafe.Offsetof(C.wr_offer_state{}.withdrawn))
	BlockCountsAt  = uint64(unsafe.Offsetof(C.wr_offer_state{}.outcome))
	BegunAt        = uint64(unsafe.Offsetof(C.wr_offer_state{}.begun))
)

// A kernel replies with its ticket plus one of the two outcomes.
const (
	Declined   = C.WR_OFFER_DECLINED
	Done       = C.WR_OFFER_DONE
	TicketStep = C.WR_TICKET_STEP
)

// Work is wr_work, and then the kernel that takes it.
type Work struct {
	_                    structs.HostLayout
	State, Reply, Ticket uint64
	Count                uint32
	Unordered, WithinGPU uint16
	List, Base           uint64
	End                  Stage
	Mailbox              uint64
	Moves                [MaxMoves]Move

	Kernel Kernel
}

var (
	_ = [1]int{}[unsafe.Sizeof(Move{})-C.sizeof_wr_move]
	_ = [1]int{}[unsafe.Sizeof(Atomic{})-C.sizeof_wr_atomic]
	_ = [1]int{}[unsafe.Offsetof(Atomic{}.Ordered)-unsafe.Offsetof(C.wr_atomic{}.ordered)]
	_ = [1]int{}[unsafe.Offsetof(Work{}.Ticket)-unsafe.Offsetof(C.wr_work{}.ticket)]
	_ = [1]int{}[unsafe.Offsetof(Work{}.WithinGPU)-unsafe.Offsetof(C.wr_work{}.within_gpu)]
	_ = [1]int{}[unsafe.Offsetof(Work{}.Mailbox)-unsafe.Offsetof(C.wr_work{}.mailbox)]
	_ = [1]int{}[unsafe.Offsetof(Work{}.Kernel)-C.sizeof_wr_work]
)

// tiles is how many blocks could share the work's moves.
func (w *Work) tiles() (tiles uint64) {
	for _, move := range w.Moves[:w.Unordered] {
		tiles += (move.Len() + C.WR_MOVE_TILE - 1) / C.WR_MOVE_TILE
	}
	return tiles
}

// IsShort reports whether the work may have a Mailbox, or be put in that of a kernel of its kind.
func (w *Work) IsShort() bool { return w.Kernel != Burst && w.tiles() <= 1 }

// Post copies short work to a mailbox, with the ticket last. The mailbox's last ticket must have had its reply.
func (w *Work) Post(mailbox *Work) {
	posted := *w
	posted.Ticket = mailbox.Ticket
	*mailbox = posted
	atomic.StoreUint64(&mailbox.Ticket, w.Ticket)
}

// Offer queues the work's kernel. It needs LoadKernels, and room on an SM for one block: of 256 threads for
// moves or a burst, and of 32 for atomics.
func (s *Stream) Offer(w *Work) error {
	if s.closed {
		return errStreamClosed
	}
	name := [...]string{Moves: "warprail_moves", Atomics: "warprail_atomics", Burst: "warprail_burst"}[w.Kernel]
	threads := [...]C.uint{Moves: C.WR_MOVE_THREADS, Atomics: 32, Burst: C.WR_BURST_THREADS}[w.Kernel]
	if w.Mailbox != 0 {
		name = "warprail_linger"
	}
	f, err := s.ctx.kernels.find(name)
	if err != nil {
		return err
	}
	const blocksPerSM = 4 // enough to reach the speed of the GPU's memory
	blocks := min(max(w.tiles(), 1), blocksPerSM*uint64(s.ctx.properties.SMs))
	return check("launch a kernel", C.wr_cu_launch_work(s.ctx.handle, s.handle, f.handle, C.uint(blocks), threads, (*C.wr_work)(unsafe.Pointer(w))))
}
