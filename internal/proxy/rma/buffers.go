package rma

import (
	"cmp"
	"fmt"

	"github.com/warprail/warprail/internal/proxy/wire"
	"github.com/warprail/warprail/internal/transport"
	"github.com/warprail/warprail/internal/transport/stall"
)

// Sizes are the dimensions of a layer's buffers and transfers. Every PE of a job has the same.
type Sizes struct {
	Message  int    // the longest message, but for a collective's data over TCP
	Bounce   int    // a bounce buffer, and so the longest fragment that needs one
	Transfer uint64 // the longest fragment that needs none
	Packed   uint64 // the longest put from host memory, or get to it, that goes as records
	Window   uint32 // the widest window of a channel
	Writes   uint32 // the widest window of counted writes
	Depth    int    // the buffers in a pool of bounce buffers; the other pools have multiples of it
}

// DefaultSizes are those of a real PE.
var DefaultSizes = Sizes{Message: 64 << 10, Bounce: 512 << 10, Transfer: 4 << 20, Packed: 16 << 10, Window: 4 << 20, Writes: 256, Depth: 16}

const (
	// headroom lies before the records in a message's buffer. The header and the Awaits take the end of it.
	headroom         = wire.HeaderSize + wire.AwaitRoom
	shortMessageSize = 256 // holds the headroom and any one record but long data
	controlSize      = 768 // holds the headroom and a rendezvous put with all its parts
	// nicMessageSize is the longest message where a NIC moves the bytes. A send that finds no receive
	// posted costs hundreds of microseconds there, so many short buffers serve better than a few long ones.
	nicMessageSize = 8 << 10
	// tcpSyncSize is the longest message of a sync round over TCP, where each message costs system calls at both ends.
	// It holds 128 KiB of data and a sync message.
	tcpSyncSize = 132 << 10
)

// What one peer may hold of a pool, so that a slow peer leaves room for the others.
const (
	maxPeerMessages = 24  // of full length, on one channel, queued or in flight
	maxUnacked      = 256 // messages on one channel that have been sent
	maxPeerControls = 24
	maxPeerBounces  = 8
)

// pool is a set of equal buffers, each known by its offset among all the layer's buffers.
type pool struct {
	name        string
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

func (p *pool) put(buffer uint32) { p.free = append(p.free, buffer) }

// stride keeps the buffers' first lines from sharing a cache set.
func (p *pool) stride() int { return p.size + 256 }

// chunk is one registered run of buffers. Their offsets go on from the last chunk's.
type chunk struct {
	start  uint32
	memory []byte
	region transport.Region
}

// buffers is all the registered memory beside the heaps. Each use has its own pool, so that work which
// is held up cannot starve the work that it waits for, nor traffic for the other heap.
type buffers struct {
	first chunk
	later []chunk // see Replenishment
	end   int     // of the last buffer
	pools []*pool // those that can be full; receive buffers are always posted

	peerMessages, unacked int // maxPeerMessages and maxUnacked, for the messages of this fabric

	receive     pool
	control     pool // acknowledgements and rendezvous puts
	messages    [wire.Channels]pool
	copies      [heapCount]pool // of callers' slices, by the heap that they are put to
	fromDevice  pool            // puts that are staged out of the GPU
	rendezvous  pool            // peers' puts, on their way into the GPU
	reads       pool            // gets that involve no GPU
	deviceReads pool            // other gets
}

func (b *buffers) init(cfg *Config) error {
	s, shorter, receives := cfg.Sizes, 1, 4
	b.unacked = maxUnacked
	if cfg.Endpoint != nil && !cfg.Endpoint.Info().OnCPU() && s.Message > nicMessageSize {
		s.Message, shorter = nicMessageSize, s.Message/nicMessageSize
		// The receives outnumber what all peers can have in flight on two channels, in a job of up to 256 PEs.
		wanted := min(max(2*maxUnacked*(cfg.Size-1), 512), 4096, cfg.Endpoint.Info().RecvDepth)
		receives = (wanted + s.Depth - 1) / s.Depth
		b.unacked = min(max(wanted/2/max(cfg.Size-1, 1), 8), maxUnacked)
	}
	longest := s.Message
	if cfg.Endpoint != nil && cfg.Endpoint.Info().Transport == "fabric:tcp" && s == DefaultSizes {
		longest = tcpSyncSize
	}
	b.peerMessages = shorter * maxPeerMessages
	add := func(p *pool, name string, multiple, size int) {
		p.name, p.size = name, size
		b.carve(p, multiple*s.Depth)
		if p != &b.receive {
			b.pools = append(b.pools, p)
		}
	}
	add(&b.control, "control messages", 16, controlSize)
	add(&b.messages[wire.Deferred], "deferred signals", 16, shortMessageSize)
	add(&b.messages[wire.Host], "host messages", 6*shorter, longest)
	add(&b.messages[wire.Responses], "responses", 4*shorter, s.Message)
	add(&b.receive, "receives", receives, longest)
	add(&b.reads, "reads", 1, s.Bounce)
	add(&b.copies[hostHeap], "copies for a host heap", 1, s.Bounce)
	if cfg.Heaps.Device.Size != 0 {
		add(&b.messages[wire.Device], "device messages", 4*shorter, s.Message)
		add(&b.copies[deviceHeap], "copies for a device heap", 1, s.Bounce)
		add(&b.fromDevice, "staged puts", 1, s.Bounce)
		add(&b.rendezvous, "rendezvous puts", 1, s.Bounce)
		add(&b.deviceReads, "device reads", 1, s.Bounce)
	}
	mapping, err := cfg.Memory.Map(uint64(b.end))
	b.first.memory = mapping.Bytes
	return err
}

// carve gives a pool count more buffers, after the last.
func (b *buffers) carve(p *pool, count int) {
	p.reserve = cmp.Or(p.reserve, count/4)
	p.count += count
	b.end += count * p.stride()
	for i := range count {
		p.put(uint32(b.end - (i+1)*p.stride()))
	}
}

func (b *buffers) chunkOf(buffer uint32) *chunk {
	for i := len(b.later) - 1; i >= 0; i-- {
		if b.later[i].start <= buffer {
			return &b.later[i]
		}
	}
	return &b.first
}

func (b *buffers) bytes(buffer uint32, length int) []byte {
	c := b.chunkOf(buffer)
	return c.memory[buffer-c.start:][:length:length]
}

// registered is where the NIC finds a byte of the buffers.
func (b *buffers) registered(buffer uint32) (region transport.Region, offset uint64) {
	c := b.chunkOf(buffer)
	return c.region, uint64(buffer - c.start)
}

// BuffersInUse describes each pool that is not full. None is, once all traffic has ended.
func (l *Layer) BuffersInUse() (pools []string) {
	for _, p := range l.buffers.pools {
		if used := p.count - len(p.free); used != 0 {
			pools = append(pools, fmt.Sprintf("%d of %d buffers for %s", used, p.count, p.name))
		}
	}
	return pools
}
