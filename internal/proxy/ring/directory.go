package ring

// #include <warprail/abi.h>
import "C"

import (
	"context"
	"encoding/binary"
	"unsafe"

	"github.com/warprail/warprail/internal/device"
)

// MaxBuffers is how many registered buffers kernels can know of.
const MaxBuffers = C.WARPRAIL_MAX_BUFFERS

// Peer is where this PE's kernels see another PE's heaps. It is zero for one that is not mapped.
type Peer struct {
	Host, Device uint64
	SameGPU      bool
}

// cDevice is only for its layout.
var cDevice *deviceState

// inState is the device address of the field at that offset of warprail_device_state.
func (c Context) inState(offset uintptr) uint64 { return c.device + uint64(offset) }

// inDirectory is the device address of the field at that offset of warprail_directory.
func (c Context) inDirectory(offset uintptr) uint64 {
	return c.inState(unsafe.Offsetof(cDevice.directory) + offset)
}

func copyWords(ctx context.Context, m *device.Memory, address uint64, words ...uint64) error {
	var bytes []byte
	for _, word := range words {
		bytes = binary.NativeEndian.AppendUint64(bytes, word)
	}
	return m.CopyIn(ctx, address, bytes)
}

// SetPeers tells kernels which PEs are mapped, and whether all are. Call it before
// any kernel runs.
func (r *Ring) SetPeers(ctx context.Context, m *device.Memory, peers []Peer, allMapped bool) error {
	var reach uint64
	var table []uint64
	for _, p := range peers {
		if p.SameGPU {
			p.Device++
		}
		table = append(table, p.Host, p.Device)
		if p.Host != 0 {
			reach = C.WARPRAIL_REACH_SOME
		}
	}
	if allMapped {
		reach |= C.WARPRAIL_REACH_ALL
	}
	if err := copyWords(ctx, m, r.context.inDirectory(unsafe.Offsetof(cDevice.directory.peers)), table...); err != nil {
		return err
	}
	return copyWords(ctx, m, r.context.inDirectory(unsafe.Offsetof(cDevice.directory.reach)), reach)
}

// SetExtent tells kernels the present size of the host heap (0) or the device heap (1), rounded down to
// the directory's unit.
func (r *Ring) SetExtent(ctx context.Context, m *device.Memory, heap int, extent uint64) error {
	address := r.context.inDirectory(unsafe.Offsetof(cDevice.directory.extents)) + 4*uint64(heap)
	return m.CopyIn(ctx, address, binary.NativeEndian.AppendUint32(nil, uint32(extent>>C.WARPRAIL_EXTENT_SHIFT)))
}

// NoteLoss tells later kernels of a lost PE, which the asynchronous error no longer does once it is acknowledged.
func (r *Ring) NoteLoss(ctx context.Context, m *device.Memory, rank int) error {
	return copyWords(ctx, m, r.context.inState(unsafe.Offsetof(cDevice.lost)), uint64(rank)+1)
}

// ForgetPeer has later kernels take a mapped PE for one that is not, so that the proxy refuses their calls.
// Their quiets must then always go to the proxy, so it sets the count of completed proxied operations to
// a value that the count of those begun never equals.
func (r *Ring) ForgetPeer(ctx context.Context, m *device.Memory, rank int) error {
	if err := copyWords(ctx, m, r.context.inDirectory(unsafe.Offsetof(cDevice.directory.completed_ops)), 1<<63); err != nil {
		return err
	}
	return copyWords(ctx, m, r.context.inDirectory(unsafe.Offsetof(cDevice.directory.peers))+uint64(rank)*C.sizeof_warprail_peer, 0, 0)
}

// SetBuffer enters a registered buffer for kernels to find, or with a zero size removes it.
// count is how many entries have ever been used. Calls must not overlap.
func (r *Ring) SetBuffer(ctx context.Context, m *device.Memory, index, count int, buffer Heap) error {
	entry := r.context.inDirectory(unsafe.Offsetof(cDevice.directory.buffers)) + uint64(index)*C.sizeof_warprail_heap
	if buffer.Size != 0 {
		if err := copyWords(ctx, m, entry, buffer.Base); err != nil {
			return err
		}
	}
	if err := copyWords(ctx, m, entry+8, buffer.Size); err != nil {
		return err
	}
	return copyWords(ctx, m, r.context.inDirectory(unsafe.Offsetof(cDevice.directory.buffer_count)), uint64(count))
}

// HostProxiedOps is the device address of the count of proxied operations that the host has begun.
func (r *Ring) HostProxiedOps() uint64 {
	return r.context.inDirectory(unsafe.Offsetof(cDevice.directory.host_proxied_ops))
}
