package proxy

import (
	"encoding/binary"
	"fmt"
	"sync/atomic"
	"unsafe"

	"github.com/warprail/warprail/internal/scatter"
	"github.com/warprail/warprail/internal/wire"
)

// apply runs a message's records on the host heap, in order.
func (e *Engine) apply(p *peer, records []byte) error {
	e.awaitOffloads(0)
	heap := e.cfg.HostHeap.Bytes
	base, size := unsafe.Pointer(unsafe.SliceData(heap)), uint64(len(heap))
	for len(records) > 0 {
		if words := wire.Words(records, size); len(words) > 0 {
			scatter.Words(base, words, wire.WordKey)
			records = records[16*len(words):]
			continue
		}
		r, rest, err := wire.Next(records, size)
		if err != nil {
			return err
		}
		records = rest
		switch r.Kind {
		case wire.Data:
			storeWhole(heap[r.Offset:], r.Body)
		case wire.Fence:
			e.barrier.Add(1)
		case wire.Set:
			atomic.StoreUint64((*uint64)(unsafe.Add(base, r.Offset)), r.Word(0))
		case wire.Add:
			atomic.AddUint64((*uint64)(unsafe.Add(base, r.Offset)), r.Word(0))
		case wire.Vote:
			if err := e.count(p, r); err != nil {
				return err
			}
		default:
			return fmt.Errorf("it sent a record of kind %d for the host heap", r.Kind)
		}
	}
	return nil
}

// storeWhole copies src to dst with one store for each aligned word of 2, 4 or 8 bytes. The
// built-in copy may split a word, or store it twice and so undo a reader's answer to it.
func storeWhole(dst, src []byte) {
	le := binary.LittleEndian
	for at := unsafe.Pointer(unsafe.SliceData(dst[:len(src)])); len(src) > 0; {
		n := 1
		switch address := uintptr(at); {
		case address%8 == 0 && len(src) >= 8:
			n = len(src) &^ 7
			words := unsafe.Slice((*uint64)(at), n/8)
			for i := range words {
				words[i] = le.Uint64(src[8*i:])
			}
		case address%4 == 0 && len(src) >= 4:
			*(*uint32)(at), n = le.Uint32(src), 4
		case address%2 == 0 && len(src) >= 2:
			*(*uint16)(at), n = le.Uint16(src), 2
		default:
			*(*byte)(at) = src[0]
		}
		if src = src[n:]; len(src) > 0 {
			at = unsafe.Add(at, n)
		}
	}
}
