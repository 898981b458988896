package rma

import (
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"slices"
	"time"

	"github.com/warprail/warprail/internal/idle"
	"github.com/warprail/warprail/internal/proxy/channel"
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
		MaxSend: limits.MaxSend, MaxTransfer: limits.MaxTransfer, Flush: l.cfg.Direct.Flush,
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

// link is the layer's use of its endpoint: every post and every completion passes through it.
type link struct {
	layer      *Layer
	partWriter transport.PartWriter // the endpoint, if it is one
	regions    [regionCount]transport.Region
	remotes    []remote // by rank
	cookie     uint64
	keepsAwake bool // targets must be kept awake while transfers flow
	closing    bool // responses ask for acknowledgements

	op          [1]transport.Op
	from, to    []transport.Part // of op, if it is a gathered write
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
	k.traffic.Device = info.Device
	k.keepsAwake = info.Software && l.Watch().FD < 0
	for range l.Receives() {
		buffer, _ := l.buffers.receive.get()
		k.repost(buffer)
	}
}

// Receives is how many receive buffers are kept posted.
func (l *Layer) Receives() int { return min(l.cfg.Endpoint.Info().RecvDepth, l.buffers.receive.count) }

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
		Kind: transport.Recv, ID: opID(tagReceive, 0, buffer),
		Local: k.regions[bufferRegion], Offset: uint64(buffer), Length: uint64(k.layer.limits.Message),
	})
}

// controlBuffer gives none to a peer that has stopped reading, so that the others still get theirs.
func (k *link) controlBuffer(p *Peer) (buffer uint32, ok bool) {
	if pool := &k.layer.buffers.control; !pool.exceeds(p.posted.controls, maxPeerControls) {
		buffer, ok = pool.get()
	}
	if !ok {
		p.schedule()
	}
	return buffer, ok
}

// sendHeader sends a message with no records.
func (k *link) sendHeader(p *Peer, c wire.Channel, flags wire.Flags) bool {
	buffer, ok := k.controlBuffer(p)
	return ok && k.sendControl(p, c, flags, buffer, 0)
}

// sendControl is send for a control buffer, which it frees if it fails.
func (k *link) sendControl(p *Peer, c wire.Channel, flags wire.Flags, buffer uint32, length int) bool {
	sent := k.send(p, c, flags, tagControl, buffer, length)
	if !sent {
		k.layer.buffers.control.put(buffer)
	}
	return sent
}

// send heads the records in a buffer, and posts them.
func (k *link) send(p *Peer, c wire.Channel, flags wire.Flags, t tag, buffer uint32, length int) bool {
	l, h := k.layer, p.conn.Header(c, flags)
	h.Cookie, h.Source = k.remotes[p.Rank].cookie, uint16(l.cfg.Rank)
	h.Put(l.buffers.bytes(buffer, wire.HeaderSize))
	k.op[0] = transport.Op{Kind: transport.Send, ID: opID(t, p.Rank, buffer), Length: uint64(wire.HeaderSize + length)}
	k.op[0].Local, k.op[0].Offset = l.buffers.registered(buffer)
	if !k.post(p, nil, nil) {
		return false
	}
	p.conn.Posted(&h, length)
	p.Counters.Sent++
	p.posted.count(t, 1)
	return true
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

// post hands k.op to the fabric, as a write of those parts if there are any. After false the caller must
// leave the peer's requests alone: they may have been dropped.
func (k *link) post(p *Peer, from, to []transport.Part) bool {
	l, op := k.layer, &k.op[0]
	op.Peer = k.remotes[p.Rank].peer
	p.conn.On(channel.Contact, nil)
	var n int
	var err error
	if len(to) > 0 {
		n, err = k.partWriter.WriteParts(op, from, to)
	} else {
		n, err = l.cfg.Endpoint.Post(k.op[:])
	}
	switch {
	case n == 1:
		l.started++
		k.traffic.Operations++
		k.traffic.Bytes += op.Length
	case err != nil:
		p.conn.CancelFIN()
		l.cfg.Events.Unreachable(p, Lost(err), false)
	default:
		p.schedule()
	}
	return n == 1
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
	case t == 0: // a write with immediate data, which no PE posts
		k.dropStray()
		return
	case t == tagReceive && c.Err != nil: // it names no sender; if that is a member, its own send fails too
		k.dropped++
		k.repost(index)
		return
	case t == tagReceive:
		k.receive(index, int(c.Length))
		return
	}
	p := l.peers[c.ID>>32&(1<<24-1)]
	if c.Err == nil && t >= tagWrite { // a send's completion proves nothing
		p.conn.Keepalive.Advance()
	}
	switch {
	case t == tagRendezvousRead:
		k.readEnded(p, index)
	case t == tagRead && c.Err == nil:
		l.requests.all[index].land()
	case t == tagRead || t == tagWrite:
		l.requests.all[index].finish(c.Err == nil)
	default:
		k.sendEnded(p, t, index)
	}
	if c.Err != nil { // an acknowledgement may have been on its way to a peer that has finished
		l.cfg.Events.Unreachable(p, Lost(c.Err), t == tagControl)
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
