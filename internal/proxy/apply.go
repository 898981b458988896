package proxy

import (
	"encoding/binary"
	"fmt"
	"sync/atomic"
	"unsafe"

	"github.com/warprail/warprail/internal/mem/words"
	"github.com/warprail/warprail/internal/proxy/scatter"
	"github.com/warprail/warprail/internal/proxy/wire"
)

// applyHere runs a peer's message on this PE's host heap.
func (e *Engine) applyHere(p *peer, records []byte) error {
	e.awaitOffloads(0)
	return e.apply(p, e.cfg.HostHeap.Bytes, records, &p.answers[0])
}

// apply runs records on a host heap, in order, and appends what they fetch to out.
func (e *Engine) apply(p *peer, heap, records []byte, out *answers) error {
	base, size := unsafe.Pointer(unsafe.SliceData(heap)), uint64(len(heap))
	for len(records) > 0 {
		r, rest, err := wire.Next(records, size)
		if err != nil {
			return err
		}
		records = rest
		if err := out.promise(r.Owed()); err != nil {
			return err
		}
		switch r.Kind {
		case wire.Data:
			words.Store(heap[r.Offset:], r.Body)
		case wire.Scatter:
			scatter.Store(heap, r)
		case wire.Fence:
			e.barrier.Add(1)
		case wire.Set:
			atomic.StoreUint64((*uint64)(unsafe.Add(base, r.Offset)), r.Word(0))
		case wire.Add:
			atomic.AddUint64((*uint64)(unsafe.Add(base, r.Offset)), r.Word(0))
		case wire.Get:
			words.Load(out.extend(r.Owed()), heap[r.Offset:])
		case wire.Atomic:
			var old [8]byte
			binary.LittleEndian.PutUint64(old[:], r.Op().Apply(unsafe.Add(base, r.Offset)))
			copy(out.extend(r.Owed()), old[:])
		case wire.Vote:
			p.file(r)
		default:
			return fmt.Errorf("it sent a record of kind %d for the host heap", r.Kind)
		}
	}
	return nil
}
