package proxy

import (
	"cmp"

	"github.com/warprail/warprail/internal/device"
	"github.com/warprail/warprail/internal/proxy/wire"
	"github.com/warprail/warprail/internal/transport"
	"github.com/warprail/warprail/internal/transport/stall"
)

const (
	messageSize = 64 << 10
	smallSize   = 256       // holds a header and any one record but long data
	pullSize    = 768       // holds a header and a pull with all its parts
	slotSize    = 512 << 10 // one piece of a staged put
	maxWrite    = 4 << 20   // one piece of a direct put
	packLimit   = 16 << 10  // the longest put from host memory, or get to it, that is packed
)

// pool is a set of equal buffers, each known by its offset in the buffer region.
type pool struct {
	size, count int
	reserve     int // how many are kept for peers that hold none
	free        []uint32
}

// exceeds reports whether a peer that holds some buffers has had its share, which leaves room for
// the others if it stalls. It may try again when one of its own comes back.
func (p *pool) exceeds(held, limit int) bool {
	return held >= limit || held > 0 && !stall.HasRoom(held, len(p.free), p.reserve)
}

func (p *pool) get() (buffer uint32, ok bool) {
	last := len(p.free) - 1
	if last < 0 {
		return 0, false
	}
	buffer, p.free = p.free[last], p.free[:last]
	return buffer, true
}

// stride keeps the buffers' first lines from sharing a cache set.
func (p *pool) stride() int { return p.size + 256 }

func (p *pool) put(buffer uint32) { p.free = append(p.free, buffer) }

// chunk is more buffers, in a region of their own. Their offsets go on from the last one's.
type chunk struct {
	start  uint32
	memory []byte
	region transport.Region
}

// buffers is all the registered memory beside the host heap. Each use has its own pool, so that
// work which is held up cannot starve the work that it waits for, nor traffic for the other heap.
type buffers struct {
	memory     []byte
	chunks     []chunk // added later
	end        int     // of the last buffer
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

func (b *buffers) carve(p *pool, count, size int) {
	p.size, p.reserve = size, cmp.Or(p.reserve, count/4)
	p.count += count
	b.end += count * p.stride()
	for i := range count {
		p.put(uint32(b.end - (i+1)*p.stride()))
	}
}

func (b *buffers) init(m *device.Memory, s Sizes, hasDevice bool) error {
	b.carve(&b.control, 16*s.Slots, pullSize)
	b.carve(&b.messages[wire.Late], 16*s.Slots, smallSize)
	b.carve(&b.messages[wire.Host], 6*s.Slots, s.Message)
	b.carve(&b.messages[wire.Answers], 4*s.Slots, s.Message)
	b.carve(&b.receive, 4*s.Slots, s.Message)
	b.carve(&b.read, s.Slots, s.Slot)
	b.carve(&b.toHost, s.Slots, s.Slot)
	if hasDevice {
		b.carve(&b.messages[wire.Device], 4*s.Slots, s.Message)
		b.carve(&b.toDevice, s.Slots, s.Slot)
		b.carve(&b.fromDevice, s.Slots, s.Slot)
		b.carve(&b.pulled, s.Slots, s.Slot)
		b.carve(&b.borrowed, s.Slots, s.Slot)
	}
	mapping, err := m.Map(uint64(b.end))
	b.memory = mapping.Bytes
	return err
}

// chunk finds a buffer that is beyond the first region.
func (b *buffers) chunk(buffer uint32) *chunk {
	i := len(b.chunks) - 1
	for b.chunks[i].start > buffer {
		i--
	}
	return &b.chunks[i]
}

func (b *buffers) bytes(buffer uint32, length int) []byte {
	if int(buffer) < len(b.memory) {
		return b.memory[buffer:][:length:length]
	}
	c := b.chunk(buffer)
	return c.memory[buffer-c.start:][:length:length]
}

// inRegion is where the NIC finds a byte of the buffers.
func (e *Engine) inRegion(buffer uint32) (region transport.Region, offset uint64) {
	if int(buffer) < len(e.buffers.memory) {
		return e.regions[bufferRegion], uint64(buffer)
	}
	c := e.buffers.chunk(buffer)
	return c.region, uint64(buffer - c.start)
}
