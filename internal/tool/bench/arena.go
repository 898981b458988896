package bench

import (
	"errors"
	"fmt"
	"hash/maphash"

	"golang.org/x/sys/unix"

	"github.com/warprail/warprail/internal/transport"
	"github.com/warprail/warprail/internal/transport/gpudirect"
	"github.com/warprail/warprail/pkg/gpu"
)

// arena holds the payloads of write and sendrecv. A row and its baseline register the same one.
type arena struct {
	host   []byte
	device *gpu.Buffer[byte]
	gpu    gpu.Info
}

func hostArena(size int) (*arena, error) {
	memory, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		return nil, fmt.Errorf("allocate %d bytes: %w", size, err)
	}
	_ = unix.Madvise(memory, unix.MADV_HUGEPAGE) // only a hint, which rdma's Alloc gives too
	return &arena{host: memory}, nil
}

func (m *member) deviceArena(size int) (*arena, error) {
	dev, err := m.ownGPU()
	if err != nil {
		return nil, err
	}
	// A dma-buf covers whole pages, and the driver aligns an allocation of whole GPU pages.
	const gpuPage = 2 << 20
	buffer, err := gpu.Alloc[byte](dev, (size+gpuPage-1)&^(gpuPage-1))
	if err != nil {
		return nil, err
	}
	return &arena{device: buffer, gpu: dev.Info()}, nil
}

func (a *arena) register(e transport.Endpoint) (r transport.Region, err error) {
	if a.device == nil {
		return e.Register(a.host)
	}
	r, _, err = gpudirect.Register(e, a.gpu.Ordinal, uint64(a.device.Addr()), uint64(a.device.Len()))
	return r, err
}

func (a *arena) free() error {
	if a.device != nil {
		return a.device.Free()
	}
	return unix.Munmap(a.host)
}

// arenaView is the part of an arena from some offset on.
type arenaView struct {
	*arena
	at int
}

// CopyIn implements store.
func (a arenaView) CopyIn(index int, src []byte) error {
	if a.device != nil {
		return a.device.CopyIn(a.at+index, src)
	}
	copy(a.host[a.at+index:], src)
	return nil
}

// CopyOut implements store.
func (a arenaView) CopyOut(dst []byte, index int) error {
	if a.device != nil {
		return a.device.CopyOut(dst, a.at+index)
	}
	copy(dst, a.host[a.at+index:])
	return nil
}

// verifyShuffled is verify for count messages, each of which may have taken any of the receives.
func verifyShuffled(s store[byte], count, size int, c content) error {
	inOrder := verify(s, count*size, c)
	if !errors.Is(inOrder, errCorrupt) {
		return inOrder
	}
	words := make([]uint64, (count*size+7)/8)
	data, seed := recast[byte](words)[:count*size], maphash.MakeSeed()
	digest := func() (sum uint64) {
		for at := 0; at < len(data); at += size {
			sum += maphash.Bytes(seed, data[at:at+size])
		}
		return sum
	}
	c(words, 0)
	want := digest()
	if err := s.CopyOut(data, 0); err != nil || digest() == want {
		return err
	}
	return inOrder
}
