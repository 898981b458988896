package rails

import (
	"errors"
	"fmt"
	"unsafe"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/transport"
	"github.com/warprail/warprail/internal/transport/memreg"
	"github.com/warprail/warprail/internal/transport/opcheck"
)

type region = memreg.Region[railRegions]

// railRegions is one range of memory as each rail has registered it.
type railRegions [transport.MaxRails]transport.Region

func (e *endpoint) Register(memory []byte) (transport.Region, error) {
	address := uintptr(unsafe.Pointer(unsafe.SliceData(memory)))
	return e.register(uint64(address), func(backend transport.Endpoint) (transport.Region, error) { return backend.Register(memory) })
}

// RegisterDevice implements transport.DeviceRegistrar. It succeeds on every rail, or on none.
func (e *endpoint) RegisterDevice(m transport.DeviceMemory) (transport.Region, error) {
	return e.register(m.Address, func(backend transport.Endpoint) (transport.Region, error) {
		if registrar, ok := backend.(transport.DeviceRegistrar); ok {
			return registrar.RegisterDevice(m)
		}
		return nil, fmt.Errorf("%w: %s cannot reach GPU memory", errs.ErrNotSupported, e.info.Transport)
	})
}

// register registers the memory at address with every rail, by calling with for each.
func (e *endpoint) register(address uint64, with func(transport.Endpoint) (transport.Region, error)) (transport.Region, error) {
	if e.closed {
		return nil, opcheck.ErrClosedEndpoint
	}
	e.pool.pauseAll()
	var regions railRegions
	var key transport.Key
	for i, r := range e.rails {
		made, err := with(r.Endpoint)
		if err != nil {
			return nil, errors.Join(r.wrap(err), e.deregister(&regions))
		}
		regions[i] = made
		if own := made.Key(); i == 0 {
			key = own
		} else {
			further := &key.Further.Rails[i-1]
			further.Base, further.Token = own.Base, own.Token
		}
	}
	key.Further.Skew = address % line
	return e.regions.Add(key, regions), nil
}

func (e *endpoint) deregister(regions *railRegions) (err error) {
	e.pool.pauseAll()
	for i, r := range regions {
		if r != nil {
			err = errors.Join(err, e.rails[i].wrap(r.Close()))
		}
	}
	return err
}
