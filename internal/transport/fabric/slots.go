//go:build !nofabric

package fabric

// #include "endpoint.h"
import "C"

import (
	"unsafe"

	"github.com/warprail/warprail/internal/transport"
	"github.com/warprail/warprail/internal/transport/stall"
)

// slot is an operation in flight.
type slot struct {
	id   uint64
	peer transport.Peer
	kind transport.Kind // zero while free
}

// slotTable holds the operations in flight. A slot shares its index with an fi_context2 in C memory,
// by which the provider reports it. There are only as many as the provider's queues hold, so the
// completion queue cannot overrun.
type slotTable struct {
	contexts       uintptr // the address of the first
	all            []slot  // those for receives, then those for transmits
	freeTx, freeRx []uint16
	reserve        int   // of freeTx, for peers with nothing in flight
	inFlight       []int // transmits, by peer
}

func newSlotTable(contexts *C.struct_fi_context2, transmits, receives, reserve int) slotTable {
	t := slotTable{contexts: uintptr(unsafe.Pointer(contexts)), all: make([]slot, receives+transmits), reserve: reserve}
	for i := range uint16(receives) {
		t.freeRx = append(t.freeRx, i)
	}
	for i := range uint16(transmits) {
		t.freeTx = append(t.freeTx, uint16(receives)+i)
	}
	return t
}

func (t *slotTable) addPeer() { t.inFlight = append(t.inFlight, 0) }

// take gives op a slot, unless none is free or its peer already has its share.
func (t *slotTable) take(op *transport.Op) (index uint16, ok bool) {
	free := &t.freeRx
	if op.Kind != transport.Recv {
		free = &t.freeTx
		if !stall.HasRoom(t.inFlight[op.Peer], len(*free), t.reserve) {
			return 0, false
		}
		t.inFlight[op.Peer]++
	}
	last := len(*free) - 1
	if last < 0 {
		return 0, false
	}
	index, *free = (*free)[last], (*free)[:last]
	t.all[index] = slot{id: op.ID, peer: op.Peer, kind: op.Kind}
	return index, true
}

// release frees a slot, and returns what it held.
func (t *slotTable) release(index uint16) slot {
	s := t.all[index]
	t.all[index].kind = 0
	if s.kind == transport.Recv {
		t.freeRx = append(t.freeRx, index)
	} else {
		t.freeTx = append(t.freeTx, index)
		t.inFlight[s.peer]--
	}
	return s
}

// lookUp finds the operation that a completion's context stands for. Providers also report
// events that concern no operation of ours, such as a peer's write that broke off.
func (t *slotTable) lookUp(context uintptr) (index uint16, ok bool) {
	i := (context - t.contexts) / C.sizeof_struct_fi_context2
	return uint16(i), i < uintptr(len(t.all)) && t.all[i].kind != 0
}

func (t *slotTable) allFree() bool { return len(t.freeRx)+len(t.freeTx) == len(t.all) }
