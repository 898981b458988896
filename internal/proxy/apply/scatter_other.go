//go:build !amd64

package apply

import (
	"unsafe"

	"github.com/warprail/warprail/internal/proxy/wire"
)

func storeEntries(base unsafe.Pointer, entries *wire.Entry, n int) {
	for _, entry := range unsafe.Slice(entries, n) {
		*(*uint64)(unsafe.Add(base, entry.Offset())) = entry.Value()
	}
}
