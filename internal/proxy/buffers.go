package proxy

import (
	"github.com/warprail/warprail/internal/device"
	"github.com/warprail/warprail/internal/wire"
)

const (
	messageSize = 64 << 10
	smallSize   = 256       // holds a header and any one record but long data
	slotSize    = 512 << 10 // one piece of a staged put
	maxWrite    = 4 << 20   // one piece of a direct put
	packLimit   = 16 << 10  // the longest put from host memory, or get to it, that is packed
)

// pool is a set of equal buffers, each known by its offset in the buffer region.
type pool struct {
	size int
	free []uint32
}

func (p *pool) get() (buffer uint32, ok bool) {
	last := len(p.free) - 1
	if last < 0 {
		return 0, false
	}
	buffer, p.free = p.free[last], p.free[:last]
	return buffer, true
}

func (p *pool) put(buffer uint32) { p.free = append(p.free, buffer) }

// buffers is all the registered memory beside the host heap. Each use has its own pool, so that
// work which is held up cannot starve the work that it waits for, nor traffic for the other heap.
type buffers struct {
	memory     []byte
	receive    pool
	control    pool // acknowledgements and pulls
	messages   [wire.Channels]pool
	toHost     pool // copies of callers' slices, bound for a host heap
	toDevice   pool // the same, bound for a device heap
	fromDevice pool
	pulled     pool
	read       pool // pieces of gets that involve no GPU
	borrowed   pool // pieces of other gets
}

func (b *buffers) init(m *device.Memory) error {
	total := 0
	carve := func(p *pool, count, size int) {
		stride := size + 256 // so that the buffers' first lines do not share a cache set
		p.size, total = size, total+count*stride
		for i := range count {
			p.put(uint32(total - (i+1)*stride))
		}
	}
	carve(&b.control, 256, smallSize)
	carve(&b.messages[wire.Late], 256, smallSize)
	carve(&b.messages[wire.Host], 96, messageSize)
	carve(&b.messages[wire.Answers], 64, messageSize)
	carve(&b.receive, 64, messageSize)
	carve(&b.read, 16, slotSize)
	carve(&b.toHost, 16, slotSize)
	if m.HasGPU() {
		carve(&b.messages[wire.Device], 64, messageSize)
		carve(&b.toDevice, 16, slotSize)
		carve(&b.fromDevice, 16, slotSize)
		carve(&b.pulled, 16, slotSize)
		carve(&b.borrowed, 16, slotSize)
	}
	mapping, err := m.Map(uint64(total))
	b.memory = mapping.Bytes
	return err
}

func (b *buffers) bytes(buffer uint32, length int) []byte { return b.memory[buffer:][:length:length] }
