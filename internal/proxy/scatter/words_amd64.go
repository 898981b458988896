package scatter

import (
	"unsafe"

	"github.com/warprail/warprail/internal/proxy/wire"
)

//go:noescape
func store(base unsafe.Pointer, entries *wire.Entry, n int)
