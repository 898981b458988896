package memref

import (
	"runtime"
	_ "unsafe" // for go:linkname

	"github.com/warprail/warprail/internal/core/race"
)

// Enter and Leave each take a locked instruction, which costs as much as the rest of a short put. So a brief use of
// the heaps instead pins its goroutine to its processor, as sync.Pool does. The runtime cannot stop a pinned
// goroutine. Once it has stopped the world, then, every use that began before the PE was marked closed has ended.

//go:linkname procPin runtime.procPin
func procPin() int

//go:linkname procUnpin runtime.procUnpin
func procUnpin()

// Pin keeps the host heaps mapped until Unpin, unless the PE is seen after it to have closed. Meanwhile the caller must not
// block, panic, make a system call or take long. It returns the number of the processor, which no other pinned goroutine has.
func (h *Heaps) Pin() (processor int) {
	if race.Enabled { // the detector does not know that stopping the world orders anything
		h.inUse.RLock()
	}
	return procPin()
}

// Unpin ends what Pin began.
func (h *Heaps) Unpin() {
	procUnpin()
	if race.Enabled {
		h.inUse.RUnlock()
	}
}

// awaitPins returns once every goroutine that was pinned has been unpinned.
func awaitPins() {
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats) // the cheapest call that stops the world
}
