package bench

/*
#cgo CFLAGS: -I${SRCDIR}/../../../cuda/include
#include <warprail/abi.h>
*/
import "C"

import (
	"encoding/binary"
	"fmt"
	"unsafe"

	_ "github.com/warprail/warprail/cuda" // so that the header is vendored, and edits rebuild this
	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/pkg/gpu"
	"github.com/warprail/warprail/pkg/shmem"
)

// peerAddress is shmem_ptr without a kernel, which the host's benchmarks cannot count on compiling.
// sameGPU says that the memory is on this PE's own GPU.
func peerAddress(pe *shmem.PE, dev *gpu.Device, array gpu.Arg, memory shmem.Memory, rank int) (address uint64, sameGPU bool, err error) {
	own, err := array.KernelArg(dev)
	if err != nil {
		return 0, false, err
	}
	argument, err := pe.Context().KernelArg(dev)
	if err != nil {
		return 0, false, err
	}
	var context [C.sizeof_warprail_context / 8]uint64 // as words, since its pointers are not Go's
	copy(recast[byte](context[:]), argument)
	var c *C.warprail_context // these two only for their layout
	var d *C.warprail_device_state
	state := context[unsafe.Offsetof(c.ring.device)/8]
	entry, err := gpu.Adopt[C.warprail_peer](dev,
		uintptr(state)+unsafe.Offsetof(d.directory)+unsafe.Offsetof(d.directory.peers)+uintptr(rank)*C.sizeof_warprail_peer, 1)
	if err != nil {
		return 0, false, err
	}
	var peer [1]C.warprail_peer
	if err := entry.CopyOut(peer[:], 0); err != nil {
		return 0, false, err
	}
	mine, theirs := context[unsafe.Offsetof(c.host_heap)/8], uint64(peer[0].host)
	if memory == shmem.Device {
		mine, theirs = context[unsafe.Offsetof(c.device_heap)/8], uint64(peer[0].device)
	}
	if theirs == 0 {
		return 0, false, fmt.Errorf("a bare baseline is %w: the GPU has not mapped PE %d", errs.ErrNotSupported, rank)
	}
	return theirs&^1 + binary.NativeEndian.Uint64(own) - mine, theirs&1 != 0, nil
}
