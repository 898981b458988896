package ipc

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/warprail/warprail/internal/device"
	"github.com/warprail/warprail/internal/errs"
)

// This file grows the heaps. Every PE backs the same segment, and maps it once all have. The calls must take turns.

// The driver unpins host memory only once running kernels have ended, and those may wait for the caller. So
// Drop waits for it only this long, and the next Back a little longer before it fails.
const dropWait, backWait = 250 * time.Millisecond, 2 * time.Second

// Segment is a part of a heap that gets its memory at once. Offset and Size are multiples of device.Granule.
type Segment struct {
	OnDevice     bool
	Offset, Size uint64
}

// End is the offset that follows the segment.
func (g Segment) End() uint64 { return g.Offset + g.Size }

func (g Segment) of(heap device.Mapping) []byte { return heap.Bytes[g.Offset:g.End()] }

// backing is what a PE holds of one segment: its own memory, and its mappings of its peers'.
type backing struct {
	undo undoList // of device memory, pins and mappings
	free undoList // of this PE's host memory. Only Drop runs it, since peers and C's globals may outlive the PE.
}

func (s *Self) backings(g Segment) *[]backing {
	if g.OnDevice {
		return &s.segments[1]
	}
	return &s.segments[0]
}

// isWhole reports whether a segment is of a heap that has had all its memory from the start.
func (s *Self) isWhole(g Segment) bool { return !g.OnDevice && s.host.Whole }

// Back gives this PE's next segment its memory. Host memory is zeroed and untouched, and device memory is not
// zeroed. After an error there is nothing to drop.
func (s *Self) Back(ctx context.Context, g Segment) (err error) {
	if s.isWhole(g) {
		return nil
	}
	s.mu.Lock()
	unpinned := s.unpinned
	s.mu.Unlock()
	if unpinned != nil && !g.OnDevice {
		select {
		case <-unpinned:
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(backWait):
			return errors.New("the driver unpins the memory of a failed growth only once the GPU's kernels have ended")
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.released {
		return errs.ErrClosed
	}
	var b backing
	if g.OnDevice {
		err = s.commit(&b.undo, g)
	} else {
		err = s.backHost(&b.free, g)
	}
	if err != nil {
		return errors.Join(err, b.free.run())
	}
	*s.backings(g) = append(*s.backings(g), b)
	return nil
}

// Map lets this PE and its GPU use the segment last backed, of this PE and of the peers, which are by rank and
// nil for a PE to leave out. gone says why the PE of a rank will no longer respond, if it will not. After an
// error the segment must be dropped.
func (s *Self) Map(ctx context.Context, g Segment, peers []*Peer, gone func(rank int) error) error {
	if s.isWhole(g) {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.released {
		return errs.ErrClosed
	}
	all := *s.backings(g)
	undo := &all[len(all)-1].undo
	if !g.OnDevice && s.memory.HasGPU() {
		if err := s.pinSegment(undo, &s.Peer, g); err != nil {
			return err
		}
	}
	for rank, p := range peers {
		var err error
		switch {
		case p == nil:
		case g.OnDevice && p.offer == nil:
			err = s.allow(p, g)
		case g.OnDevice:
			err = s.mapDevice(ctx, undo, p, g, func() error { return gone(rank) })
		case p.offer != nil:
			err = exposeShared(undo, g.of(p.Host))
			if err == nil && s.memory.HasGPU() {
				err = s.pinSegment(undo, p, g)
			}
		}
		if err != nil {
			return fmt.Errorf("map the new memory of PE %d: %w", rank, err)
		}
	}
	return nil
}

// Drop undoes Back and Map for the segment last backed, which nothing may be using.
func (s *Self) Drop(g Segment) error {
	if s.isWhole(g) {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.released {
		return nil
	}
	all := s.backings(g)
	b := (*all)[len(*all)-1]
	*all = (*all)[:len(*all)-1]
	undo := append(b.free, b.undo...)
	if g.OnDevice || !s.memory.HasGPU() {
		return undo.run()
	}
	earlier, unpinned := s.unpinned, make(chan struct{})
	s.unpinned = unpinned
	go func() {
		defer close(unpinned)
		if earlier != nil {
			<-earlier
		}
		s.dropErr = errors.Join(s.dropErr, undo.run())
	}()
	select {
	case <-unpinned:
	case <-time.After(dropWait):
	}
	return nil
}
