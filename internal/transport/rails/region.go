package rails

import (
	"errors"
	"fmt"
	"unsafe"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/transport"
)

// region is memory registered with every rail.
type region struct {
	owner  *endpoint
	parts  [transport.MaxRails]transport.Region
	key    transport.Key
	closed bool
}

func (e *endpoint) Register(memory []byte) (transport.Region, error) {
	address := uintptr(unsafe.Pointer(unsafe.SliceData(memory)))
	return e.register(uint64(address), func(rail transport.Endpoint) (transport.Region, error) { return rail.Register(memory) })
}

// RegisterDevice implements transport.DeviceRegistrar. It succeeds on every rail, or on none.
func (e *endpoint) RegisterDevice(m transport.DeviceMemory) (transport.Region, error) {
	return e.register(m.Address, func(rail transport.Endpoint) (transport.Region, error) {
		if registrar, ok := rail.(transport.DeviceRegistrar); ok {
			return registrar.RegisterDevice(m)
		}
		return nil, fmt.Errorf("%w: %s cannot reach GPU memory", errs.ErrNotSupported, e.info.Transport)
	})
}

func (e *endpoint) register(address uint64, with func(transport.Endpoint) (transport.Region, error)) (transport.Region, error) {
	if e.closed {
		return nil, errClosed
	}
	e.recall()
	r := &region{owner: e}
	for i, l := range e.lanes {
		part, err := with(l.Endpoint)
		if err != nil {
			return nil, errors.Join(l.own(err), r.Close())
		}
		r.parts[i] = part
		if key := part.Key(); i == 0 {
			r.key = key
		} else {
			further := &r.key.Further.Rails[i-1]
			further.Base, further.Token = key.Base, key.Token
		}
	}
	r.key.Further.Skew = address % line
	return r, nil
}

func (r *region) Key() transport.Key { return r.key }

func (r *region) Close() (err error) {
	r.closed = true
	r.owner.recall()
	for i, part := range r.parts {
		if part != nil {
			err = errors.Join(err, r.owner.lanes[i].own(part.Close()))
		}
	}
	return err
}
