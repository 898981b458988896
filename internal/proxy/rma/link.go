package rma

import (
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"slices"
	"time"

	"github.com/warprail/warprail/internal/idle"
	"github.com/warprail/warprail/internal/proxy/wire"
	"github.com/warprail/warprail/internal/transport"
)

// The registered regions that every peer knows from the start.
const (
	hostRegion = iota // the host heap's reserve
	bufferRegion
	deviceRegion // the device heap's reserve; only with GPUDirect
	regionCount
)

var heapRegions = [heapCount]int{hostHeap: hostRegion, deviceHeap: deviceRegion}

// EndpointInfo is what the other PEs need to reach this one: its endpoint's address and keys.
//
// Anyone may reach a fabric endpoint, such as a process of an earlier job whose peer had the same address.
// So each PE draws a random cookie, gives it only to the members of its job, and takes only messages that
// start with it. A cookie opens one PE, so whoever takes over the address of a PE that is gone learns
// nothing of use from the messages still sent there.
type EndpointInfo struct {
	Address              []byte
	Cookie               uint64 `json:",omitzero"`
	Keys                 [regionCount]shortKey
	MaxSend, MaxTransfer uint64
	Flush                bool `json:",omitzero"` // writes to the device region must be followed by a flush
}

// shortKey is a transport.Key that leaves out its zeros, since rank 0 sends every PE's keys to every PE.
type shortKey struct {
	Base, Token, Length uint64                `json:",omitzero"`
	Further             transport.FurtherKeys `json:",omitzero"`
}

// EndpointInfo describes this PE to the others. It is zero in a job with no network.
func (l *Layer) EndpointInfo() EndpointInfo {
	if l.AllMapped() {
		return EndpointInfo{}
	}
	limits := l.cfg.Endpoint.Info()
	info := EndpointInfo{
		Address: l.cfg.Endpoint.Address(), Cookie: l.link.cookie,
		MaxSend: min(limits.MaxSend, uint64(l.buffers.receive.size)), MaxTransfer: limits.MaxTransfer, Flush: l.cfg.Direct.Flush,
	}
	for i, region := range l.link.regions {
		if region != nil {
			info.Keys[i] = shortKey(region.Key())
		}
	}
	return info
}

// remote is how the fabric reaches one PE.
type remote struct {
	peer   transport.Peer
	cookie uint64
	keys   [regionCount]transport.Key
	flush  bool
}

func (info *EndpointInfo) remote(peer transport.Peer) remote {
	r := remote{peer: peer, cookie: info.Cookie, flush: info.Flush}
	for i, key := range info.Keys {
		r.keys[i] = transport.Key(key)
	}
	return r
}

// posted is what the link keeps for each peer.
type posted struct {
	sends     int           // messages posted and not yet complete
	syncs     int           // the sync messages among them
	controls  int           // those among them in control buffers
	wokenAt   time.Duration // see keepAwake
	sinceWake uint64
	carried   uint64 // the endpoint's count of bytes when the link was last seen to advance
}

// An operation's ID holds, from bit 0 up, a buffer or a request (32 bits), a rank (24) and a tag.
type tag uint8

const (
	// A message's tag is tagMessage plus its channel.
	tagMessage tag = 1
	tagSync        = tagMessage + wire.Channels + iota - 1
	tagControl
	tagReceive
	tagWrite
	tagRead           // of a get
	tagRendezvousRead // of a peer's put
)

func opID(t tag, rank int, index uint32) uint64 {
	return uint64(t)<<56 | uint64(rank)<<32 | uint64(index)
}

// link is the layer's use of its endpoint: every completion passes through it, and in post.go every post.
type link struct {
	layer      *Layer
	partWriter transport.PartWriter // the endpoint, if it is one
	regions    [regionCount]transport.Region
	remotes    []remote // by rank
	cookie     uint64
	ordered    bool // see transport.Info
	byNIC      bool // a NIC moves the bytes, and so a read needs nothing of its target
	keepsAwake bool // targets must be kept awake while transfers flow
	closing    bool // responses ask for acknowledgements

	op          [1]transport.Op  // one that is posted at once
	from, to    []transport.Part // of a gathered write
	receives    []transport.Op   // waiting to be posted
	completions []transport.Completion
	reading     []*delivery // rendezvous puts whose reads are in flight

	traffic transport.Traffic
	dropped uint64 // messages
	warned  bool
}

func (k *link) init(l *Layer) {
	var random [8]byte
	_, _ = rand.Read(random[:]) // it never fails
	k.layer, k.cookie = l, binary.LittleEndian.Uint64(random[:])
	k.remotes, k.completions = make([]remote, l.cfg.Size), make([]transport.Completion, 64)
	k.partWriter, _ = l.cfg.Endpoint.(transport.PartWriter)
}

func (k *link) register() (err error) {
	l := k.layer
	reserve := l.cfg.Heaps.Host.Bytes[l.cfg.Heaps.Layout[hostHeap].Reserve:]
	for i, memory := range [...][]byte{hostRegion: reserve, bufferRegion: l.buffers.first.memory} {
		k.regions[i], err = l.cfg.Endpoint.Register(memory)
		if err != nil {
			return err
		}
	}
	k.regions[deviceRegion], l.buffers.first.region = l.cfg.Direct.Region, k.regions[bufferRegion]
	return nil
}

func (k *link) start() {
	l := k.layer
	info := l.cfg.Endpoint.Info()
	k.traffic.Device, k.ordered, k.byNIC = info.Device, info.Ordered, !info.OnCPU()
	k.keepsAwake = info.Software && l.Watch().FD < 0
	for range min(info.RecvDepth, l.buffers.receive.count) {
		buffer, _ := l.buffers.receive.get()
		k.repost(buffer)
	}
}

// Watch says how a sleeping proxy notices that the endpoint has work.
func (l *Layer) Watch() idle.Fabric {
	if idler, ok := l.cfg.Endpoint.(transport.Idler); ok {
		return idler.Idle()
	}
	return idle.Nothing.Fabric
}

// Traffic returns what has been posted on each rail, and counts the messages that were dropped for being
// malformed, cut short, or not from a current member of the job.
func (l *Layer) Traffic() (rails []transport.Traffic, dropped uint64) {
	if counter, ok := l.cfg.Endpoint.(transport.Counter); ok {
		rails = slices.Clone(counter.Traffic())
	} else if !l.AllMapped() {
		rails = []transport.Traffic{l.link.traffic}
	}
	return rails, l.link.dropped
}

// repost has the next poll post a receive buffer.
func (k *link) repost(buffer uint32) {
	k.receives = append(k.receives, transport.Op{
		Kind: transport.Recv, Flags: transport.AnyRail, ID: opID(tagReceive, 0, buffer),
		Local: k.regions[bufferRegion], Offset: uint64(buffer), Length: uint64(k.layer.limits.SyncMessage),
	})
}

// count adds to the messages in flight that have a tag.
func (s *posted) count(t tag, n int) {
	s.sends += n
	switch t {
	case tagControl:
		s.controls += n
	case tagSync:
		s.syncs += n
	}
}

func (k *link) poll() bool {
	cfg := &k.layer.cfg
	if len(k.receives) > 0 {
		n, err := cfg.Endpoint.Post(k.receives)
		k.receives = k.receives[:copy(k.receives, k.receives[n:])]
		if err != nil {
			cfg.Events.Broken(fmt.Errorf("post a receive: %w", err))
		}
	}
	n, err := cfg.Endpoint.Poll(k.completions)
	for i := range n {
		k.complete(&k.completions[i])
	}
	if err != nil {
		cfg.Events.Broken(fmt.Errorf("poll the fabric: %w", err))
	}
	return n > 0
}

func (k *link) complete(c *transport.Completion) {
	l, t, index := k.layer, tag(c.ID>>56), uint32(c.ID)
	switch {
	case c.Kind == transport.Notice && c.Err == nil:
		k.notice(c.Imm)
		return
	case t == 0:
		k.dropStray()
		return
	case t == tagReceive && c.Err != nil: // it names no sender; if that is a member, its own send fails too
		k.dropped++
		k.repost(index)
		return
	case t == tagReceive:
		k.receive(l.buffers.bytes(index, int(c.Length)))
		k.repost(index)
		return
	}
	p := l.peers[c.ID>>32&(1<<24-1)]
	if c.Err == nil && t >= tagWrite { // a send's completion proves nothing
		p.conn.Keepalive.Advance()
	}
	k.ended(p, c.ID, c.Err == nil)
	if c.Err != nil { // an acknowledgement may have been on its way to a peer that has finished
		l.cfg.Events.Unreachable(p, Lost(c.Err), t == tagControl)
	}
}

// ended notes that the operation with that ID is over, and whether it has succeeded.
func (k *link) ended(p *Peer, id uint64, ok bool) {
	switch t, index := tag(id>>56), uint32(id); {
	case t == tagRendezvousRead:
		k.readEnded(p, index)
	case t == tagRead && ok:
		k.layer.requests.all[index].land()
	case t == tagRead || t == tagWrite:
		k.layer.requests.all[index].finish(ok)
	default:
		k.sendEnded(p, t, index)
	}
}

// sendEnded frees a message's buffer.
func (k *link) sendEnded(p *Peer, t tag, buffer uint32) {
	p.posted.count(t, -1)
	if t == tagControl {
		k.layer.buffers.control.put(buffer)
		return
	}
	id := hostQueue
	if t != tagSync {
		id = queueID(t - tagMessage)
	}
	k.layer.buffers.messages[id].put(buffer)
	p.queues[id].buffers--
}
