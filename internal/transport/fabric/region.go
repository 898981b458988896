//go:build !nofabric

package fabric

// #include "endpoint.h"
import "C"

import (
	"crypto/rand"
	"encoding/binary"
	"fmt"

	"github.com/warprail/warprail/internal/sys/memlock"
	"github.com/warprail/warprail/internal/transport"
	"github.com/warprail/warprail/internal/transport/memreg"
	"github.com/warprail/warprail/internal/transport/opcheck"
)

type region = memreg.Region[registration]

// registration is a memory region as the provider knows it.
type registration struct {
	mr         *C.struct_fid_mr
	descriptor C.uintptr_t
	start      uintptr
	// The longest send and write that the CPU may copy from it. Zero allows none.
	injectSend, injectRMA uint64
}

// registrar registers an endpoint's memory, by the rules (mr_mode) that its provider has set.
type registrar struct {
	c        *C.struct_wr_endpoint
	provider *provider
	offer    *C.struct_fi_info
	where    string // the device and the transport, for errors
	regions  memreg.Table[registration]
}

func newRegistrar(c *C.struct_wr_endpoint, p *provider, offer *C.struct_fi_info, info transport.Info) registrar {
	return registrar{
		c: c, provider: p, offer: offer, where: fmt.Sprintf("%s (%s)", info.Device, info.Transport),
		regions: memreg.Table[registration]{Deregister: deregister},
	}
}

// start registers a few bytes for the operations that have no local region, since a provider may
// want a valid descriptor even for those.
func (r *registrar) start() error {
	scratch, err := r.registerHost(make([]byte, 8))
	if err != nil {
		return err
	}
	r.regions.None.Handle = scratch.Handle
	return nil
}

func (r *registrar) started() bool { return r.regions.None.Handle.mr != nil }

func (r *registrar) hasMode(bit C.int) bool { return r.offer.domain_attr.mr_mode&bit != 0 }

func (e *endpoint) Register(memory []byte) (transport.Region, error) {
	if e.closed {
		return nil, opcheck.ErrClosedEndpoint
	}
	r, err := e.memory.registerHost(memory)
	if err != nil {
		return nil, err
	}
	return r, nil
}

func (r *registrar) registerHost(memory []byte) (*region, error) {
	return r.regions.AddPinned(memory, func(address uintptr) (*region, error) {
		made, code := r.register(C.struct_wr_memory{address: C.uintptr_t(address), length: C.size_t(len(memory))})
		if code != 0 {
			return nil, r.hostError(len(memory), code)
		}
		return made, nil
	})
}

// register registers host or GPU memory, or returns libfabric's code.
func (r *registrar) register(m C.struct_wr_memory) (*region, int) {
	var made C.struct_wr_region
	rc := C.int(-C.FI_ENOKEY)
	for try := 0; try < 8 && rc == -C.FI_ENOKEY; try++ { // the key was taken
		made.key = C.uint64_t(r.chooseKey())
		rc = C.wr_register(r.c, m, C.bool(r.hasMode(C.FI_MR_ENDPOINT)), &made)
	}
	if rc != 0 {
		return nil, int(-rc)
	}
	handle := registration{mr: made.mr, descriptor: made.descriptor, start: uintptr(m.address)}
	if !m.on_gpu {
		handle.injectSend, handle.injectRMA = uint64(r.c.limits.inject_send), uint64(r.c.limits.inject_rma)
	}
	key := transport.Key{Token: uint64(made.key), Length: uint64(m.length)}
	if r.hasMode(C.FI_MR_VIRT_ADDR) {
		key.Base = uint64(m.address)
	}
	return r.regions.Add(key, handle), 0
}

func deregister(r *region) error {
	if rc := C.wr_deregister(r.Handle.mr); rc != 0 {
		return &Error{Op: "close a region", Code: int(-rc)}
	}
	return nil
}

// chooseKey makes a key hard to guess, since on TCP it is all that guards a region.
func (r *registrar) chooseKey() uint64 {
	if r.hasMode(C.FI_MR_PROV_KEY) {
		return 0
	}
	var key [8]byte
	_, _ = rand.Read(key[:min(r.offer.domain_attr.mr_key_size, 8)]) // never fails
	return binary.LittleEndian.Uint64(key[:])
}

// hostError adds the remedy to the failure to register size bytes of host memory.
func (r *registrar) hostError(size, code int) error {
	err := &Error{Op: fmt.Sprintf("register %d bytes on %s", size, r.where), Code: code}
	switch code {
	case C.FI_EFAULT:
		err.Detail = "the memory must be mapped and writable, and not a file's on disk"
	case C.FI_EINVAL, C.FI_EOPNOTSUPP:
		err.Detail = "the NIC must do RDMA reads and writes, and allow a region of this size; try a smaller one, or another provider"
	case C.FI_ENOMEM:
		err.Detail = "the host or the NIC is short of memory; register less, or use huge pages"
	}
	return r.withLockLimit(err, uint64(size))
}

// queueMemory is roughly what a provider locks for an endpoint's own queues and buffers.
const queueMemory = 32 << 20

// withLockLimit explains a NIC's failure to lock more bytes.
func (r *registrar) withLockLimit(err error, more uint64) error {
	if !r.provider.nic {
		return err
	}
	return memlock.Explain(err, queueMemory+r.regions.PinnedBytes()+more)
}
