package rdma

import (
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/warprail/warprail/internal/transport"
	"github.com/warprail/warprail/internal/transport/gpudirect"
)

// Region is memory registered with one endpoint.
type Region struct {
	owner  *Endpoint
	region transport.Region
	memory []byte // nil once closed, and for GPU memory
	method string // how a NIC reaches GPU memory
	gpu    int    // whose that is
	mapped bool   // by Alloc

	flusher *gpudirect.ReadFlusher // nil unless the GPU needs one
}

// Register makes the caller's memory usable in operations. Go memory is pinned until the region is
// closed; any other must stay mapped that long. It must hold no Go pointers.
func (e *Endpoint) Register(memory []byte) (*Region, error) {
	registered, err := e.backend.Register(memory)
	if err != nil {
		return nil, err
	}
	r := &Region{owner: e, region: registered, memory: memory}
	e.regions[r] = struct{}{}
	return r, nil
}

// Alloc returns a region of zeroed, page-aligned memory outside the Go heap. Closing the region or
// the endpoint frees it, and its slices must not be used after that.
func (e *Endpoint) Alloc(size int) (*Region, error) {
	if size <= 0 {
		return nil, fmt.Errorf("allocate %d bytes: the size is %w", size, ErrOutOfRange)
	}
	memory, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		return nil, fmt.Errorf("allocate %d bytes: %w", size, err)
	}
	_ = unix.Madvise(memory, unix.MADV_HUGEPAGE) // only a hint
	r, err := e.Register(memory)
	if err != nil {
		return nil, errors.Join(err, unix.Munmap(memory))
	}
	r.mapped = true
	return r, nil
}

// Bytes is the region's memory, or nil if that is on a GPU or the region is closed.
func (r *Region) Bytes() []byte { return r.memory }

// Key lets whoever holds it write and read the whole region.
func (r *Region) Key() Key { return Key{key: r.region.Key()} }

// Close ends the registration. No operation on the region may be in flight, a peer's included.
// It is safe to repeat.
func (r *Region) Close() error {
	if err := r.region.Close(); err != nil {
		return err
	}
	if r.flusher != nil {
		if err := r.flusher.Close(); err != nil {
			return err
		}
	}
	memory := r.memory
	r.memory = nil
	delete(r.owner.regions, r)
	if r.mapped && memory != nil {
		return unix.Munmap(memory)
	}
	return nil
}

// Key is what a peer needs to reach a region. It marshals as bytes and as text, so it can go in gob
// or JSON. The encoding's length may change between versions.
type Key struct{ key transport.Key }

const (
	keyFormat = 1
	keySize   = 1 + 3*8 + (2*transport.MaxRails-1)*8
)

// Len is the size of the region in bytes.
func (k Key) Len() uint64 { return k.key.Length }

// MarshalBinary implements [encoding.BinaryMarshaler].
func (k Key) MarshalBinary() ([]byte, error) {
	return binary.Append([]byte{keyFormat}, binary.LittleEndian, k.key)
}

// UnmarshalBinary implements [encoding.BinaryUnmarshaler].
func (k *Key) UnmarshalBinary(data []byte) error {
	if len(data) != keySize || data[0] != keyFormat {
		return fmt.Errorf("these %d bytes are not a region's key from this version of rdma", len(data))
	}
	_, err := binary.Decode(data[1:], binary.LittleEndian, &k.key)
	return err
}

// MarshalText implements [encoding.TextMarshaler].
func (k Key) MarshalText() ([]byte, error) {
	data, err := k.MarshalBinary()
	return base64.RawURLEncoding.AppendEncode(nil, data), err
}

// UnmarshalText implements [encoding.TextUnmarshaler].
func (k *Key) UnmarshalText(text []byte) error {
	data, err := base64.RawURLEncoding.AppendDecode(nil, text)
	if err != nil {
		return fmt.Errorf("read a region's key: %w", err)
	}
	return k.UnmarshalBinary(data)
}
