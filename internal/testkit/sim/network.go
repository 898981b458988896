package sim

import (
	"errors"
	"slices"
	"time"

	"github.com/warprail/warprail/internal/mem/span"
	"github.com/warprail/warprail/internal/transport"
	"github.com/warprail/warprail/internal/transport/opcheck"
	"github.com/warprail/warprail/internal/transport/rails"
)

// Network is a fabric that does all that the transport contract allows. It reads an operation's source
// some time after the post, so a buffer that is reused too early shows as wrong data. With only
// Latency set, it keeps order and every crossing takes exactly that long.
type Network struct {
	Latency    time.Duration // of one crossing
	Jitter     time.Duration // the most that each stage of an operation is delayed, which reorders them
	ByteTime   time.Duration // how long a byte occupies its link
	RefuseRate float64       // the chance that a post is refused
	Silent     bool          // operations to an endpoint that is gone never complete; otherwise they fail
	Ordered    bool          // a send arrives only after the earlier writes to its target, and not if one has failed
	MaxParts   int           // the most runs at either end of a write

	// Fails, if set, is asked about each operation that is accepted.
	Fails func(origin, target int) bool

	endpoints []*Endpoint
	regions   []*region // by token
}

var errUnreachable = errors.New("the simulated link has failed")

// Endpoint is a process's attachment to a network. Endpoints are numbered in the order of Open.
type Endpoint struct {
	// GPU is the one whose memory RegisterDevice takes.
	GPU *GPU

	network     *Network
	process     *Process
	index       int
	peers       []*Endpoint
	linkFree    []time.Duration // by peer: when the link has carried all that was posted
	lastWrite   []*transfer     // by peer
	receives    []transport.Op
	unexpected  [][]byte // sends that found no receive posted
	completions []transport.Completion
	closed      bool
}

// Open gives the process an endpoint.
func (n *Network) Open(p *Process) *Endpoint {
	e := &Endpoint{network: n, process: p, index: len(n.endpoints)}
	n.endpoints = append(n.endpoints, e)
	return e
}

// OpenRails gives a process and its GPU an endpoint with a rail on each network.
func OpenRails(networks []Network, p *Process, gpu *GPU) (transport.Endpoint, error) {
	var endpoints []transport.Endpoint
	for i := range networks {
		e := networks[i].Open(p)
		e.GPU = gpu
		endpoints = append(endpoints, e)
	}
	if len(endpoints) == 1 {
		return endpoints[0], nil
	}
	return rails.Join(endpoints, "auto")
}

type region struct {
	memory []byte
	token  uint64
	write  func(dst, src []byte) // how the NIC stores there
	closed bool
}

func (r *region) Key() transport.Key {
	return transport.Key{Token: r.token, Length: uint64(len(r.memory))}
}

func (r *region) Close() error {
	r.closed = true
	return nil
}

func (r *region) bytes(offset, length uint64) []byte {
	if r.closed {
		panic("the fabric has used a region that was closed")
	}
	if !span.Within(offset, length, uint64(len(r.memory))) {
		panic("an operation has left its region")
	}
	return r.memory[offset:][:length]
}

// Info implements transport.Endpoint.
func (e *Endpoint) Info() transport.Info {
	return transport.Info{Transport: "sim", Provider: "sim", Device: "sim", MaxTransfer: 1 << 30, MaxSend: 1 << 20, RecvDepth: 1024, Ordered: e.network.Ordered}
}

// Address implements transport.Endpoint.
func (e *Endpoint) Address() []byte { return []byte{byte(e.index)} }

// Connect implements transport.Endpoint.
func (e *Endpoint) Connect(address []byte) (transport.Peer, error) {
	e.peers = append(e.peers, e.network.endpoints[address[0]])
	e.linkFree, e.lastWrite = append(e.linkFree, 0), append(e.lastWrite, nil)
	return transport.Peer(len(e.peers) - 1), nil
}

// Register implements transport.Endpoint.
func (e *Endpoint) Register(memory []byte) (transport.Region, error) {
	return e.register(memory, func(dst, src []byte) { copy(dst, src) }), nil
}

// RegisterDevice implements transport.DeviceRegistrar.
func (e *Endpoint) RegisterDevice(m transport.DeviceMemory) (transport.Region, error) {
	return e.register(e.GPU.Memory[m.Address-e.GPU.Base:][:m.Length], e.GPU.writeFromNIC), nil
}

func (e *Endpoint) register(memory []byte, write func(dst, src []byte)) *region {
	r := &region{memory: memory, token: uint64(len(e.network.regions)), write: write}
	e.network.regions = append(e.network.regions, r)
	return r
}

// Post implements transport.Endpoint.
func (e *Endpoint) Post(ops []transport.Op) (n int, err error) {
	for i := range ops {
		op := &ops[i]
		from := []transport.Part{{Offset: op.Offset, Length: op.Length}}
		to := []transport.Part{{Offset: op.RemoteOffset, Length: op.Length}}
		if accepted, err := e.post(*op, from, to); accepted == 0 {
			return i, err
		}
	}
	return len(ops), nil
}

// MaxParts implements transport.PartWriter.
func (e *Endpoint) MaxParts() int { return e.network.MaxParts }

// WriteParts implements transport.PartWriter.
func (e *Endpoint) WriteParts(op *transport.Op, from, to []transport.Part) (int, error) {
	whole := *op
	whole.Offset, whole.RemoteOffset = 0, 0
	return e.post(whole, slices.Clone(from), slices.Clone(to))
}

func (e *Endpoint) post(op transport.Op, local, remote []transport.Part) (accepted int, err error) {
	n, p, info := e.network, e.process, e.Info()
	if err := opcheck.Op(&op, op.Local.Key().Length, len(e.peers), &info); err != nil {
		return 0, err
	}
	if op.Kind == transport.Recv {
		e.receives = append(e.receives, op)
		e.match()
		return 1, nil
	}
	p.Wake()
	if p.Rand.Float64() < n.RefuseRate {
		return 0, nil
	}
	t := &transfer{op: op, origin: e, target: e.peers[op.Peer], local: local, remote: remote}
	t.doomed = n.Fails != nil && n.Fails(e.index, t.target.index)
	if n.Ordered && op.Kind != transport.Read {
		t.behind = e.lastWrite[op.Peer]
	}
	if n.Ordered && op.Kind == transport.Write {
		e.lastWrite[op.Peer] = t
	}
	e.linkFree[op.Peer] = max(e.linkFree[op.Peer], p.now) + time.Duration(op.Length)*n.ByteTime
	t.after(e.linkFree[op.Peer]-p.now, t.depart)
	return 1, nil
}

// match gives waiting sends the receives that are posted.
func (e *Endpoint) match() {
	for len(e.unexpected) > 0 && len(e.receives) > 0 {
		op, message := e.receives[0], e.unexpected[0]
		e.receives, e.unexpected = e.receives[1:], e.unexpected[1:]
		copy(op.Local.(*region).bytes(op.Offset, op.Length)[:len(message)], message)
		e.complete(transport.Completion{Kind: transport.Recv, ID: op.ID, Length: uint64(len(message))})
	}
}

func (e *Endpoint) complete(c transport.Completion) {
	e.completions = append(e.completions, c)
	e.process.Wake()
}

// Poll implements transport.Endpoint.
func (e *Endpoint) Poll(out []transport.Completion) (int, error) {
	n := copy(out, e.completions)
	e.completions = e.completions[n:]
	return n, nil
}

// Close implements transport.Endpoint.
func (e *Endpoint) Close() error {
	e.closed = true
	return nil
}

func (e *Endpoint) gone() bool { return e.closed || e.process.Frozen }

// transfer is an operation on its way. It departs, arrives at the target, and completes at the origin.
type transfer struct {
	op             transport.Op
	origin, target *Endpoint
	local, remote  []transport.Part
	payload        []byte
	doomed         bool

	behind    *transfer // on an ordered network, the last write before it
	arrived   bool
	followers []*transfer // those that are behind it, and have reached the target first
}

func (t *transfer) after(delay time.Duration, stage func()) {
	w := t.origin.process.World
	w.After(delay+w.UpTo(t.origin.network.Jitter), stage)
}

func (t *transfer) depart() {
	if t.origin.gone() {
		return
	}
	if t.doomed {
		t.complete(errUnreachable)
		return
	}
	if t.op.Kind != transport.Read {
		t.payload = gather(t.op.Local.(*region), t.local)
	}
	t.after(t.origin.network.Latency, t.arrive)
	if t.completesEarly() {
		t.after(0, func() { t.complete(nil) })
	}
}

// completesEarly reports whether the completion says only that the source may be reused.
func (t *transfer) completesEarly() bool {
	return t.op.Kind != transport.Read && t.op.Flags&transport.Delivered == 0
}

func (t *transfer) arrive() {
	if t.behind != nil && !t.behind.arrived {
		t.behind.followers = append(t.behind.followers, t)
		return
	}
	t.behind, t.arrived = nil, true
	t.land()
	for _, follower := range t.followers {
		follower.arrive()
	}
}

func (t *transfer) land() {
	n := t.origin.network
	var err error
	switch {
	case t.target.gone() && n.Silent:
		return
	case t.target.gone():
		err = errUnreachable
	case t.op.Kind == transport.Send:
		t.target.unexpected = append(t.target.unexpected, t.payload)
		t.target.match()
	case t.op.Kind == transport.Read:
		t.payload = gather(n.regions[t.op.Remote.Token], t.remote)
	default:
		scatter(n.regions[t.op.Remote.Token], t.remote, t.payload)
		if t.op.Kind == transport.WriteImm {
			t.target.complete(transport.Completion{Kind: transport.Notice, Imm: t.op.Imm})
		}
	}
	if !t.completesEarly() {
		t.after(n.Latency, func() { t.complete(err) })
	}
}

func (t *transfer) complete(err error) {
	if t.origin.gone() {
		return
	}
	if t.op.Kind == transport.Read && err == nil {
		scatter(t.op.Local.(*region), t.local, t.payload)
	}
	t.origin.complete(transport.Completion{Kind: t.op.Kind, ID: t.op.ID, Err: err})
}

func gather(r *region, parts []transport.Part) (payload []byte) {
	for _, part := range parts {
		payload = append(payload, r.bytes(part.Offset, part.Length)...)
	}
	return payload
}

func scatter(r *region, parts []transport.Part, payload []byte) {
	for _, part := range parts {
		r.write(r.bytes(part.Offset, part.Length), payload[:part.Length])
		payload = payload[part.Length:]
	}
}
