package proxy_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/warprail/warprail/internal/proxy/ring"
)

// The model. Each operation has bytes of its own to change, which start as zeros and are never written
// twice, so the model can tell at any moment whether an operation has begun to show, and whether it is
// complete. It knows nothing of how the engine works.

type opKind int

const (
	opPut opKind = iota
	opPutSignal
	opPages // a paged put with a signal
	opStore // a word through the host queue
	opGet
	opAtomic
	opFence
	opQuiet
	opSleep
	opKinds
)

var opNames = [...]string{"put", "put-with-signal", "pages", "store", "get", "atomic", "fence", "quiet", "sleep"}

// Where the local end of a transfer lies.
const (
	inSlice = iota
	inHostHeap
	inBuffer // registered, and not pinned
	inDeviceHeap
	inDeviceMemory
	localKinds
)

// op is one step of a thread's script.
type op struct {
	Kind                           opKind
	Target, Local, Length, Skew    int
	Device, SignalDevice, Blocking bool
	Adds                           bool // the signal adds, the atomic fetches, or the get reads a fenced put
}

func (o op) String() string {
	type fields op
	return fmt.Sprintf("%s %+v", opNames[o.Kind], fields(o))
}

// effect is what one put, get, signal or atomic must leave in memory.
type effect struct {
	name       string
	target     int
	shows      func() bool // some of it is in memory
	isComplete func() bool
	after      []*effect // what must be complete before it shows
	isGet      bool
	address    uint64 // of a put's bytes
	data       []byte // and their value
	source     []byte // a non-blocking put's, which the thread overwrites after a quiet
}

func bytesEffect(memory, want []byte) *effect {
	return &effect{
		shows:      func() bool { return bytes.Count(memory, []byte{0}) != len(memory) },
		isComplete: func() bool { return bytes.Equal(memory, want) },
	}
}

// bitEffect is an update of a word that sets one bit, and keeps the earlier ones.
func bitEffect(word []byte, bit uint64) *effect {
	isSet := func() bool { return binary.LittleEndian.Uint64(word)&bit != 0 }
	return &effect{shows: isSet, isComplete: isSet}
}

// arena hands out the bytes of one memory of a PE, and knows what each may become.
type arena struct {
	memory  []byte
	allowed []byte // the bits that some operation may set
	used    int

	// These are for a heap.
	grow               func(end int)
	reserveUsed, takes int
}

func newArena(memory []byte) *arena {
	return &arena{memory: memory, allowed: make([]byte, len(memory))}
}

// take returns the offset of length bytes. Unless skew is zero, they do not adjoin the last ones.
func (a *arena) take(length, skew int) int { return a.takeAligned(length, skew, 1) }

func (a *arena) takeWord() int { return a.takeAligned(8, 0, 8) }

// takeAligned takes from a heap's reserve now and then.
func (a *arena) takeAligned(length, skew, align int) int {
	a.takes++
	used := &a.used
	if a.grow != nil && a.takes%5 == 3 && a.reserveUsed+skew+align+length <= len(a.memory) {
		used = &a.reserveUsed
	}
	offset := (*used + skew + align - 1) / align * align
	*used = offset + length
	if a.grow != nil {
		a.grow(a.used)
	}
	return offset
}

// stray returns the offset of a byte that no call can have written, or -1.
func (a *arena) stray() int {
	if bytes.Equal(a.memory, a.allowed) {
		return -1
	}
	for i, b := range a.memory {
		if b&^a.allowed[i] != 0 {
			return i
		}
	}
	return -1
}

func heapAddress(offset int, device bool) uint64 {
	if device {
		return uint64(offset) | ring.DeviceBit
	}
	return uint64(offset)
}

// pattern returns bytes that are not zero, and differ from those of other transfers.
func (j *job) pattern(length int) []byte {
	j.patterns++
	data := make([]byte, length)
	for i := range data {
		data[i] = byte(1 + (i+i/251+37*j.patterns)%255)
	}
	return data
}

// checkOrder fails the run if an effect shows ahead of one that it must follow.
func (j *job) checkOrder() {
	j.ordered = slices.DeleteFunc(j.ordered, func(e *effect) bool {
		if !e.shows() {
			return false
		}
		for _, earlier := range e.after {
			if !earlier.isComplete() {
				j.fail("%s shows before %s is complete", e.name, earlier.name)
			}
		}
		return true
	})
}
