package shmem

import (
	"context"
	"errors"
	"fmt"
	"unsafe"

	"github.com/warprail/warprail/internal/core/stream"
	"github.com/warprail/warprail/internal/sys/cudrv"
	"github.com/warprail/warprail/pkg/gpu"
)

// List is a checked sequence of descriptors, to be posted to streams or run from the CPU any number
// of times. It is safe for concurrent use, and needs no closing.
type List stream.List

func (l *List) core() *stream.List { return (*stream.List)(l) }

func (pe *PE) listOf(descriptors []Descriptor) *List {
	// A Descriptor is a stream.Descriptor and nothing more.
	untyped := unsafe.Slice((*stream.Descriptor)(unsafe.Pointer(unsafe.SliceData(descriptors))), len(descriptors))
	return (*List)(stream.NewList(pe.core(), untyped...))
}

// Prepare checks the descriptors and makes a list of them. An error names the first that is invalid.
func (pe *PE) Prepare(descriptors ...Descriptor) (*List, error) {
	l := pe.listOf(descriptors)
	if err := l.core().Check(); err != nil {
		return nil, fmt.Errorf("prepare a list: %w", err)
	}
	return l, nil
}

// Run does from the CPU what Post has a stream do, and needs no GPU. It stops at the first error, and
// returns that. If a descriptor has become invalid, or an error sticks to the PE, it runs none.
// A collective that it skips after an error makes that team's later calls fail.
func (l *List) Run(ctx context.Context) error {
	if err := l.core().Run(ctx); err != nil {
		return fmt.Errorf("run a list: %w", err)
	}
	return nil
}

// Post is [List.Post] for descriptors that are used once.
func (pe *PE) Post(s *gpu.Stream, descriptors ...Descriptor) error {
	return pe.listOf(descriptors).Post(s)
}

// Post queues the list on a stream of the PE's GPU, and returns. The descriptors run after the stream's
// earlier work and ahead of its later work. If one has become invalid, or an error sticks to the PE,
// none is queued. The stream may be capturing a graph, which then runs the list at each launch.
//
// The stream is never left waiting. If a descriptor fails or times out, the error sticks to the PE and
// the stream goes on, as do later ones until Acknowledge, or for good once the PE is closed. So after
// synchronising the stream, call [PE.Quiet] to learn whether all went well. Meanwhile the stream sends
// no signal and writes no value, and a collective that it skips makes that team's later calls fail.
//
// The list's memory must stay allocated for as long as a stream or a graph may run it.
func (l *List) Post(s *gpu.Stream) error {
	if s == nil {
		return errors.New("post a list: the stream is nil")
	}
	err := checkDevice(l.core().PE().Heaps(), s.Device())
	if err == nil {
		err = cudrv.Borrow(s, func(raw *cudrv.Stream) error { return l.core().Post(raw, raw.Handle()) })
	}
	if err != nil {
		return fmt.Errorf("post a list: %w", err)
	}
	return nil
}
