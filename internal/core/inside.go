package core

import "github.com/warprail/warprail/internal/core/memref"

// InsideView is inside.PE.View, and goes with that package.
func (pe *PE) InsideView(memory memref.Memory, offset uint64, n, size int) *Array {
	a := &Array{pe: pe}
	a.ref = pe.heaps.Allocated(&a.lifetime, memref.HeapAddress(memory, offset), n, size)
	return a
}
