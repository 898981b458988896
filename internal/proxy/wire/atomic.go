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

func addOf(size uint64) amo.Kind { return amo.Add | amo.Kind(size)&amo.Wide }

func isSoundAdd(offset, length uint64) bool {
	return (length == 4 || length == 8) && offset&(length-1) == 0
}

// Adds appends integer adds of size bytes that want no response, and returns how many it took. The other
// parameters are as for Values. The run also ends at a word that is not aligned.
func (p *Packer) Adds(pairs [][2]uint64, ignore, key, size, last uint64) (taken int) {
	at := p.Len()
	records, head := Pairs(p.buf[at:]), size<<lengthShift|uint64(Atomic)<<kindShift
	for ; taken < min(len(pairs), len(records)); taken++ {
		offset := pairs[taken][0]&^ignore - key
		if offset > last || offset&(size-1) != 0 {
			break
		}
		records[taken][0], records[taken][1] = offset|head, pairs[taken][1]
	}
	if taken > 0 {
		p.n = at + taken*WordSize
		p.run, p.next = p.n-WordSize, 0
	}
	return taken
}

// Atomic appends an atomic. Room must be at least MaxAtomicBody.
func (p *Packer) Atomic(offset uint64, op amo.Op, fetch bool) {
	if !fetch && op.Kind&^amo.Wide == amo.Add {
		p.Record(Atomic, offset, op.Operand)
		le.PutUint64(p.buf[p.run:], offset|op.Kind.Size()<<lengthShift|uint64(Atomic)<<kindShift)
		return
	}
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
		if kind == Atomic && isSoundAdd(offset, length) && offset+length <= extent {
			kinds, n = kinds|1<<Atomic, n+WordSize*likeAdds(Pairs(rs[n:]), extent)
			continue
		}
		op := amo.Kind(word &^ WantResponse)
		if kind != Atomic || !isSoundAtomic(offset, length, op) || offset+op.Size() > extent {
			break
		}
		kinds, fetched = kinds|1<<Atomic, fetched+word/WantResponse*op.Size()
		if length == atomicBody { // by a branch, so that the next record's load need not wait for this one's
			n += RecordSize + atomicBody
			continue
		}
		n += RecordSize + compareSwapBody
	}
	s.Kinds, s.ResponseSize = s.Kinds|kinds, s.ResponseSize+fetched
	return n
}

// likeAdds counts the leading records that are sound adds of the same size as the first, which is one.
func likeAdds(pairs [][2]uint64, extent uint64) int {
	_, offset, size := splitHead(pairs[0][0])
	key := pairs[0][0] - offset
	for i := range pairs {
		if offset := pairs[i][0] ^ key; offset > extent-size || offset&(size-1) != 0 {
			return i
		}
	}
	return len(pairs)
}

// Updates is a run of Atomics of one kind, with no comparand and no response.
type Updates struct {
	Kind   amo.Kind
	Len    int
	words  []uint64
	stride int
}

// Offset is that of the word of update i.
func (u *Updates) Offset(i int) uint64 { return u.words[i*u.stride] & (1<<lengthShift - 1) }

// Operand is that of update i. Of a narrow one, only the low end counts.
func (u *Updates) Operand(i int) uint64 { return u.words[(i+1)*u.stride-1] }

// NextUpdates moves the leading updates of checked records into u, and reports whether there are any.
func (rs *Records) NextUpdates(u *Updates) bool {
	kind, _, length := splitHead(le.Uint64(*rs))
	if kind != Atomic || length > atomicBody || length == atomicBody && le.Uint64((*rs)[8:])&WantResponse != 0 {
		return false
	}
	words := unsafe.Slice((*uint64)(unsafe.Pointer(&(*rs)[0])), len(*rs)/8)
	u.Kind, u.stride = addOf(length), 2
	if length == atomicBody {
		u.Kind, u.stride = amo.Kind(words[1]), 3
	}
	at, n := 0, 0
	for ; at < len(words) && (words[at]^words[0])>>lengthShift == 0 && (length != atomicBody || words[at+1] == words[1]); at += u.stride {
		n++
	}
	u.Len, u.words, *rs = n, words, (*rs)[8*at:]
	return true
}
