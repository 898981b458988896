//go:build !nofabric

package fabric

// #include "endpoint.h"
import "C"

import (
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"runtime"
	"runtime/cgo"
	"unsafe"

	"github.com/warprail/warprail/internal/sys/memlock"
	"github.com/warprail/warprail/internal/transport"
)

type region struct {
	owner      *endpoint
	mr         *C.struct_fid_mr // nil once closed
	descriptor C.uintptr_t
	start      uintptr
	key        transport.Key
	onGPU      bool
	// The longest send and write that the CPU may copy from it. Zero allows none.
	injectSend, injectRMA uint64
	pin                   cgo.Handle // of a Pinner, so the memory outlives an endpoint that is dropped unclosed
}

func (e *endpoint) Register(memory []byte) (transport.Region, error) {
	if e.closed {
		return nil, errClosed
	}
	r, err := e.register(memory)
	if err != nil {
		return nil, err
	}
	return r, nil
}

func (e *endpoint) register(memory []byte) (*region, error) {
	if len(memory) == 0 {
		return nil, errors.New("register: the memory is empty")
	}
	start := unsafe.Pointer(&memory[0])
	pinner := new(runtime.Pinner)
	pinner.Pin(start)

	r, code := e.add(C.struct_wr_memory{address: C.uintptr_t(uintptr(start)), length: C.size_t(len(memory))})
	if code != 0 {
		pinner.Unpin()
		return nil, e.registerError(len(memory), code)
	}
	r.pin = cgo.NewHandle(pinner)
	return r, nil
}

// add registers memory of either kind, or returns libfabric's code.
func (e *endpoint) add(m C.struct_wr_memory) (*region, int) {
	var made C.struct_wr_region
	rc := C.int(-C.FI_ENOKEY)
	for try := 0; try < 8 && rc == -C.FI_ENOKEY; try++ { // the key was taken
		made.key = C.uint64_t(e.chooseKey())
		rc = C.wr_register(e.c, m, cBool(e.mrMode(C.FI_MR_ENDPOINT)), &made)
	}
	if rc != 0 {
		return nil, int(-rc)
	}
	r := &region{
		owner:      e,
		mr:         made.mr,
		descriptor: made.descriptor,
		start:      uintptr(m.address),
		key:        transport.Key{Token: uint64(made.key), Length: uint64(m.length)},
		onGPU:      bool(m.on_gpu),
	}
	if !r.onGPU {
		r.injectSend, r.injectRMA = uint64(e.c.inject_send), uint64(e.c.inject_rma)
	}
	if e.mrMode(C.FI_MR_VIRT_ADDR) {
		r.key.Base = uint64(r.start)
	}
	e.regions[r] = struct{}{}
	return r, 0
}

// chooseKey makes a key hard to guess, since on TCP it is all that guards a region.
func (e *endpoint) chooseKey() uint64 {
	if e.mrMode(C.FI_MR_PROV_KEY) {
		return 0
	}
	var key [8]byte
	_, _ = rand.Read(key[:min(e.offer.domain_attr.mr_key_size, 8)]) // never fails
	return binary.LittleEndian.Uint64(key[:])
}

func (e *endpoint) registerError(size, code int) error {
	err := &Error{Op: fmt.Sprintf("register %d bytes on %s (%s)", size, e.info.Device, e.info.Transport), Code: code}
	switch code {
	case C.FI_EFAULT:
		err.Detail = "the memory must be mapped and writable, and not a file's on disk"
	case C.FI_EINVAL, C.FI_EOPNOTSUPP:
		err.Detail = "the NIC must do RDMA reads and writes, and allow a region of this size; try a smaller one, or another provider"
	case C.FI_ENOMEM:
		err.Detail = "the host or the NIC is short of memory; register less, or use huge pages"
	}
	return e.withLockLimit(err, uint64(size))
}

// queueMemory is roughly what a provider locks for an endpoint's own queues and buffers.
const queueMemory = 32 << 20

// withLockLimit explains a NIC's failure to lock more bytes.
func (e *endpoint) withLockLimit(err error, more uint64) error {
	if !e.offers.provider.nic {
		return err
	}
	need := queueMemory + more
	for r := range e.regions {
		if !r.onGPU {
			need += r.key.Length
		}
	}
	return memlock.Explain(err, need)
}

func (r *region) Key() transport.Key { return r.key }

func (r *region) Close() error {
	if r.mr == nil {
		return nil
	}
	if rc := C.wr_deregister(r.mr); rc != 0 {
		return &Error{Op: "close a region", Code: int(-rc)}
	}
	r.mr = nil
	delete(r.owner.regions, r)
	if !r.onGPU {
		r.pin.Value().(*runtime.Pinner).Unpin()
		r.pin.Delete()
	}
	return nil
}

func (e *endpoint) closeRegions() (err error) {
	for r := range e.regions {
		err = errors.Join(err, r.Close())
	}
	return err
}
