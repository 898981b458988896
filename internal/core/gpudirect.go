package core

import (
	"errors"
	"fmt"
	"path/filepath"

	"github.com/warprail/warprail/internal/config/logs"
	"github.com/warprail/warprail/internal/core/memref"
	"github.com/warprail/warprail/internal/device"
	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/transport"
	"github.com/warprail/warprail/internal/transport/backend"
	"github.com/warprail/warprail/internal/transport/gpudirect"
)

// mayUseGPUDirect reports whether the settings and the host's NICs leave GPUDirect possible. The heaps' layout
// depends on that, and is fixed before tryGPUDirect can find out for certain.
func (o *opener) mayUseGPUDirect() bool {
	switch {
	case o.GPUDirect == "off":
		return false
	case o.hooks.Endpoint != nil:
		return true
	}
	nics, _ := filepath.Glob("/dev/infiniband/uverbs*") // the pattern is sound
	return len(nics) > 0 && !o.transport.OnCPU()
}

// tryGPUDirect returns the zero registration if the device heap is to be staged, and keeps the reason.
// If it fails, it closes the endpoint.
func (o *opener) tryGPUDirect(gpu device.GPU, ep transport.Endpoint) (r gpudirect.Registration, err error) {
	h := &o.pe.heaps
	switch {
	case o.GPUDirect == "off":
		o.devicePath = devicePath{"staged", "GPUDirect is set to off"}
		return r, nil
	case gpu == nil:
		err = fmt.Errorf("GPUDirect needs a GPU: %w", h.NoGPU)
	default:
		reserve := h.Layout[memref.Device].Reserve
		r, err = gpudirect.On(ep, gpu, h.Device.Base+reserve, h.Device.Size-reserve)
		if err == nil && gpudirect.NeedsReadFlush(gpu) {
			r, err = o.addReadFlush(r, gpu, ep.Info(), h.Device.Base+reserve)
		}
	}
	if err == nil {
		o.devicePath = devicePath{"gpudirect", "registered by " + r.Method}
		return r, nil
	}
	if o.GPUDirect == "on" || !errors.Is(err, errs.ErrNotSupported) {
		return r, errors.Join(err, ep.Close())
	}
	o.devicePath = devicePath{"staged", err.Error()}
	if gpu != nil && !ep.Info().OnCPU() {
		logs.For(o.Logger, logs.Transport).Warn("staging the device heap through host memory", "pe", h.Rank, "why", err)
	}
	return r, nil
}

// addReadFlush makes the PE's flushes read the device memory at address through each of the endpoint's NICs.
// If it fails, it closes the registration.
func (o *opener) addReadFlush(r gpudirect.Registration, gpu device.GPU, rails transport.Info, address uint64) (gpudirect.Registration, error) {
	flusher, err := gpudirect.NewReadFlusher(rails, gpu, address, func(nic string) (transport.Endpoint, error) {
		if o.hooks.Endpoint != nil {
			return o.hooks.Endpoint(o.pe.Size() + o.pe.Rank()), nil
		}
		return backend.OpenRail(rails, nic, backend.Options{Address: o.pe.group.Address(), NIC: o.nicChoice()})
	})
	if err != nil {
		return gpudirect.Registration{}, errors.Join(err, r.Region.Close())
	}
	o.pe.heaps.Memory.FlushRDMAWith(flusher.Flush)
	o.pe.heaps.Memory.OnFree(flusher.Close)
	r.Method += ", and flushed by a read through each NIC"
	return r, nil
}
