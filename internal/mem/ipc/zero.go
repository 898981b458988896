package ipc

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

// ZeroUnused zeroes a range of the host heap that was never allocated, without making the system provide
// pages that nothing has touched. Only a C program or a kernel can have written there, by a stray put.
func (s *Self) ZeroUnused(from, to uint64) error {
	heap, base := s.Host.Bytes, s.userPartInFile()
	switch file := s.files[0]; {
	case s.memory.HasGPU(): // the heap is pinned, and so has all its pages
		clear(heap[from:to])
	case file != nil:
		for from < to {
			start, err := file.Seek(int64(base+from), unix.SEEK_DATA)
			if errors.Is(err, unix.ENXIO) || err == nil && uint64(start)-base >= to { // the rest is a hole
				break
			}
			end := start
			if err == nil {
				end, err = file.Seek(start, unix.SEEK_HOLE)
			}
			if err != nil {
				return fmt.Errorf("zero the host heap: %w", err)
			}
			from = min(uint64(end)-base, to)
			clear(heap[uint64(start)-base : from])
		}
	}
	return nil
}
