// Package gpudirect registers GPU memory with a NIC, by whichever means works.
package gpudirect

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/sys/cudrv"
	"github.com/warprail/warprail/internal/transport"
)

// The methods, in the order in which they are tried.
const (
	DMABuf     = "dma-buf"
	PeerMemory = "peer memory"
)

// GPU is what a registration needs of the CUDA driver. cudrv.Context implements it.
type GPU interface {
	Ordinal() int
	PrepareRDMA(address uint64) (flush bool, err error)
	ExportDMABuf(address, length uint64) (fd int, err error)
	FlushRDMA() error
}

// Registration is GPU memory that a NIC reaches directly.
type Registration struct {
	Region transport.Region
	Method string
	Flush  bool // peers' writes are visible to running kernels only after FlushRDMA, or a ReadFlusher's Flush
}

// On registers GPU memory with an endpoint, by the first method that works. If none does, the error
// matches errs.ErrNotSupported and has every reason.
func On(ep transport.Endpoint, gpu GPU, address, length uint64) (Registration, error) {
	registrar, ok := ep.(transport.DeviceRegistrar)
	if info := ep.Info(); !ok || info.OnCPU() {
		return Registration{}, fmt.Errorf("GPUDirect: %w: %s moves data with the CPU; it takes an RDMA NIC", errs.ErrNotSupported, info.Transport)
	}
	flush, err := gpu.PrepareRDMA(address)
	if err != nil {
		return Registration{}, fmt.Errorf("GPUDirect: %w", err)
	}
	flush = flush || NeedsReadFlush(gpu)
	useDMABuf, origin, err := config.LoadDMABuf()
	if err != nil {
		return Registration{}, err
	}
	memory := transport.DeviceMemory{Address: address, Length: length, Ordinal: gpu.Ordinal(), DMABuf: -1}
	var region transport.Region
	first := fmt.Errorf("%s turns it off", origin)
	if useDMABuf {
		region, first = byDMABuf(registrar, gpu, memory)
	}
	if first == nil {
		return Registration{region, DMABuf, flush}, nil
	}
	region, second := registrar.RegisterDevice(memory)
	if second == nil {
		return Registration{region, PeerMemory, flush}, nil
	}
	return Registration{}, fmt.Errorf("GPUDirect: %w: by %s: %w; by %s: %w", errs.ErrNotSupported, DMABuf, first, PeerMemory, second)
}

func byDMABuf(registrar transport.DeviceRegistrar, gpu GPU, memory transport.DeviceMemory) (region transport.Region, err error) {
	page := uint64(os.Getpagesize())
	memory.Offset = memory.Address % page
	memory.DMABuf, err = gpu.ExportDMABuf(memory.Address-memory.Offset, (memory.Offset+memory.Length+page-1)/page*page)
	if err != nil {
		return nil, fmt.Errorf("%w; it takes NVIDIA's open kernel modules", err)
	}
	region, err = registrar.RegisterDevice(memory)
	if failed := unix.Close(memory.DMABuf); failed != nil && err == nil {
		return nil, errors.Join(failed, region.Close())
	}
	return region, err
}

// Register is On for the GPU with that ordinal.
func Register(ep transport.Endpoint, ordinal int, address, length uint64) (region transport.Region, method string, err error) {
	gpu, err := cudrv.Open(ordinal)
	if err != nil {
		return nil, "", err
	}
	r, err := On(ep, gpu, address, length)
	return r.Region, r.Method, err
}

// Flush makes the writes that have landed on a GPU visible to its running kernels.
func Flush(ordinal int) error {
	gpu, err := cudrv.Open(ordinal)
	if err != nil {
		return err
	}
	return gpu.FlushRDMA()
}
