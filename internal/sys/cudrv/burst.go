package cudrv

import (
	_ "embed"
	"errors"
	"structs"
	"unsafe"
)

//go:embed burst.ptx
var burstPTX []byte

// A burst's kernel reports its progress by storing its Ticket plus one of these at Reply.
const (
	Begun    = 1 + iota // one of the others follows, whatever else the GPU runs
	Declined            // it has read no word and stored none
	Stored              // the words are visible to kernels and to the host
)

// Burst is a list of 8-byte words for a kernel to store, in any order, which the host can withdraw.
//
// The host puts Ticket in the word at Offer before the launch. The kernel replies Begun, fences, and
// goes on only if it then finds Ticket there. To withdraw, the host changes that word, fences, and
// reads the reply. At least one sees the other's store, so a kernel that has not replied by then
// will decline. Each word has one writer, since the GPU's atomics do not hold against the CPU's.
type Burst struct {
	_            structs.HostLayout
	List, Count  uint64 // under 2^31 pinned pairs, aligned to 16 bytes: an offset ^ Key, and a value
	Base, Key    uint64
	Offer, Reply uint64 // pinned words
	Ticket       uint64 // a multiple of 4, never used before with these words
}

// Burst queues b's kernel. It needs LoadAtomics, and room on an SM for four warps.
func (s *Stream) Burst(b Burst) error {
	f := s.ctx.kernels.burst.Load()
	if f == nil {
		return errors.New("store a burst of words: the kernel is not loaded")
	}
	return s.Launch(f, [3]uint32{1, 1, 1}, [3]uint32{128, 1, 1}, 0, unsafe.Slice((*byte)(unsafe.Pointer(&b)), unsafe.Sizeof(b)))
}
