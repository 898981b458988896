package bench

import (
	"math"

	"github.com/warprail/warprail/pkg/gpu"
	"github.com/warprail/warprail/pkg/shmem"
)

// Where a collective's operands lie.
const (
	buffersHeap    = "heap"
	buffersPrivate = "private" // in slices or device buffers that warprail knows nothing of
)

// operand is a run of floats in one of three kinds of memory. As a store it holds words.
type operand struct {
	heap   *shmem.Array[float32]
	device *gpu.Buffer[float32]
	host   []float32 // also set for a host heap
}

// operands are the sources and targets of a repeat's calls.
type operands struct {
	kind     string
	src, dst operand
}

func (c *collectiveRig) withOperands(kind string, bytes int, body func(*operands) error) (err error) {
	all := &operands{kind: kind}
	for _, o := range []*operand{&all.src, &all.dst} {
		switch {
		case kind == buffersHeap:
			o.heap, err = shmem.Alloc[float32](c.ctx, c.pe, bytes/4, c.memory)
			if err != nil {
				return err
			}
			if c.memory == shmem.Host {
				o.host = o.heap.Local()
			}
		case c.memory == shmem.Host:
			o.host = recast[float32](make([]uint64, bytes/8))
		default:
			var dev *gpu.Device
			dev, err = c.pe.GPU()
			if err != nil {
				return err
			}
			o.device, err = gpu.Alloc[float32](dev, bytes/4)
			if err != nil {
				return err
			}
			defer release(&err, o.device.Free)
		}
	}
	// Arrays on the heap last as long as the PE, since freeing one would wait for PEs that have failed.
	return body(all)
}

// load fills the sources, and makes the targets differ in every bit from what should arrive.
func (o *operands) load(bytes int, source, want content) error {
	if err := fill(o.src, bytes/8, source); err != nil {
		return err
	}
	return fill(o.dst, bytes/8, func(dst []uint64, first uint64) {
		want(dst, first)
		for i := range dst {
			dst[i] = ^dst[i]
		}
	})
}

func (o operand) span(index, n int) shmem.Span[float32] {
	switch {
	case o.heap != nil:
		return o.heap.Span(index, n)
	case o.device != nil:
		return shmem.OnGPU(o.device, index, n)
	}
	return shmem.Slice(o.host[index : index+n])
}

// address returns the operand's device address.
func (o operand) address(dev *gpu.Device) (uint64, error) {
	if o.device != nil {
		return uint64(o.device.Addr()), nil
	}
	return addressOf(dev, o.heap)
}

func (o operand) onGPU() store[float32] {
	if o.device != nil {
		return o.device
	}
	return o.heap
}

// CopyIn implements store.
func (o operand) CopyIn(index int, src []uint64) error {
	if o.host == nil {
		return o.onGPU().CopyIn(2*index, recast[float32](src))
	}
	copy(o.host[2*index:], recast[float32](src))
	return nil
}

// CopyOut implements store.
func (o operand) CopyOut(dst []uint64, index int) error {
	if o.host == nil {
		return o.onGPU().CopyOut(recast[float32](dst), 2*index)
	}
	copy(recast[float32](dst), o.host[2*index:])
	return nil
}

// addends is the sum of what the ranks from first up to end give to an all-reduce. They are whole
// numbers so small that no sum over 4096 PEs is rounded. versus/programs/mpi.cc has a copy.
func addends(seed uint64, first, end int) content {
	ranks, weight := uint32(end-first), uint32(0)
	for rank := first; rank < end; rank++ {
		weight += uint32(rank%61 + 1)
	}
	sum := func(x uint32) uint64 { return uint64(math.Float32bits(float32(ranks*(x&1023) + weight*(x>>10&31+1)))) }
	return func(dst []uint64, first uint64) {
		for i := range dst {
			x := word(seed, first+uint64(i))
			dst[i] = sum(uint32(x)) | sum(uint32(x>>32))<<32
		}
	}
}

// exchanged is what rank me gets from all-to-alls of that many words each, if every rank's sources
// hold its pattern.
func exchanged(seed func(rank int) uint64, me, pes, words int) content {
	block := uint64(words / pes)
	return func(dst []uint64, first uint64) {
		for len(dst) > 0 {
			from, n := first/block%uint64(pes), min(block-first%block, uint64(len(dst)))
			pattern(seed(int(from)))(dst[:n], first-from*block+uint64(me)*block)
			dst, first = dst[n:], first+n
		}
	}
}
