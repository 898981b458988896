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

	"golang.org/x/sys/unix"

	"github.com/warprail/warprail/internal/transport"
)

type region struct {
	owner      *endpoint
	mr         *C.struct_fid_mr // nil once closed
	descriptor C.uintptr_t
	start      uintptr
	key        transport.Key
	pin        cgo.Handle // of a Pinner, so the memory outlives an endpoint that is dropped unclosed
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

	var made C.struct_wr_region

	rc := C.int(-C.FI_ENOKEY)
	for try := 0; try < 8 && rc == -C.FI_ENOKEY; try++ { // the key was taken
		made.key = C.uint64_t(e.chooseKey())
		rc = C.wr_register(e.c, start, C.size_t(len(memory)), cBool(e.mrMode(C.FI_MR_ENDPOINT)), &made)
	}
	if rc != 0 {
		pinner.Unpin()
		return nil, e.registerError(len(memory), int(-rc))
	}
	r := &region{
		owner:      e,
		mr:         made.mr,
		descriptor: made.descriptor,
		start:      uintptr(start),
		key:        transport.Key{Token: uint64(made.key), Length: uint64(len(memory))},
		pin:        cgo.NewHandle(pinner),
	}
	if e.mrMode(C.FI_MR_VIRT_ADDR) {
		r.key.Base = uint64(r.start)
	}
	e.regions[r] = struct{}{}
	return r, nil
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
	err := &Error{Op: fmt.Sprintf("register %d bytes on %s", size, e.info.Device), Code: code}
	var limit unix.Rlimit
	if code == C.FI_ENOMEM && unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit) == nil && limit.Cur != unix.RLIM_INFINITY {
		err.Detail = fmt.Sprintf("this process may lock %d bytes; raise that with ulimit -l", limit.Cur)
	}
	return err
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
	r.pin.Value().(*runtime.Pinner).Unpin()
	r.pin.Delete()
	return nil
}

func (e *endpoint) closeRegions() (err error) {
	for r := range e.regions {
		err = errors.Join(err, r.Close())
	}
	return err
}
