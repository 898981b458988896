package standin

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/transport"
)

// RDMA says what the stand-in offers a NIC.
type RDMA struct {
	DMABuf, PeerMemory bool
	Unordered          bool // a NIC's writes stay out of sight until FlushRDMA
}

// Ordinal implements gpudirect.GPU.
func (g *GPU) Ordinal() int { return g.Bus }

// PrepareRDMA implements gpudirect.GPU.
func (g *GPU) PrepareRDMA(at uint64) (flush bool, err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.memory.prepared = append(g.memory.prepared, at)
	return g.RDMA.Unordered, nil
}

// ExportDMABuf implements gpudirect.GPU. The descriptor is a file that says what it covers.
func (g *GPU) ExportDMABuf(at, n uint64) (int, error) {
	if !g.RDMA.DMABuf {
		return -1, fmt.Errorf("export a dma-buf: %w", errs.ErrNotSupported)
	}
	// An allocation need only touch the first page and the last.
	page := uint64(os.Getpagesize())
	first, last := at+page-1, at+n-page
	if n == page {
		first, last = at+alignment, at+alignment
	}
	if (at|n)%page != 0 || n == 0 || g.find(&g.memory.device, first, int(last-first+1)) == nil {
		return -1, errors.New("export a dma-buf: not whole pages of one allocation")
	}
	fd, err := unix.MemfdCreate("dma-buf", unix.MFD_CLOEXEC)
	if err == nil {
		_, err = unix.Write(fd, fmt.Appendln(nil, at, n))
	}
	return fd, err
}

// Expose checks a registration as a kernel driver would, and returns the memory.
func (g *GPU) Expose(m transport.DeviceMemory) ([]byte, error) {
	if m.DMABuf >= 0 {
		var at, n uint64
		text := make([]byte, 64)
		_, err := unix.Pread(m.DMABuf, text, 0)
		if err == nil {
			_, err = fmt.Sscanln(string(text), &at, &n)
		}
		if err != nil || at+m.Offset != m.Address || m.Offset+m.Length > n {
			return nil, errors.Join(err, errors.New("the dma-buf does not cover the memory at that offset"))
		}
	} else if !g.RDMA.PeerMemory {
		return nil, fmt.Errorf("%w: no peer-memory module", errs.ErrNotSupported)
	}
	memory := g.find(&g.memory.device, m.Address, int(m.Length))
	g.mu.Lock()
	defer g.mu.Unlock()
	if memory == nil || !slices.Contains(g.memory.prepared, m.Address) {
		return nil, errors.New("not device memory that was prepared for a NIC")
	}
	return memory, nil
}

// Land takes a NIC's write to memory that Expose returned.
func (g *GPU) Land(dst, src []byte) {
	g.Landed.Add(int64(len(src)))
	if !g.RDMA.Unordered {
		copy(dst, src)
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.memory.nicWrites = append(g.memory.nicWrites, task{dst: dst, src: bytes.Clone(src)})
}

// FlushRDMA implements gpudirect.GPU.
func (g *GPU) FlushRDMA() error {
	g.Driver.RLock()
	defer g.Driver.RUnlock()
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, write := range g.memory.nicWrites {
		copy(write.dst, write.src)
	}
	g.memory.nicWrites = nil
	return nil
}
