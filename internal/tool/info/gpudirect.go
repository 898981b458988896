package info

import (
	"errors"

	"github.com/warprail/warprail/internal/transport/backend"
	"github.com/warprail/warprail/internal/transport/gpudirect"
	"github.com/warprail/warprail/pkg/gpu"
)

func tryGPUDirect(ordinal int, name string, opt backend.Options) (rails []string, method string, err error) {
	const size = 2 << 20 // a whole GPU page
	spec, err := backend.Parse(name)
	if err != nil {
		return nil, "", err
	}
	device, err := gpu.Open(ordinal)
	if err != nil {
		return nil, "", err
	}
	memory, err := gpu.Alloc[byte](device, size)
	if err != nil {
		return nil, "", err
	}
	defer func() { err = errors.Join(err, memory.Free()) }()
	endpoint, err := backend.Open(spec, opt)
	if err != nil {
		return nil, "", err
	}
	defer func() { err = errors.Join(err, endpoint.Close()) }() // which closes the region
	_, method, err = gpudirect.Register(endpoint, ordinal, uint64(memory.Addr()), size)
	return endpoint.Info().Rails(), method, err
}
