package ring

// #include <warprail/abi.h>
import "C"

import (
	"unsafe"

	"github.com/warprail/warprail/internal/mem/words"
)

// The number and size of the response cells, in which kernels get the results of gets and atomics.
const (
	ResponseCells = C.WARPRAIL_RESPONSE_CELLS
	ResponseBytes = C.WARPRAIL_RESPONSE_BYTES
)

// Request is a slot's value that says where a kernel wants a response; see abi.h.
type Request uint64

// Length is a fetch's number of bytes. In a local reference it is 0 for the heaps, or 1 plus the index
// of a registered buffer. Unchecked.
func (q Request) Length() uint64 { return uint64(q) & (1<<C.WARPRAIL_REQUEST_AT_SHIFT - 1) }

// At is where in the cell the bytes go.
func (q Request) At() uint64 { return uint64(q) >> C.WARPRAIL_REQUEST_AT_SHIFT % ResponseBytes }

// WantsResponse reports whether this is the lease's last command, after which the cell is to be stamped.
func (q Request) WantsResponse() bool { return q>>C.WARPRAIL_REQUEST_RESPOND_BIT&1 != 0 }

// Cell is the response cell's index.
func (q Request) Cell() int { return int(q >> C.WARPRAIL_REQUEST_CELL_SHIFT % ResponseCells) }

// Lease tells this use of the cell from earlier ones.
func (q Request) Lease() uint32 { return uint32(q >> C.WARPRAIL_REQUEST_LEASE_SHIFT) }

// ResponseCell returns a response cell's bytes.
func (r *Ring) ResponseCell(cell int) []byte {
	return bytesOfValue(&r.state.responses.cells[cell])
}

// ResponseWords returns each response cell's word.
func (r *Ring) ResponseWords() *[ResponseCells][8]byte {
	return (*[ResponseCells][8]byte)(unsafe.Pointer(&r.state.responses.words))
}

// Respond tells the kernel that holds a lease that its cell is filled, or why it never will be.
func (r *Ring) Respond(cell int, lease uint32, status Status) {
	words.StoreRelease((*uint64)(&r.state.responses.stamps[cell]), uint64(lease)<<8|uint64(status))
}
