package apply

import (
	"unsafe"

	"github.com/warprail/warprail/internal/proxy/wire"
)

//go:noescape
func storeEntries(base unsafe.Pointer, entries *wire.Entry, n int)
