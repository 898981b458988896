// Package scatter stores words all over a large heap, as fast as cache misses allow.
package scatter

import (
	"unsafe"

	"github.com/warprail/warprail/internal/proxy/wire"
)

// Store applies a checked Scatter to a heap, in order.
func Store(heap []byte, r wire.Record) {
	entries := r.Entries()
	store(unsafe.Pointer(&heap[0]), &entries[0], len(entries))
}
