package reorder

import (
	"fmt"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/transport"
)

// GPU is a stand-in whose memory the network can reach.
type GPU interface {
	// Expose checks a registration, and returns the memory.
	Expose(m transport.DeviceMemory) ([]byte, error)
	// Land takes a write to that memory.
	Land(dst, src []byte)
}

// RegisterDevice implements transport.DeviceRegistrar.
func (e *endpoint) RegisterDevice(m transport.DeviceMemory) (transport.Region, error) {
	gpu := e.net.opt.GPU
	if gpu == nil {
		return nil, fmt.Errorf("%w: the test network has no GPU", errs.ErrNotSupported)
	}
	bytes, err := gpu.Expose(m)
	if err != nil {
		return nil, err
	}
	return e.register(bytes, true)
}
