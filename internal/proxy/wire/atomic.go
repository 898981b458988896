package wire

import (
	"unsafe"

	"github.com/warprail/warprail/internal/mem/amo"
)

// The lengths of an Atomic's body: without a comparand, and with one.
const atomicBody, compareSwapBody = 16, 24

// MaxAtomicBody is the room that any Atomic fits in.
const MaxAtomicBody = compareSwapBody

func bodyOfAtomic(kind amo.Kind) uint64 {
	if kind&^amo.Wide == amo.CompareSwap {
		return compareSwapBody
	}
	return atomicBody
}

func isSoundAtomic(offset, length uint64, kind amo.Kind) bool {
	return kind.Valid() && length == bodyOfAtomic(kind) && offset&(kind.Size()-1) == 0
}

// Atomic appends an atomic. Room must be at least MaxAtomicBody.
func (p *Packer) Atomic(offset uint64, op amo.Op, fetch bool) {
	kind, length, at := uint64(op.Kind), bodyOfAtomic(op.Kind), p.Len()
	if fetch {
		kind |= WantResponse
	}
	record := (*[RecordSize + MaxAtomicBody]byte)(p.buf[at:])
	le.PutUint64(record[:], offset|length<<lengthShift|uint64(Atomic)<<kindShift)
	le.PutUint64(record[8:], kind)
	le.PutUint64(record[16:], op.Operand)
	le.PutUint64(record[24:], op.Comparand)
	p.run, p.next, p.n = at, 0, at+RecordSize+int(length)
}

// soundAccesses is the quick check for atomics and gets. It returns the length of some leading ones that are whole and
// lie within the extent, and adds them to the summary.
func (rs Records) soundAccesses(extent uint64, s *Summary) (n int) {
	var kinds Kinds
	var fetched uint64
	for len(rs)-n >= RecordSize+MaxAtomicBody {
		record := (*[16]byte)(rs[n:])
		kind, offset, length := splitHead(le.Uint64(record[:]))
		word := le.Uint64(record[8:])
		if kind == Get && length == 8 && word-1 < MaxResponse && offset+word <= extent {
			kinds, fetched, n = kinds|1<<Get, fetched+word, n+RecordSize+8
			continue
		}
		op := amo.Kind(word &^ WantResponse)
		if kind != Atomic || !isSoundAtomic(offset, length, op) || offset+op.Size() > extent {
			break
		}
		kinds, fetched = kinds|1<<Atomic, fetched+word/WantResponse*op.Size()
		if length == atomicBody { // by a branch, so that the next record's load need not wait for this one's
			n += UpdateSize
			continue
		}
		n += RecordSize + compareSwapBody
	}
	s.Kinds, s.ResponseSize = s.Kinds|kinds, s.ResponseSize+fetched
	return n
}

// Update is an Atomic that has no comparand, as it lies in a message.
type Update struct{ head, kind, Operand uint64 }

// UpdateSize is the length of an Update.
const UpdateSize = RecordSize + atomicBody

// Offset is that of the word.
func (u *Update) Offset() uint64 { return u.head & (1<<lengthShift - 1) }

// Kind is the operation.
func (u *Update) Kind() amo.Kind { return amo.Kind(u.kind) }

// Updates returns the leading records, already checked, that are atomics of one kind with no comparand and no response.
func (rs Records) Updates() []Update {
	const key = atomicBody | uint64(Atomic)<<(kindShift-lengthShift)
	if len(rs) < UpdateSize {
		return nil
	}
	all := unsafe.Slice((*Update)(unsafe.Pointer(&rs[0])), len(rs)/UpdateSize)
	kind := all[0].kind &^ WantResponse
	for i := range all {
		if all[i].head>>lengthShift != key || all[i].kind != kind {
			return all[:i]
		}
	}
	return all
}
