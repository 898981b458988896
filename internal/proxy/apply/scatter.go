package apply

import (
	"unsafe"

	"github.com/warprail/warprail/internal/proxy/wire"
)

// storeScatter applies a checked Scatter record to a heap, in order, as fast as cache misses allow.
func storeScatter(heap []byte, r wire.Record) {
	entries := r.Entries()
	storeEntries(unsafe.Pointer(&heap[0]), &entries[0], len(entries))
}
